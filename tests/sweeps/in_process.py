"""Runs the real driver without Ray or without MLflow, for tests that are not about them.

As a program, it is the `instaparam` command with its trials in its own process.
"""

import tempfile
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from unittest import mock

from sweep import cli
from sweep.commands import launch
from sweep.runner.dispatch import Dispatch
from sweep.runner.run_process import start_run
from sweep.runner.session import Session
from sweep.runner.worker import Worker


class InProcessRunner:
    """A Runner that trains one job at a time."""

    def __init__(self, sweep_inputs):
        self._sweep_inputs = sweep_inputs

    def slots(self):
        return 1

    def run(self, schedule):
        while job := schedule.next_job():
            run = start_run(job, self._sweep_inputs[job.sweep])
            with job.run.project.entered():
                while schedule.record(job, run.step()):
                    pass


class WorkerRunner(InProcessRunner):
    """Gives the jobs to one worker, as Tune would. It copies a user's code, and forks for each job."""

    def run(self, schedule):
        spec = self._sweep_inputs[0].spec
        dispatch = Dispatch(schedule, Session(lambda _: 1, spec.resources.changed(gpus=0)), spec, print)
        with (
            tempfile.TemporaryDirectory() as scratch,
            closing(Worker(self._sweep_inputs, Path(scratch))) as worker,
        ):
            while attempt := dispatch.start("the only one"):
                worker.begin(attempt.job)
                while dispatch.report("the only one", worker.step()):
                    pass
        if dispatch.error:
            raise dispatch.error


def with_runner(make):
    """Every launch takes its runner from `make(sweep_inputs)`, and starts no Ray."""
    return mock.patch.object(launch.Launch, "runner", lambda _, *arguments: nullcontext(make(*arguments)))


def without_ray():
    return with_runner(InProcessRunner)


def without_mlflow():
    return mock.patch.object(launch, "BackgroundMirror")


@contextmanager
def in_process():
    with without_ray(), without_mlflow():
        yield


if __name__ == "__main__":
    with without_ray():
        cli.main()
