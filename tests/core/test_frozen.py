"""Frozen weights are not copied for an evaluation, and held-out images still leave no trace in them."""

import pytest
import torch
from pydantic import BaseModel
from torch import nn

from instaparam_core import Learner
from instaparam_core.training import modes
from instaparam_core.training.frozen import OtherFrozenWeightsError, lacks_frozen_weights
from instaparam_core.training.trainer import Trainer
from tests.core.builders import assert_identical, digit_stream, finish, through_a_file, trainer


class OnAFrozenLayer(Learner):
    class Params(BaseModel):
        pass

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.net = nn.Sequential(nn.Linear(64, 64).requires_grad_(False), nn.Linear(64, 4))
        self.frozen = self.net[0].weight

    def observe(self, x, y):
        self.net.zero_grad()
        nn.functional.cross_entropy(self.net(x.flatten(1)), y).backward()
        torch.optim.SGD(self.net[1].parameters(), 0.1).step()

    def predict(self, x, task):
        self.while_predicting(x)
        return self.net(x.flatten(1))

    def while_predicting(self, x):
        pass

    def state_dict(self):
        return self.net.state_dict()

    def load_state_dict(self, state):
        self.net.load_state_dict(state)


def run_of(method=OnAFrozenLayer, seed=0, **members):
    stream = digit_stream(limit=2, samples_per_task=20)
    return Trainer(stream, type("Own", (method,), members), {}, seed=seed)


def test_an_evaluation_copies_only_the_weights_that_training_changes(monkeypatch):
    copied, restored_afterwards = set(), modes.restored_afterwards

    def noting(held):
        held = list(held)
        copied.update(each for each in held if isinstance(each, nn.Parameter))
        return restored_afterwards(held)

    monkeypatch.setattr(modes, "restored_afterwards", noting)
    (run := finish(run_of())).probe()
    assert run.learner.net[1].weight in copied
    assert run.learner.frozen not in copied


@pytest.mark.parametrize(
    "change",
    [
        lambda weights, x: weights.neg_(),
        lambda weights, x: weights.data.add_(x.mean()),
        lambda weights, x: weights.numpy().fill(x.mean()),
        lambda weights, x: setattr(weights, "data", weights + x.mean()),
    ],
    ids=["in place", "through data", "through numpy", "replaced"],
)
def test_frozen_weights_that_predict_changes_are_put_back(change):
    run = run_of(while_predicting=lambda self, x: change(self.frozen, x))
    run.step()
    assert_identical(run.learner.frozen, run_of().learner.frozen)
    assert_identical(finish(run).learner.state_dict(), finish(run_of()).learner.state_dict())


def test_frozen_weights_that_cannot_be_put_back_stop_the_run():
    run = run_of(
        shared=nn.Linear(64, 64).requires_grad_(False),
        while_predicting=lambda self, x: self.shared.weight.add_(1),
    )
    with pytest.raises(
        ValueError, match="predict has changed frozen weights that __init__ does not make anew"
    ):
        run.step()


def test_weights_that_need_no_gradient_but_change_are_kept():
    run = finish(run_of(end_task=lambda self, task: self.frozen.data.mul_(0.5)))
    assert not lacks_frozen_weights(run.frozen.left_out_of(run.state_dict()))
    assert_identical(run.learner.frozen.data, run_of().learner.frozen / 4)


def test_a_new_learner_gives_what_a_state_left_out_only_if_it_has_the_same():
    run = finish(run_of())
    stored = through_a_file(run.frozen.left_out_of(run.learner.state_dict()))
    assert not isinstance(stored["0.weight"], torch.Tensor)
    assert_identical(run_of().frozen.put_into(stored), run.learner.state_dict())
    with pytest.raises(OtherFrozenWeightsError):
        run_of(seed=1).frozen.put_into(stored)


def test_the_network_that_mkd_tests_shares_the_frozen_backbone():
    learner = trainer("mkd", frozen=True).learner
    tested = set(learner.tested_network().parameters())
    assert tested & set(learner.network.parameters()) == set(learner.backbone.parameters())
