"""Decides which job starts next and with what resources, and what follows from each report. It needs no Ray.

A job may take several attempts, each of which is one trial of Tune.
"""

import math
import sys
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from sweep.messages import HOW_TO_RESUME, SweepError
from sweep.process.signals import raise_if_interrupted
from sweep.runner.gpu_shares import GpuShares, fraction
from sweep.runner.jobs import Job, JobSource, Progress, not_captured_warning
from sweep.runner.retries import Decision, SetbackCount, decide
from sweep.runner.session import Session
from sweep.spec import Resources, Spec

_SILENCE_SECONDS = 30.0
_SECONDS_FOR_DEAD_GPUS = 600.0
"""A launch stops if for so long no run has reported, and CUDA fails wherever one is put."""
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 10.0, 300.0
"""For which no run is put where a GPU has refused one. The pause doubles each time that run is refused."""


@dataclass(eq=False)
class _OpenJob:
    job: Job
    setbacks: SetbackCount = field(default_factory=SetbackCount)
    most_runs_per_gpu: int = sys.maxsize
    """Running out of memory lowers that."""


@dataclass(eq=False)
class Attempt:
    open_job: _OpenJob
    resources: Resources
    runs_per_gpu: int
    may_be_moved: bool = True
    """To a smaller share of a GPU: at its first checkpoint or never, since that costs a restart."""

    @property
    def job(self) -> Job:
        return self.open_job.job


