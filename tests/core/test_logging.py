"""Learner.log"""

import math

import pytest
import torch
from pydantic import BaseModel

from instaparam_core import Learner
from instaparam_core.measurements import Measurements
from instaparam_core.training.trainer import Trainer
from tests.core.builders import digit_stream, finish, through_a_file


class Counter(Learner):
    class Params(BaseModel):
        pass

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.seen = 0
        self.log("built", 1)

    def observe(self, x, y):
        self.seen += len(x)
        self.log("images", torch.tensor(float(self.seen), requires_grad=True))

    def end_task(self, task):
        self.log("task", math.inf if task == 1 else task)

    def predict(self, x, task):
        self.log("images", -1)
        return torch.zeros(len(x), self.stream_info.num_classes)

    def state_dict(self):
        return {"seen": self.seen}

    def load_state_dict(self, state):
        self.seen = state["seen"]


def counting(method=Counter, batch_size=10, images=20, **options):
    protocol = {"batch_size": batch_size, "evaluate_every": 1 if images == 20 else None}
    return Trainer(
        digit_stream(tasks=2, samples_per_task=images, protocol=protocol), method, {}, seed=0, **options
    )


def test_values_are_kept_by_task_and_batch_but_not_those_of_evaluation():
    measured = finish(counting(splits=("validation", "test"))).measurements
    assert measured.logged == [
        {"built": [(1, 1)], "images": [(1, 10), (2, 20)], "task": [(2, 0)]},
        {"images": [(3, 30), (4, 40)], "task": [(4, None)]},
    ]
    assert measured.last_logged() == {"built": 1, "images": 40, "task": None}
    assert Measurements.model_validate_json(measured.model_dump_json()) == measured


def test_a_resumed_run_logs_what_an_unbroken_one_does():
    first, second = counting(), counting()
    first.step()
    second.load_state_dict(through_a_file(first.state_dict()))
    assert finish(second).measurements.logged == finish(first).measurements.logged


def test_a_long_task_is_thinned_and_keeps_its_last_value():
    points = finish(counting(batch_size=1, images=503)).measurements.logged[1]["images"]
    assert 25 <= len(points) <= 50
    assert points[-1] == (1006, 1006)
    assert all(batch == value for batch, value in points)


@pytest.mark.parametrize(
    ("log", "message"),
    [
        (lambda self: self.log("cpu_seconds", 1), "cpu_seconds is built in"),
        (lambda self: self.log("loss", torch.ones(3)), r"log\('loss', …\) takes one number"),
        (lambda self: self.log("loss", None), r"log\('loss', …\) takes one number"),
        (lambda self: self.log(0.5, "loss"), "a name and then a number"),
        (lambda self: [self.log(f"step {n}", n) for n in range(101)], "more than 100 names"),
    ],
)
def test_what_cannot_be_logged_is_named(log, message):
    with pytest.raises((TypeError, ValueError), match=message):
        counting(type("Wrong", (Counter,), {"end_task": lambda self, task: log(self)})).step()


def test_a_method_may_have_a_log_of_its_own():
    class Older(Counter):
        def log(self, name, value):
            self.notes = [name]

    assert finish(counting(Older)).measurements.logged == [{}, {}]
