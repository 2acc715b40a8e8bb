"""A sweep as a schedule of jobs: hands out trials, and records what comes back."""

import re
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import islice

from instaparam_core.errors import InputError
from sweep.messages import SweepError
from sweep.process.provenance import versions
from sweep.results import Results
from sweep.runner.jobs import Job, Progress, for_retry, trial_job, with_progress
from sweep.search.pruning import should_prune
from sweep.search.sampling import Sampler
from sweep.search.study import StoredStudy
from sweep.spec import trial_params
from sweep.store.checkpoints import Checkpoints
from sweep.store.records import TrialRecord

_FAILURES_BEFORE_GIVING_UP = 3


class SearchSchedule:
    """`on_change` hears of each change, with the trial that changed."""

    def __init__(
        self, results: Results, checkpoints: Checkpoints, on_change: Callable[[Results, TrialRecord], None]
    ) -> None:
        self.results = results
        self._checkpoints = checkpoints
        self._on_change = on_change
        self._sampler = Sampler(results.spec)
        code = results.directory.method_code()
        self._origin = {"versions": versions(results.spec.method_folder), "method_code": code}
        self._numbers: dict[str, int] = {}
        self._kept: frozenset[int] = results.standings.pareto_front
        budget = results.spec.search.time_budget_seconds
        self._deadline = time.monotonic() + (budget or float("inf"))

        for number in sorted(set(range(max(results.trials, default=0))) - results.trials.keys()):
            self._store(self._new_trial(number))  # its record was deleted
        for trial in results.trials.values():
            if trial.state == "failed" and trial.method_code not in ("", code):
                self._store(for_retry(trial))  # the user may have fixed what made it fail
        self._study = StoredStudy(self.results)
        self._unfinished = [number for number, trial in self.results.trials.items() if not trial.finished]

    @property
    def total(self) -> int:
        return max(self._sampler.trials, len(self.results.trials))

    @property
    def exhausted(self) -> bool:
        out_of_time = time.monotonic() > self._deadline and bool(self.results.trials)
        return not self._unfinished and (len(self.results.trials) >= self.total or out_of_time)

    def next_job(self) -> Job | None:
        while not self.exhausted:
            if self._unfinished:
                trial = self.results.trials[self._unfinished.pop(0)]
            else:
                trial = self._new_trial(len(self.results.trials))
                self._store(trial)
                self._study.add(trial)
            if trial.finished:
                self._on_change(self.results, trial)
                continue
            trial = trial.changed(state="running", resources=self.results.spec.resources, **self._origin)
            self._store(trial)
            self._on_change(self.results, trial)
            job = trial_job(trial, self.results.run_spec(trial))
            self._numbers[job.name] = trial.number
            return job
        return None

    def record(self, job: Job, progress: Progress) -> bool:
        trial = with_progress(self.results.trials[self._numbers[job.name]], progress)
        pruning = self.results.spec.search.pruner == "median"
        if not trial.finished and pruning and should_prune(trial, self.results.complete.values()):
            trial = trial.changed(state="pruned", ended_at=time.time())
        self._store(trial)
        if trial.finished:
            self._study.tell(trial)
            front = self.results.standings.pareto_front
            self._checkpoints.delete([f"trial-{number}" for number in (self._kept | {trial.number}) - front])
            self._kept = front
        self._on_change(self.results, trial)
        if trial.state == "failed":
            self._give_up_on_a_common_cause()
        return not trial.finished

    def tidy_checkpoints(self) -> None:
        """Deletes what a driver that was killed, or a worker that outlived it, left behind."""
        finished = {number for number, trial in self.results.trials.items() if trial.finished}
        stale = {f"trial-{number}" for number in finished - self.results.standings.pareto_front}
        self._checkpoints.delete(stale & self._checkpoints.names())
        self._checkpoints.delete_drafts()

    def _new_trial(self, number: int) -> TrialRecord:
        spec = self.results.spec
        searched = self._sampler.propose(number, self.results) if number else None
        trial = TrialRecord(
            number=number,
            params=spec.params | (searched or {}),
            resources=spec.resources,
            first_scored_task=spec.protocol.first_scored_task,
            created_at=time.time(),
        )
        try:
            return trial.changed(params=trial_params(spec, searched))
        except InputError as error:  # values that the method accepts one by one, but not together
            return trial.changed(state="failed", error=str(error), ended_at=time.time())

    def _store(self, trial: TrialRecord) -> None:
        self.results.directory.write_trial(trial)
        trials = {**self.results.trials, trial.number: trial}
        if trial.number < len(self.results.trials) and trial.number not in self.results.trials:
            trials = dict(sorted(trials.items()))
        self.results = replace(self.results, trials=trials)

    def _give_up_on_a_common_cause(self) -> None:
        """Goes by the first trials to start. The first to end would mislead, since bad ones end soonest."""
        first = [self.results.trials[n] for n in islice(self._numbers.values(), _FAILURES_BEFORE_GIVING_UP)]
        if self.results.complete or sum(t.state == "failed" for t in first) < _FAILURES_BEFORE_GIVING_UP:
            return
        if len({re.sub(r"\d+|nan|-?inf", "", trial.error or "") for trial in first}) == 1:
            raise SweepError(
                f"The sweep stopped because its first {len(first)} trials all failed for one reason: "
                f"{first[0].error}\n{first[0].traceback or ''}".rstrip()
            )
