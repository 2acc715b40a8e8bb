"""A pre-trained task counts as learned, and a learner is told the batches that it gets."""

from collections import Counter
from statistics import fmean

import pytest
import torch

from instaparam_core import BackboneLearner
from instaparam_core.training.loading import load_method
from instaparam_core.training.trainer import Trainer, pretraining_key
from tests.core.builders import assert_identical, digit_stream, finish, through_a_file, trainer, weights
from tests.core.test_trainer import Spy

MLP = {"backbone": "mlp", "width": 32, "lr": 0.01, "pretrain_lr": 0.01, "pretrain_batch_size": 20}


def pretrained(method, **params):
    stream = digit_stream(limit=2, samples_per_task=100, protocol={"pretrain_epochs": 3, "task_known": False})
    return trainer(method, stream, **MLP | params)


@pytest.mark.parametrize("method", ["replay", "er_ace", "derpp", "agem"])
def test_the_buffer_holds_each_image_of_the_pretrained_task_once(method):
    (run := pretrained(method)).step()
    images, labels, *logits = run.learner.buffer.sample(500)
    assert Counter(labels.tolist()) == {0: 50, 1: 50}
    for stored in logits:
        torch.testing.assert_close(stored, run.learner.logits(images))


def test_replay_keeps_the_pretrained_task_that_finetuning_loses():
    kept, lost = (
        fmean(finish(pretrained(method, seed=seed)).measurements.validation[1][0] for seed in range(5))
        for method in ("replay", "finetune")
    )
    assert kept > 0.7
    assert lost < 0.5


def test_ewc_holds_the_weights_near_the_pretrained_ones():
    def drift(strength):
        (run := pretrained("ewc", ewc_lambda=strength)).step()
        before, after = weights(run.learner.backbone), weights(finish(run).learner.backbone)
        return sum((after[name] - before[name]).square().sum() for name in before)

    assert drift(1e9) < drift(0) / 4


def test_storing_the_task_leaves_the_pretrained_network_as_it_was_with_or_without_the_cache():
    kept = []

    def cache(pretrain):
        kept[:] = kept or [through_a_file(pretrain())]
        return kept[0]

    def state():
        stream = digit_stream(limit=2, samples_per_task=40, protocol={"pretrain_epochs": 1})
        params = {"backbone": "slim_resnet18", "width": 4, "buffer_size": 10}
        (run := Trainer(stream, load_method("replay"), params, seed=0, pretraining_cache=cache)).step()
        return run.learner.state_dict()

    first = state()
    assert_identical(first["network"], kept[0])
    assert first["optimizer"] == {}
    assert_identical(state(), first)


def test_a_subclass_shares_a_pretraining_only_by_a_key_of_its_own():
    class Drop(BackboneLearner):
        class Params(BackboneLearner.Params):
            dropout: float = 0.0

    class Keyed(Drop):
        @classmethod
        def pretrain_key(cls, params):
            return {"dropout": params.dropout}

    class Below(Keyed):
        pass

    def shares(method, **params):
        return pretraining_key(method, {}) == pretraining_key(method, params)

    assert not shares(Drop, dropout=0.5)
    assert not shares(Below, lr=0.5)
    assert shares(Keyed, lr=0.5)
    assert shares(load_method("replay"), lr=0.5, buffer_size=1)


class Counting(Spy):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.got = [0] * self.stream_info.num_tasks

    def observe(self, x, y):
        self.got[self.task] += 1


class Pretraining(Counting):
    def pretrain(self, epoch, epochs):
        assert sum(1 for _ in range(epochs) for _ in epoch(10)) == self.stream_info.batches_per_task[0]
        return {}

    def load_pretrained(self, weights):
        pass

    def after_pretraining(self, batches):
        self.got[0] = len(list(batches))


@pytest.mark.parametrize(
    ("kind", "joint", "epochs", "wanted"),
    [
        (Counting, False, 0, (3, 3, 3)),
        (Counting, False, 4, (12, 3, 3)),
        (Counting, True, 0, (0, 0, 7)),
        (Counting, True, 4, (12, 0, 7)),
        (Pretraining, False, 4, (3, 3, 3)),
    ],
)
def test_a_learner_gets_as_many_batches_as_it_is_told(kind, joint, epochs, wanted):
    stream = digit_stream(limit=3, samples_per_task=22, protocol={"pretrain_epochs": epochs})
    learner = finish(Trainer(stream, type("Kind", (kind,), {"joint": joint}), {}, seed=0)).learner
    assert learner.stream_info.batches_per_task == tuple(learner.got) == wanted
