"""A worker's runs, in forks of it. On a GPU, several runs of built-in methods share one."""

import importlib
import math
import multiprocessing
import shutil
import time
import uuid
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection, wait
from pathlib import Path

from sweep.messages.output import extended
from sweep.process.idleness import hung
from sweep.runner import turns
from sweep.runner.deaths import RESTARTS, Deaths
from sweep.runner.fork import Fork
from sweep.runner.jobs import Job, Progress, SweepInputs, timeout_error
from sweep.runner.room import RUNS_A_PROCESS, Room
from sweep.user_code.workspace import Workspace

_SECONDS_BETWEEN_OUTPUTS = 5.0


@dataclass(eq=False)
class _Run:
    job: Job
    alone: bool
    """Whether it needs a process to itself."""
    folder: Path
    """For its copy of a user's code."""
    workspace: Workspace | None = None
    most_runs: float = math.inf
    """On the card with it, itself included. Running out of memory lowers that."""
    neighbours: int = 0
    """The most that it has had since it last started."""
    deaths: Deaths = field(default_factory=Deaths)
    seconds: float = 0.0
    """Its share of the time since it started, which is what a time limit counts."""
    output: str = ""
    reported_at: float = field(default_factory=time.monotonic)
    paused: bool = False
    """Whether it has reported a task, and waits for the answer."""


@dataclass(eq=False)
class _Process:
    fork: Fork
    shared: bool
    runs: list[_Run]


