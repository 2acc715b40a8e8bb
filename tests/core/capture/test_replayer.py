"""Which kind of step each batch takes, also when a task is saved and resumed between two of them."""

import pytest
import torch

from instaparam_core import BackboneLearner, gpu
from instaparam_core.training.capture.replayer import Replayer
from tests.core.builders import assert_identical, batch, learner, through_a_file


@pytest.fixture
def kinds(replays, monkeypatch):
    """Takes batches of these sizes, and gives a letter for each: Static, Routed or a Graph's replay."""
    step, seen = BackboneLearner.step, []
    monkeypatch.setattr(BackboneLearner, "step", lambda self: seen.append(self._static) or step(self))

    def take(replayer, sizes):
        letters = ""
        for size in sizes:
            seen.clear()
            x, y = batch(size=size)
            replayer.observe(x.to(gpu.DEVICE), y.to(gpu.DEVICE))
            letters += "G" if not seen else "S" if seen[0] else "R"
        return letters

    return take


class Reading(BackboneLearner):
    def loss(self, x, y):
        return super().loss(x, y) * (1 + y[0].item())


class Unwilling(BackboneLearner):
    capturable = False


class Moving(BackboneLearner):
    def state_dict(self):
        self.network.cpu().to(self.device)
        return super().state_dict()


def started(method):
    made = learner(method, device=gpu.DEVICE, backbone="mlp", flip=True, lr_decay=0)
    return made, Replayer(made, 10)


@pytest.mark.parametrize(
    ("method", "sizes", "expected"),
    [
        ("finetune", [10] * 6 + [3], "SSSGGGR"),
        (Reading, [10] * 17, "SSSSRRSSRRRRRRSSR"),
        (Unwilling, [10] * 4, "RRRR"),
    ],
)
def test_only_an_attempt_to_capture_takes_static_steps(method, sizes, expected, kinds):
    assert kinds(started(method)[1], sizes) == expected


@pytest.mark.parametrize(("method", "expected"), [("finetune", "SSSG"), (Reading, "RSSR")])
def test_a_resumed_task_takes_static_steps_where_the_unbroken_one_does(method, expected, kinds):
    (_, unbroken), (_, resumed) = started(method), started(method)
    kinds(unbroken, [10] * 5)
    resumed.load_state_dict(through_a_file(unbroken.state_dict()))
    assert kinds(resumed, [10] * 4) == expected
    assert kinds(unbroken, [10] * 4).replace("G", "S") == expected.replace("G", "S")
    assert resumed.obstacle == unbroken.obstacle


def test_a_task_cannot_be_saved_in_the_middle_of_an_attempt(kinds):
    _, replayer = started("finetune")
    assert [kinds(replayer, [10]) and replayer.can_be_saved for _ in range(4)] == [False, False, True, True]


@pytest.mark.parametrize(("method", "expected"), [("finetune", "GGGG"), (Moving, "SSSG")])
def test_saving_between_replays_changes_nothing_that_is_learned(method, expected, kinds):
    undisturbed, replayer = started(method)
    kinds(replayer, [10] * 8)

    saved, replayer = started(method)
    kinds(replayer, [10] * 4)
    through_a_file([saved.state_dict(), replayer.state_dict()])
    torch.cuda.set_rng_state(torch.cuda.get_rng_state())
    assert kinds(replayer, [10] * 4) == expected
    assert_identical(through_a_file(saved.state_dict()), through_a_file(undisturbed.state_dict()))
