"""What the runners on Ray share: taking jobs from a schedule, and giving it their progress."""

import sys
import time
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from sweep.messages import HOW_TO_RESUME, SweepError
from sweep.process.signals import raise_if_interrupted
from sweep.runner.deaths import RESTARTS, Deaths
from sweep.runner.jobs import Job, JobSource, Progress, SweepInputs, not_captured_warning
from sweep.runner.session import Session

LOST_WORKERS = (
    f"its worker died {RESTARTS + 1} times without getting further. It may have run out of memory, "
    "or failed to import the project. Ray's logs on the node say which."
)
_SILENCE_SECONDS = 30.0


@dataclass(frozen=True)
class RayRunner:
    session: Session
    sweep_inputs: Sequence[SweepInputs]
    """Their specs agree in what a trial takes, and in how many may run at a time."""
    warn: Callable[[str], None]

    @abstractmethod
    def run(self, schedule: JobSource) -> None: ...

    def slots(self) -> int:
        return min(self.session.slots(), self.most_jobs)

    @property
    def most_jobs(self) -> int:
        return self.sweep_inputs[0].spec.search.max_concurrent or sys.maxsize

    @property
    def shipped(self) -> list[SweepInputs]:
        """The sweep_inputs as workers get them, in one object, so that each data set is stored once."""
        if not self.session.ships_method:
            return list(self.sweep_inputs)
        return [
            own._replace(code=replace(own.code, installed={}, search_path=())) for own in self.sweep_inputs
        ]


class Dispatch:
    """A runner names each job that it starts by a key of its own. It is to stop once `error` is set."""

    def __init__(self, schedule: JobSource, runner: RayRunner) -> None:
        self.error: Exception | None = None
        self.running: dict[str, Job] = {}
        self.deaths: dict[str, Deaths] = {}
        """Of the workers of each running job."""
        self.slots = runner.slots
        self._schedule = schedule
        self._runner = runner
        self._next: Job | None = None
        # Shared pre-trainings: those in progress, by the key of the job that runs each, and those done.
        self._pretraining: dict[str, str] = {}
        self._pretrained: set[str | None] = {None}
        self._obstacles_said: set[str | None] = {None}
        self._last_at_work, self._patience = time.monotonic(), _SILENCE_SECONDS

    def __reduce__(self) -> tuple[type[object], tuple[()]]:
        return object, ()  # Tune pickles its searcher and callbacks for snapshots that nobody reads

    @property
    def exhausted(self) -> bool:
        return self._next is None and self._schedule.exhausted

    def start(self, key: str, most: int) -> Job | None:
        """The next job, unless `most` are running."""
        if self.error or len(self.running) >= min(most, self._runner.most_jobs):
            return None
        if self._next is None and (given := self._schedule.next_job()):
            self._next = replace(given, on_gpu=bool(self._runner.session.worker.gpus))
        if (job := self._next) is None:
            return None
        pretraining = job.pretraining and f"{job.sweep} {job.pretraining}"
        if pretraining in self._pretraining.values():
            return None  # this job waits for the one that is pre-training, and then takes its weights
        if pretraining and pretraining not in self._pretrained:
            self._pretraining[key] = pretraining
        if not self.running:
            self._note_work()  # the driver may have taken long to plan it
        self.running[key], self.deaths[key], self._next = job, Deaths(), None
        return job

    def report(self, key: str, progress: Progress) -> bool:
        """Whether the job is to go on."""
        job, going_on = self.running[key], False
        self.deaths[key].note(progress)
        if progress.measurements:
            self._pretrained.add(self._pretraining.pop(key, None))
            if (obstacle := progress.measurements.not_captured) not in self._obstacles_said:
                self._obstacles_said.add(obstacle)
                self._runner.warn(not_captured_warning(str(job.run.method), str(obstacle)))
        try:
            self._runner.session.admit(progress.node)
            if progress.storage_error:
                raise SweepError(f"{progress.storage_error}\n{HOW_TO_RESUME}")
            going_on = self._schedule.record(job, progress)
        except Exception as error:  # Tune would take it for a failure of this trial, and run the trial again
            self.error = self.error or error
        if not going_on:
            del self.running[key], self.deaths[key]
            self._pretraining.pop(key, None)
        self._note_work()  # a short run may begin and end between two looks
        return going_on

    def look(self, *, at_work: bool) -> None:
        """To be called several times a second. It notices a signal, a lost cluster, and a long wait."""
        raise_if_interrupted()
        try:
            self.slots()
        except SweepError as error:
            self.error = self.error or error
        now, worker = time.monotonic(), self._runner.session.worker
        if at_work or self.error:
            self._note_work()
        elif now - self._last_at_work > self._patience:
            self._patience *= 2
            self._runner.warn(
                f"no trial has run for {now - self._last_at_work:.0f} s. Either a worker is slow to start, "
                f"or no node has {worker.cpus} CPU and {worker.gpus:g} GPU free. On a cluster, `ray status` "
                "shows what there is. Ctrl-C stops the sweep, and the same command resumes it."
            )

    def _note_work(self) -> None:
        self._last_at_work, self._patience = time.monotonic(), _SILENCE_SECONDS
