"""A race: every trial runs on a short stream, and the leaders on longer ones and on more seeds.

This file runs the rounds, and rounds.py decides them. A round is stored before it starts, and is decided
from the records alone, so a race that is resumed goes on as an unbroken one does.
"""

import time
from collections import deque
from dataclasses import replace
from typing import Any

from sweep.messages import counted
from sweep.results import Results
from sweep.runner.jobs import Job, Progress, trial_job, with_progress
from sweep.search.rounds import Course, Start, first_starts, next_round
from sweep.search.trials import OnChange, TrialSchedule
from sweep.store.checkpoints import Checkpoints
from sweep.store.records import RaceRun, RunRecord, TrialRecord

_Place = tuple[int, int]
"""A trial's number, and the index of one of its runs."""
_OF_THE_OWN_RUN = ("measurements", "row_times", "resources", "node", "versions", "method_code")


class RaceSchedule(TrialSchedule):
    def __init__(
        self, results: Results, course: Course, checkpoints: Checkpoints, on_change: OnChange
    ) -> None:
        super().__init__(results, checkpoints, on_change)
        self._course = course
        self._seed = results.spec.seed
        self._running: dict[str, _Place] = {}
        self._over = False
        for trial in self.results.trials.values():
            if trial.state == "complete" and not trial.has_run_whole:  # it ran outside a race
                fields = {name: getattr(trial, name) for name in RunRecord.model_fields}
                own = RaceRun(seed=self._seed, samples_per_task=None, **fields)
                self._store(trial.changed(runs=[*trial.runs, own]))
        trials = self.results.trials
        self._queue = deque(
            (n, i) for n in trials for i, run in enumerate(trials[n].runs) if not run.finished
        )
        self._spent = sum(self._cost(run) for trial in trials.values() for run in trial.runs)
        """In whole runs."""
        if len(trials) < self.total or not all(trial.finished for trial in trials.values()):
            for trial in trials.values():
                self._enter(trial)
        self._advance()

    @property
    def exhausted(self) -> bool:
        return self._over

    @property
    def headline(self) -> str:
        if self._admitting or not self._running:
            return f"{len(self.results.trials)} of {counted(self.total, 'trial')} begun"
        runs = [
            self.results.trials[number].runs[index]
            for number, index in (*self._running.values(), *self._queue)
        ]
        stream = runs[-1].label if runs[-1].samples_per_task else "the whole stream"
        return f"{counted(len(runs), 'run')} left on {stream}"

    @property
    def share_done(self) -> float:
        return 1.0 if self._over else min(self._spent / self._course.cost_of_race(self.total), 0.99)

    def next_job(self) -> Job | None:
        while not self._queue and self._admitting:
            trial = self._new_trial(len(self.results.trials))
            self._on_change(self.results, trial, trial)
            self._enter(trial)
        self._advance()
        if not self._queue:
            return None
        number, index = place = self._queue.popleft()
        run = self.results.trials[number].runs[index]
        run = run.changed(state="running", resources=self.results.spec.resources, **self._origin)
        trial = self._put(place, run)
        self._started(trial)
        job = self._job(trial, run)
        self._running[job.name] = place
        self._on_change(self.results, trial, run)
        return job

    def record(self, job: Job, progress: Progress) -> bool:
        number, index = place = self._running[job.name]
        before = self.results.trials[number].runs[index]
        if before.finished:  # it was called off, since another run of its trial failed
            run = before
        else:
            run = with_progress(before, progress)
            if not self._is_own(run):
                run = run.changed(measurements=run.measurements.model_copy(update={"routes": []}))
            self._spent += self._cost(run) - self._cost(before)
            self._put(place, run)
        if run.finished:
            del self._running[job.name]
            if not (self._is_own(run) and run.state == "complete"):
                self._checkpoints.delete([job.name])
            self._advance()
        if run is not before:
            self._on_change(self.results, self.results.trials[number], run)
            self._ended(run)
        return not run.finished

    @property
    def _admitting(self) -> bool:
        """Under a time budget, the first round ends early enough for the others to fit in."""
        trials = len(self.results.trials)
        return trials < self.total and not (trials and self._out_of_time(self._course.share_of_first_round))

    def _enter(self, trial: TrialRecord) -> None:
        if trial.state != "failed":
            self._plan(first_starts(trial, self._course, self.total, self._seed))

    def _advance(self) -> None:
        """Once a round has ended, plans the next, and prunes the trials that are left out of it."""
        if self._queue or self._running or self._admitting or self._over:
            return
        self._plan(next_round(self.results, self._course, more_seeds=not self._out_of_time()))
        for trial in self.results.trials.values():
            if trial.state == "waiting" and all(run.finished for run in trial.runs):
                self._store(trial.changed(state="pruned", ended_at=time.time()))
        self._over = not self._queue

    def _plan(self, starts: list[Start]) -> None:
        for number, samples_per_task, seed in starts:
            trial = self.results.trials[number]
            run = RaceRun(
                seed=seed,
                samples_per_task=samples_per_task,
                params=trial.params,
                resources=trial.resources,
                first_scored_task=trial.first_scored_task,
                created_at=time.time(),
            )
            self._queue.append((number, len(trial.runs)))
            self._put(self._queue[-1], run)

    def _put(self, place: _Place, run: RaceRun) -> TrialRecord:
        """Stores a run, and brings its trial's summary up to date."""
        number, index = place
        trial = self.results.trials[number]
        runs = [*trial.runs[:index], run, *trial.runs[index + 1 :]]
        own = next(filter(self._is_own, runs), None)
        summary: dict[str, Any] = (
            {name: getattr(own, name) for name in _OF_THE_OWN_RUN} if own else dict(self._origin)
        )
        if run.state == "failed":  # a mean of the runs that survived would flatter the trial
            error = run.error if run is own else f"{run.error} (at {run.label})"
            summary |= {"state": "failed", "error": error, "traceback": run.traceback, **self._origin}
            runs = [r if r.finished else r.changed(state="pruned", ended_at=run.ended_at) for r in runs]
            self._queue = deque(waiting for waiting in self._queue if waiting[0] != number)
        elif own and own.state == "complete":
            summary["state"] = "complete"
        else:
            summary["state"] = "running" if any(r.state == "running" for r in runs) else "waiting"
        ends = [r.ended_at for r in runs if r.ended_at is not None]
        summary["ended_at"] = max(ends) if summary["state"] in ("complete", "failed") else None
        trial = trial.changed(runs=runs, **summary)
        self._store(trial)
        return trial

    def _job(self, trial: TrialRecord, run: RaceRun) -> Job:
        spec = self.results.spec.run(params=run.params, resources=run.resources, seed=run.seed)
        job = trial_job(trial.changed(method_code=run.method_code), spec)
        if self._is_own(run):
            return job
        if run.samples_per_task:
            data = spec.data.changed(samples_per_task=run.samples_per_task)
            spec = spec.changed(data=data, protocol=spec.protocol.changed(evaluate_every=None))
        return replace(job, name=f"{job.name}-race-{run.samples_per_task or 'whole'}-{run.seed}", run=spec)

    def _is_own(self, run: RaceRun) -> bool:
        """Whether it is the run that an exported spec repeats."""
        return run.samples_per_task is None and run.seed == self._seed

    def _cost(self, run: RaceRun) -> float:
        tasks = 1 if run.finished else len(run.measurements.validation) / self.results.task_count
        return tasks * self._course.cost(run.samples_per_task)
