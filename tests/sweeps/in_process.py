"""Runs the real driver in the test's own process, for tests that are not about Ray or MLflow."""

from contextlib import contextmanager, nullcontext
from unittest import mock

from sweep.commands import launch
from sweep.runner.training import JobRun


class InProcessRunner:
    """A Runner that trains one job at a time."""

    def __init__(self, dataset, checkpoints):
        self._shared = dataset, checkpoints

    def slots(self):
        return 1

    def run(self, schedule):
        while job := schedule.next_job():
            run = JobRun(job, *self._shared)
            while schedule.record(job, run.step()):
                pass


def with_runner(make):
    """Every launch takes its runner from `make(spec, dataset, checkpoints, view)`, and starts no Ray."""
    return mock.patch.object(launch.Launch, "runner", lambda _, *arguments: nullcontext(make(*arguments)))


def without_ray():
    return with_runner(lambda spec, dataset, checkpoints, view: InProcessRunner(dataset, checkpoints))


def without_mlflow():
    return mock.patch.object(launch, "BackgroundMirror")


@contextmanager
def in_process():
    with without_ray(), without_mlflow():
        yield
