"""Gives each job a process of its own, and watches its output, its time and its death. It needs no Ray."""

import math
import shutil
import signal
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path

from sweep.messages.output import extended
from sweep.process.fork import WatchedFork, preload
from sweep.process.idleness import Idleness, hung
from sweep.runner.gpu_shares import GpuClock, on_the_card
from sweep.runner.jobs import Job, Progress, SweepInputs, timeout_error
from sweep.runner.run_process import Report, serve
from sweep.user_code.workspace import Workspace

_SECONDS_BETWEEN_REPORTS = 1.0
"""A report's way through Tune and onto the disk takes longer than many a task, so quick ones go together."""
_SECONDS_BETWEEN_OUTPUTS = 5.0
_SECONDS_BETWEEN_LOOKS = 0.5


class Worker:
    """Has one job at a time. Whether a job is tried again is up to the driver."""

    def __init__(self, sweep_inputs: Sequence[SweepInputs], scratch: Path) -> None:
        self._sweep_inputs, self._scratch = sweep_inputs, scratch.resolve()
        self._job: Job | None = None
        self._run: _WatchedRun | None = None
        self._of_the_run = ExitStack()

    def begin(self, job: Job) -> None:
        self.close()
        self._job = job

    def step(self) -> Progress:
        """The job's next report, which may hold nothing but new output.

        Without a job, the reports are empty. The driver keeps such a trial open to block a faulty GPU.
        """
        if self._job is None:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
            return Progress()
        if self._run is None:
            inputs = self._sweep_inputs[self._job.sweep]
            try:
                self._run = _WatchedRun(self._job, inputs, self._scratch, self._of_the_run)
            except OSError as error:
                self.close()
                return Progress(
                    storage_error=f"A run's process or its copy of the code cannot be made: {error}"
                )
        progress = self._run.next_report()
        if progress.is_the_last:
            self.close()
        return progress

    def close(self) -> None:
        """Ends the present job, and deletes its copy of the code with all that it has written there."""
        self._job = self._run = None
        self._of_the_run.close()


class _WatchedRun:
    def __init__(self, job: Job, inputs: SweepInputs, scratch: Path, cleanup: ExitStack) -> None:
        job, search = replace(job, resumes=inputs.code.resumes), inputs.spec.search
        self._workspace = None
        if inputs.code.folder:
            cleanup.callback(shutil.rmtree, folder := scratch / uuid.uuid4().hex, ignore_errors=True)
            self._workspace = Workspace(inputs.code, folder)
            job = replace(job, run=job.run.changed(method_folder=self._workspace.folder))
        card_folder = cleanup.enter_context(on_the_card(scratch)) if job.on_gpu else None

        def in_the_fork(line: Connection) -> None:
            if self._workspace:
                self._workspace.enter()
            serve(line, job, inputs, card_folder)

        self._fork = WatchedFork(in_the_fork, kept=bool(inputs.code.folder) or not job.run.method.is_built_in)
        cleanup.callback(self._fork.end)
        self._method, self._awaits_an_answer = job.run.method, False
        self._clock: Callable[[], float] = GpuClock(card_folder) if card_folder else time.monotonic
        # A method that gives no predictions is run once for each split.
        calls = 2 if job.predict_test and not self._method.gives_predictions else 1
        self._time_limit = calls * (search.trial_timeout_seconds or math.inf)
        self._deadline = self._clock() + self._time_limit
        self._idle_seconds = search.idle_seconds if inputs.code.folder else None
        self._idleness = Idleness(self._fork.pid, self._idle_seconds)
        # After a task, the driver may prune a run, or move it to another share of a GPU.
        may_be_stopped = job.on_gpu or search.pruner == "median"
        self._seconds_between_reports = 0 if may_be_stopped else _SECONDS_BETWEEN_REPORTS

    def next_report(self) -> Progress:
        progress, output, began = None, "", time.monotonic()
        while True:
            if self._awaits_an_answer:
                self._fork.send("go on")
                self._awaits_an_answer = False
                self._idleness.reset()
            self._fork.wait(max(0, min(_SECONDS_BETWEEN_LOOKS, self._deadline - self._clock())))
            if latest := self._reported() or self._ending():
                progress = latest.following(progress) if progress else latest
            if printed := self._fork.printed():
                output = extended(output, printed)
                self._idleness.reset()
            seconds = time.monotonic() - began
            is_due = progress and (progress.is_the_last or seconds >= self._seconds_between_reports)
            if is_due or (output and seconds > _SECONDS_BETWEEN_OUTPUTS):
                return self._with_real_paths(replace(progress or Progress(), output=output))

    def _reported(self) -> Progress | None:
        report: Report | None = self._fork.received()
        if report is None:
            return None
        self._awaits_an_answer, paused_at = True, self._clock()
        preload(report.imported)
        self._deadline += self._clock() - paused_at
        return report.progress

    def _ending(self) -> Progress | None:
        """One that the run cannot report itself."""
        if (code := self._fork.return_code()) is not None:
            return Progress(
                setback="stopped" if code == -signal.SIGTERM else "died",
                cause_of_death=_cause_of_death(code),
                traceback=self._fork.stack(),
            )
        if self._clock() >= self._deadline:
            stack = self._fork.stack() if self._method.reads_our_stream else None
            limit = self._time_limit
            return Progress(error=timeout_error(limit), exceeded_seconds=limit, traceback=stack)
        if self._idleness.has_hung():
            error = f"it {hung(self._idle_seconds, 'search.idle_seconds')}"
            return Progress(error=error, traceback=self._fork.stack())
        return None

    def _with_real_paths(self, progress: Progress) -> Progress:
        """Messages name the user's own files, and not the run's copies of them."""
        if (workspace := self._workspace) is None:
            return progress

        def real(text: str | None) -> str | None:
            return text and workspace.with_real_paths(text)

        if measured := progress.measurements:
            measured.not_captured = real(measured.not_captured)
        output = workspace.with_real_paths(progress.output)
        return replace(
            progress, output=output, error=real(progress.error), traceback=real(progress.traceback)
        )


def _cause_of_death(return_code: int) -> str:
    if return_code == -signal.SIGKILL:
        return "by SIGKILL, as when memory runs out"
    return f"with exit code {return_code}" if return_code >= 0 else f"by {signal.Signals(-return_code).name}"