class Pool:
    """A run that has reported a task waits for `answer`. `room` says how many may run at a time."""

    def __init__(self, sweep_inputs: Sequence[SweepInputs], scratch: Path, room: Room | None = None) -> None:
        self._sweep_inputs, self._scratch, self._room = sweep_inputs, scratch.resolve(), room or Room()
        self._runs: dict[str, _Run] = {}
        self._waiting: deque[_Run] = deque()
        self._processes: list[_Process] = []
        self._reports: dict[str, Progress] = {}
        self._share = multiprocessing.RawValue("d", 1.0)
        """Of the card's time, for each process that has runs. The forks read it."""
        self._looked_at = time.monotonic()

    @property
    def capacity(self) -> int:
        """How many jobs it should have, those included that it has."""
        alone = [run.alone for run in self._runs.values()] or [
            own.needs_a_process for own in self._sweep_inputs
        ]
        return int(min(self._limit(self._runs.values()), self._room.cores if all(alone) else math.inf))

    def add(self, job: Job) -> None:
        own = self._sweep_inputs[job.sweep]
        alone = own.needs_a_process or not job.on_gpu
        run = _Run(replace(job, resumes=own.code.resumes), alone, self._scratch / uuid.uuid4().hex)
        self._runs[job.name] = run
        self._waiting.append(run)

    def answer(self, name: str, *, going_on: bool) -> None:
        if (run := self._runs.get(name)) is None:  # it has ended by itself
            return
        if not going_on:
            self._forget(run)
        elif run.paused and (process := self._process_of(run)):
            process.fork.send(run.job)
        run.paused = False

    def reports(self, seconds: float) -> dict[str, Progress]:
        """By the job's name, what has come in. It waits for up to `seconds`, and may return none sooner."""
        self._start_those_that_fit()
        self._share.value = self._room.share / max(1, sum(bool(each.runs) for each in self._processes))
        if not self._reports:
            left = (self._time_limit(run) - run.seconds for run in self._started)
            sources = [source for process in self._processes for source in process.fork.sources]
            wait(sources, max(0, min([seconds, *left])))
        now, started = time.monotonic(), self._started
        for run in started:
            run.seconds += (now - self._looked_at) / len(started)
        self._looked_at = now
        for process in list(self._processes):
            self._listen_to(process)
        reports, self._reports = self._reports, {}
        return reports

    def close(self) -> None:
        for process in list(self._processes):
            self._end(process)
        for run in list(self._runs.values()):
            self._forget(run)

    @property
    def _started(self) -> list[_Run]:
        return [run for process in self._processes for run in process.runs]

    def _limit(self, runs: Iterable[_Run]) -> float:
        return min([self._room.runs, *(run.most_runs for run in runs)])

    def _time_limit(self, run: _Run) -> float:
        """On a fresh seed, a script is run twice."""
        limit = self._sweep_inputs[run.job.sweep].spec.search.trial_timeout_seconds or math.inf
        return limit * (2 if run.job.run.script and run.job.predict_test else 1)

    def _process_of(self, run: _Run) -> _Process | None:
        return next((process for process in self._processes if run in process.runs), None)

    def _start_those_that_fit(self) -> None:
        """In their order, so that a run which needs few neighbours is not passed over for ever."""
        if not self._started:
            self._looked_at = time.monotonic()
        while self._waiting and len(started := self._started) < self._limit([*started, self._waiting[0]]):
            run = self._waiting[0]
            shared = None if run.alone else self._process_to_share()
            if not shared:
                for idle in [each for each in self._processes if not each.runs]:
                    self._end(idle)
                if len(self._processes) >= self._room.cores:
                    return
            self._waiting.popleft()
            try:
                process = shared or self._new_process(run)
            except OSError as error:
                self._report(
                    run, Progress(storage_error=f"The method's files cannot be copied for a trial: {error}")
                )
                continue
            process.runs.append(run)
            process.fork.send(run.job)
            run.paused, run.neighbours = False, 0
            for each in self._started:
                each.neighbours = max(each.neighbours, len(started))

    def _process_to_share(self) -> _Process | None:
        """The one with the fewest runs, unless that is full and there is a core for another."""
        shared = [each for each in self._processes if each.shared]
        if len(self._processes) < self._room.cores:
            shared = [each for each in shared if len(each.runs) < RUNS_A_PROCESS]
        return min(shared, key=lambda each: len(each.runs), default=None)

    def _new_process(self, run: _Run) -> _Process:
        code = self._sweep_inputs[run.job.sweep].code
        if code.folder and not run.workspace:
            run.workspace = Workspace(code, run.folder)
            run.job = replace(run.job, run=run.job.run.changed(method_folder=run.workspace.folder))

        def serve(line: Connection) -> None:
            if run.workspace:
                run.workspace.enter()
            if run.job.run.script:
                turns.serve_a_script(line, self._sweep_inputs)
            else:
                turns.serve(line, self._sweep_inputs, run.job, lambda: self._share.value)

        self._processes.append(_Process(Fork(serve, self._idle_seconds(run)), not run.alone, []))
        return self._processes[-1]

    def _idle_seconds(self, run: _Run) -> float | None:
        """For a user's Learner. A script is watched in its fork."""
        own = self._sweep_inputs[run.job.sweep]
        return own.spec.search.idle_seconds if own.code.folder else None

    def _listen_to(self, process: _Process) -> None:
        received: list[turns.Report] = process.fork.received()
        printed = process.fork.printed()
        for run in process.runs[:1]:  # built-in methods, which alone share a process, print only warnings
            run.output = extended(run.output, printed)
        if printed or received or any(run.paused for run in process.runs):
            process.fork.idleness.reset()
        for report in received:
            for run in [run for run in process.runs if run.job.name == report.name]:  # unless it was stopped
                self._take(run, process, report)
        if process not in self._processes:
            return
        if cause := process.fork.cause_of_death():
            self._after_a_death(process, cause)
        for run in list(process.runs):
            if run.seconds >= (limit := self._time_limit(run)):
                stack = None if run.job.run.script else process.fork.stack()
                self._report(
                    run, Progress(error=timeout_error(limit), exceeded_seconds=limit, traceback=stack)
                )
            elif process.fork.idleness.has_hung():
                error = f"it {hung(self._idle_seconds(run), 'search.idle_seconds')}"
                self._report(run, Progress(error=error, traceback=process.fork.stack()))
            elif (
                run.output
                and not run.paused
                and time.monotonic() > run.reported_at + _SECONDS_BETWEEN_OUTPUTS
            ):
                self._report(run, Progress())

    def _take(self, run: _Run, process: _Process, report: turns.Report) -> None:
        for name in report.imported:
            importlib.import_module(name)
        progress = report.progress
        if progress.measurements and progress.measurements.gpu_memory_bytes is not None:
            self._room.measured(progress.measurements.gpu_memory_bytes, report.free_bytes, alone=run.alone)
        run.deaths.note(progress)
        if progress.setback in ("killed", "stopped"):
            if run.deaths.add(excused=progress.setback == "stopped"):
                self._put_back(run)
            else:
                self._report(run, progress)
        elif progress.setback == "memory" and run.neighbours:
            run.most_runs = math.ceil(run.neighbours / 2)
            self._put_back(run)
        elif progress.setback == "gpu" and len(process.runs) > 1:
            self._separate(process)
        elif progress.setback and run.job.run.resources.capture:
            # Before it is blamed, it runs in a new process as plain steps, which also take less memory.
            _without_capture(run)
            self._separate(process)
        else:
            if progress.setback:
                self._end(process)
            self._report(run, progress)

    def _after_a_death(self, process: _Process, cause: str) -> None:
        if len(process.runs) == 1:
            [run] = process.runs
            if not run.deaths.add(excused=process.fork.was_told_to_stop):
                error = f"its worker died {run.deaths}, the last {cause}."
                self._report(run, Progress(error=error, traceback=process.fork.stack()))
            elif run.deaths.count == RESTARTS:
                _without_capture(run)
        self._separate(process)

    def _separate(self, process: _Process) -> None:
        """Ends it. Its runs go on from their checkpoints in a process each, where a fault has one cause."""
        runs = list(process.runs)
        self._end(process)
        for run in reversed(runs):
            run.alone = True
            self._put_back(run)

    def _put_back(self, run: _Run) -> None:
        self._take_out(run)
        self._waiting.appendleft(run)
        if run.job.run.script:  # it may start over, and so needs all of its time again
            run.seconds = 0

    def _report(self, run: _Run, progress: Progress) -> None:
        progress = replace(progress, output=run.output)
        self._reports[run.job.name] = _with_real_paths(progress, run.workspace) if run.workspace else progress
        run.output, run.reported_at, run.paused = "", time.monotonic(), progress.measurements is not None
        if progress.finished or progress.error or progress.storage_error:
            self._forget(run)

    def _forget(self, run: _Run) -> None:
        self._take_out(run)
        del self._runs[run.job.name]
        shutil.rmtree(run.folder, ignore_errors=True)

    def _take_out(self, run: _Run) -> None:
        if run in self._waiting:
            self._waiting.remove(run)
        elif (process := self._process_of(run)) and process.shared:
            process.runs.remove(run)
            process.fork.send(run.job.name)
        elif process:
            self._end(process)

    def _end(self, process: _Process) -> None:
        if process in self._processes:
            self._processes.remove(process)
            process.runs.clear()
            process.fork.end()


def _without_capture(run: _Run) -> None:
    spec = run.job.run
    run.job = replace(run.job, run=spec.changed(resources=spec.resources.changed(capture=False)))


def _with_real_paths(progress: Progress, workspace: Workspace) -> Progress:
    def real(text: str | None) -> str | None:
        return text and workspace.with_real_paths(text)

    measured = progress.measurements
    return replace(
        progress,
        measurements=measured and measured.model_copy(update={"not_captured": real(measured.not_captured)}),
        output=workspace.with_real_paths(progress.output),
        error=real(progress.error),
        traceback=real(progress.traceback),
    )
