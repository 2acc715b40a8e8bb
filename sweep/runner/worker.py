"""Runs one job after another, so that none depends on those before it. It needs no Ray."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from sweep.runner.jobs import Job, Progress, SweepInputs
from sweep.runner.pool import Pool
from sweep.runner.training import JobRun


class Worker:
    """On a CPU. Unless some job needs a process of its own, they all run in this one."""

    def __init__(self, sweep_inputs: Sequence[SweepInputs], scratch: Path) -> None:
        self._sweep_inputs = sweep_inputs
        self._pool = Pool(sweep_inputs, scratch) if any(own.needs_a_process for own in sweep_inputs) else None
        self._job: Job | None = None
        self._run: JobRun | None = None

    def begin(self, job: Job) -> None:
        self.close()
        self._job, own = job, self._sweep_inputs[job.sweep]
        if self._pool:
            self._pool.add(job)
        else:
            self._run = JobRun(replace(job, resumes=own.code.resumes), own.dataset, own.checkpoints)

    def step(self) -> Progress:
        """In a process of its own, a step may also end with nothing but new output."""
        if self._run:
            return self._run.step()
        assert self._pool is not None
        assert self._job is not None
        self._pool.answer(self._job.name, going_on=True)
        while not (reports := self._pool.reports(seconds=1)):
            pass
        return reports[self._job.name]

    def close(self) -> None:
        """Ends the present job, and deletes its copy of the code with all that it has written there."""
        if self._pool:
            self._pool.close()
        self._run = None
