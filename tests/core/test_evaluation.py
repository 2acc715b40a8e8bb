"""The mode and the order in which a learner meets held-out images."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from pydantic import BaseModel
from torch import nn

from instaparam_core import Learner
from instaparam_core.global_state import exact_cudnn, torch_settings_restored
from instaparam_core.scenarios.stream import mixed_batches
from instaparam_core.training.trainer import Trainer
from tests.core.builders import assert_identical, digit_stream, digits, finish


class Normed(Learner):
    """Like the manual's, its `predict` does not call `eval()`."""

    class Params(BaseModel):
        running: bool = True

    def __init__(self, params, stream_info, seed, device):
        super().__init__(params, stream_info, seed, device)
        norm = nn.BatchNorm1d(32, track_running_stats=params.running)
        self.net = nn.Sequential(nn.Flatten(), nn.Linear(64, 32), norm, nn.Dropout(0.3), nn.Linear(32, 10))
        self.optimizer = torch.optim.SGD(self.net.parameters(), 0.05)

    def observe(self, x, y):
        assert self.net.training
        self.optimizer.zero_grad()
        self.stream_info.cross_entropy(self.net(x), y, self.task).backward()
        self.optimizer.step()

    def predict(self, x, task):
        return self.net(x)

    def state_dict(self):
        return self.net.state_dict()

    def load_state_dict(self, state):
        self.net.load_state_dict(state)


def run(method, dataset=None, protocol=None, splits=("test",), **params):
    stream = digit_stream(samples_per_task=200, dataset=dataset, protocol=protocol)
    return finish(Trainer(stream, method, params, seed=0, splits=splits))


def test_a_method_that_does_not_call_eval_scores_as_one_that_does():
    class Careful(Normed):
        eval_mode = False

        def predict(self, x, task):
            logits = self.net.eval()(x)
            self.net.train()
            return logits

    assert run(Normed).measurements.test == run(Careful).measurements.test


def test_held_out_images_do_not_change_the_model():
    often = run(Normed, protocol={"evaluate_every": 5}, splits=("validation", "test"))
    assert_identical(often.learner.state_dict(), run(Normed).learner.state_dict())


@pytest.mark.parametrize("eval_mode", [True, False])
def test_test_images_leave_no_trace_in_a_learner_whose_predict_updates_it(eval_mode):
    class Centring(Normed):
        mean = 0.0

        def observe(self, x, y):
            super().observe(self.centred(x), y)

        def predict(self, x, task):
            return self.net(self.centred(x))

        def centred(self, x):
            self.mean = 0.9 * self.mean + 0.1 * x.mean(dim=0)
            return x - self.mean

    Centring.eval_mode = eval_mode
    inverted = replace(digits(), x_test=255 - digits().x_test)
    alone, tested = (
        run(Centring, splits=("validation",)),
        run(Centring, inverted, splits=("test", "validation")),
    )
    assert tested.measurements.validation == alone.measurements.validation
    assert_identical(tested.learner.state_dict(), alone.learner.state_dict())


EXTRACTOR = nn.Dropout(1.0)


def test_a_network_in_a_global_variable_is_evaluated_in_eval_mode():
    class Global(Normed):
        def predict(self, x, task):
            return self.net(EXTRACTOR(x))

    assert run(Global).measurements.test == run(Normed).measurements.test
    assert EXTRACTOR.training


@pytest.mark.parametrize("wanted", [True, False])
def test_every_module_that_a_learner_holds_gets_its_own_mode_back(wanted):
    seen = set()

    class Holding(Normed):
        eval_mode = wanted

        def begin_task(self, task):
            self.net[2].eval()
            self.net.plain_list = [nn.Dropout()]
            self.others = {"teachers": [SimpleNamespace(model=nn.Dropout(), owner=self)]}

        def modes(self):
            held = (self.net[3], self.net.plain_list[0], self.others["teachers"][0].model, self.net[2])
            return tuple(module.training for module in held)

        def predict(self, x, task):
            seen.add(self.modes())
            return self.net(x)

    assert run(Holding).learner.modes() == (True, True, True, False)
    assert seen == {(not wanted, not wanted, not wanted, False)}


def test_batch_statistics_do_as_well_on_images_in_class_order():
    data = digits()
    tall = np.tile(np.arange(len(data.y_test)), 30)  # so that a class fills whole batches
    accuracies = []
    for order in (
        tall[np.argsort(data.y_test[tall], kind="stable")],
        np.random.RandomState(0).permutation(tall),
    ):
        stored = replace(data, x_test=data.x_test[order], y_test=data.y_test[order])
        accuracies.append(run(Normed, stored, running=False).measurements.scores("test", 1).learning_accuracy)
    assert accuracies[0] == pytest.approx(accuracies[1], abs=0.01)
    assert accuracies[0] > 0.9


def test_without_the_task_a_batch_does_not_give_it_away():
    batches = []

    class Counting(Normed):
        def predict(self, x, task):
            batches.append((self.task, len(x)))
            return self.net(x)

    run(Counting, protocol={"task_known": False})
    assert [size for task, size in batches if task == 4] == [len(digits().y_test)]


def test_the_order_is_fixed_and_leaves_no_small_batch():
    first, again = (mixed_batches(101, (3, 32, 32)) for _ in range(2))
    assert [len(batch) for batch in first] == [34, 34, 33]
    assert sorted(order := np.concatenate(first).tolist()) == list(range(101))
    assert order == np.concatenate(again).tolist()
    assert abs(np.corrcoef(order, range(101))[0, 1]) < 0.3


def flags():
    backends = torch.backends
    owners = (backends, backends.cudnn, backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul)
    return [owner.fp32_precision for owner in owners], backends.cudnn.deterministic, torch.get_default_dtype()


def test_a_method_may_set_torchs_precision_and_its_caller_keeps_its_own():
    class Precise(Normed):
        def begin_task(self, task):
            torch.backends.cudnn.conv.fp32_precision = "ieee"
            torch.backends.cuda.matmul.fp32_precision = "tf32"
            with exact_cudnn():  # as on a GPU
                assert torch.backends.cudnn.deterministic
                assert torch.backends.cudnn.conv.fp32_precision == "tf32"

    before = flags(), torch.backends.cudnn.allow_tf32
    with torch_settings_restored():
        assert run(Precise).measurements.test == run(Normed).measurements.test
        torch.set_default_dtype(torch.float64)
    assert (flags(), torch.backends.cudnn.allow_tf32) == before