class Dispatch:
    """The caller names each attempt by a key of its own. It is to stop once `error` is set."""

    def __init__(
        self, schedule: JobSource, session: Session, spec: Spec, warn: Callable[[str], None]
    ) -> None:
        self.error: Exception | None = None
        self.running: dict[str, Attempt] = {}
        self._schedule, self._session, self._warn = schedule, session, warn
        self._most_jobs = spec.search.max_concurrent or sys.maxsize
        self._shares = GpuShares() if session.worker.gpus and spec.resources.gpus is None else None
        self._waiting: deque[_OpenJob] = deque()
        self._paused: dict[str, tuple[float, Resources]] = {}
        """An attempt that a GPU has refused stays a trial until this time, so Ray puts its job elsewhere."""
        self._pretrained: set[tuple[int, str | None]] = set()
        self._warned: set[str] = set()
        self._heard_at = time.monotonic()
        self._last_at_work, self._patience = time.monotonic(), _SILENCE_SECONDS

    def __reduce__(self) -> tuple[type[object], tuple[()]]:
        return object, ()  # Tune pickles its searcher and callbacks for snapshots that nobody reads

    @property
    def exhausted(self) -> bool:
        """Whether no further attempt will come."""
        return not (self._waiting or self.running) and self._schedule.exhausted

    def start(self, key: str) -> Attempt | None:
        """The next attempt, if there is room for it."""
        if self.error:
            return None
        self._take_jobs()
        open_job = next((each for each in self._waiting if not self._awaits_a_pretraining(each.job)), None)
        if open_job is None:
            return None
        runs_per_gpu = self._runs_per_gpu(open_job)
        attempt = Attempt(open_job, self._resources(runs_per_gpu), runs_per_gpu)
        if not self._has_room_for(attempt.resources):
            return None  # later jobs wait too, or one that needs a whole card might never get it
        if not self.running:
            self._note_work()  # the driver may have taken long to plan it
        self._waiting.remove(open_job)
        self.running[key] = attempt
        return attempt

    def report(self, key: str, progress: Progress) -> bool:
        """Whether the attempt is to go on."""
        if key in self._paused:
            if progress.setback or self.exhausted or time.monotonic() > self._paused[key][0]:
                del self._paused[key]
            return key in self._paused
        attempt, going_on = self.running[key], False
        try:
            self._session.admit(progress.node)
            if progress.storage_error:
                raise SweepError(f"{progress.storage_error}\n{HOW_TO_RESUME}")
            attempt.open_job.setbacks.add(progress)
            going_on = (
                self._after_a_setback(key, progress) if progress.setback else self._record(key, progress)
            )
        except Exception as error:  # Tune would take it for a failure of this trial
            self.error = self.error or error
        if not going_on:
            del self.running[key]
        self._note_work()  # a short run may begin and end between two looks
        return going_on or key in self._paused

    def check_health(self, *, at_work: bool) -> None:
        """To be called several times a second. It notices a signal, a lost cluster, and a long wait."""
        raise_if_interrupted()
        now, worker = time.monotonic(), self._session.worker
        try:
            self._session.slots(worker)
        except SweepError as error:
            self.error = self.error or error
        if at_work or self.error:
            self._note_work()
        elif now - self._last_at_work > self._patience:
            self._patience *= 2
            self._warn(
                f"no trial has run for {now - self._last_at_work:.0f} s. Either a worker is slow to start, "
                f"or no node has {worker.cpus} CPU and {worker.gpus:g} GPU free. On a cluster, `ray status` "
                "shows what there is. Ctrl-C stops the sweep, and the same command resumes it."
            )

    def _take_jobs(self) -> None:
        """As many as could run at once. The schedule counts them as running from then on."""
        smallest = self._resources(self._shares.most_runs_per_gpu if self._shares else 1)
        most = min(self._most_jobs, self._session.slots(smallest))
        while (
            len(self._open_jobs) < most and not self._cards_are_filled and (job := self._schedule.next_job())
        ):
            self._waiting.append(_OpenJob(replace(job, on_gpu=bool(smallest.gpus))))

    @property
    def _open_jobs(self) -> list[_OpenJob]:
        return [*(each.open_job for each in self.running.values()), *self._waiting]

    @property
    def _cards_are_filled(self) -> bool:
        if self._shares is None:
            return False
        needed = math.fsum(1 / self._most_runs_per_gpu(each) for each in self._open_jobs)
        return round(needed, 4) >= self._session.slots(self._session.worker)

    def _awaits_a_pretraining(self, job: Job) -> bool:
        """Whether a running job is making the weights that this one will take."""
        shared = job.sweep, job.pretraining
        if job.pretraining is None or shared in self._pretrained:
            return False
        return any((each.job.sweep, each.job.pretraining) == shared for each in self.running.values())

    def _most_runs_per_gpu(self, open_job: _OpenJob) -> int:
        """We can measure only what runs in our own process. Anything else takes a whole card."""
        if self._shares is None or not open_job.job.run.method.reads_our_stream:
            return 1
        return min(open_job.most_runs_per_gpu, self._shares.most_runs_per_gpu)

    def _runs_per_gpu(self, open_job: _OpenJob) -> int:
        if self._shares is None:
            return 1
        spread = self._shares.runs_per_gpu(len(self._open_jobs), self._session.slots(self._session.worker))
        return min(self._most_runs_per_gpu(open_job), spread)

    def _resources(self, runs_per_gpu: int) -> Resources:
        worker = self._session.worker
        return worker.changed(gpus=fraction(runs_per_gpu)) if self._shares else worker

    def _has_room_for(self, wanted: Resources) -> bool:
        taken = [each.resources for each in self.running.values()] + [own for _, own in self._paused.values()]
        if self._shares is None:
            return len(taken) < self._session.slots(wanted)
        gpus = math.fsum(each.gpus or 0 for each in (*taken, wanted))
        return round(gpus, 4) <= self._session.slots(self._session.worker)

    def _record(self, key: str, progress: Progress) -> bool:
        attempt, self._heard_at = self.running[key], time.monotonic()
        if measured := progress.measurements:
            self._pretrained.add((attempt.job.sweep, attempt.job.pretraining))
            if measured.not_captured:
                self._warn_once(not_captured_warning(str(attempt.job.run.method), measured.not_captured))
        going_on = self._schedule.record(attempt.job, progress)
        if self._shares is None or progress.gpu_memory is None:
            return going_on
        self._shares.note(progress.gpu_memory, had_the_whole_card=attempt.runs_per_gpu == 1)
        if not (progress.saved and attempt.may_be_moved):
            return going_on
        attempt.may_be_moved = False
        if going_on and self._blocks_others(attempt):
            self._waiting.appendleft(attempt.open_job)  # Ray cannot shrink the share of a running trial
            return False
        return going_on

    def _blocks_others(self, attempt: Attempt) -> bool:
        """Whether it holds more of its card than it needs, while another job has no room."""
        self._take_jobs()
        return bool(self._waiting) and self._runs_per_gpu(attempt.open_job) > attempt.runs_per_gpu

    def _after_a_setback(self, key: str, progress: Progress) -> bool:
        assert progress.setback is not None
        attempt = self.running[key]
        open_job, job, count = attempt.open_job, attempt.job, attempt.open_job.setbacks
        captures = job.on_gpu and job.run.resources.capture
        decision = decide(progress.setback, count, captures=captures, can_have_more=attempt.runs_per_gpu > 1)
        if decision is Decision.FAILED:
            times = f"{count.deaths + count.stops} times without getting further"
            error = progress.error or f"its worker died {times}, the last {progress.cause_of_death}."
            return self._schedule.record(job, replace(progress, error=error))
        if decision is Decision.AGAIN_WITH_MORE_OF_THE_GPU:
            open_job.most_runs_per_gpu = attempt.runs_per_gpu // 2
        elif decision is Decision.AGAIN_WITHOUT_CAPTURE:
            open_job.job = replace(
                job, run=job.run.changed(resources=job.run.resources.changed(capture=False))
            )
        elif decision is Decision.AGAIN_ELSEWHERE_OR_LATER:
            none_works = len(self.running) == 1 and time.monotonic() > self._heard_at + _SECONDS_FOR_DEAD_GPUS
            if progress.setback == "gpu_dead" and none_works:
                raise SweepError(f"No GPU can be used: {progress.error}\n{HOW_TO_RESUME}")
            self._warn_once(f"a GPU refuses a run, which waits for it or for another: {progress.error}")
            seconds = min(_FIRST_PAUSE_SECONDS * 2 ** min(count.refusals - 1, 10), _LONGEST_PAUSE_SECONDS)
            self._paused[key] = time.monotonic() + seconds, attempt.resources
        if self._schedule.record(job, Progress(output=progress.output, node=progress.node)):
            self._waiting.appendleft(open_job)
        return False

    def _warn_once(self, warning: str) -> None:
        if warning not in self._warned:
            self._warned.add(warning)
            self._warn(warning)

    def _note_work(self) -> None:
        self._last_at_work, self._patience = time.monotonic(), _SILENCE_SECONDS
