"""One full run for each trial: `search.pruner` median and none, which a grid has by default."""

import math

from sweep.results.history import History
from sweep.search.pruning import should_prune
from sweep.search.searcher import Answer, Request
from sweep.search.trials import Standing, TrialSearcher, cpu_share, lost_number, request_for
from sweep.store.records import RunRecord


class FullRuns(TrialSearcher):
    def ask(self, history: History, seconds: float) -> Answer:
        if left_over := _left_from_a_race(history):
            return Answer(withdrawn=left_over)
        if waiting := [trial for trial in history.unfinished_trials if trial.state == "waiting"]:
            return Answer(runs=[Request(trial.number, history.spec.seed) for trial in waiting])
        if lost_number(history) is not None or (self.has_room(history) and _has_time(history, seconds)):
            return self._new_trial(history)
        return Answer()

    def stops(self, history: History, trial: int, run: RunRecord) -> bool:
        if history.spec.search.pruner != "median" or trial == history.start:
            return False
        complete = (other.main_run for other in history.complete.values() if other.main_run)
        return should_prune(run, complete, history.spec.objective)

    def standing(self, history: History) -> Standing:
        begun = sum(trial.main_run.share_done for trial in history.unfinished_trials if trial.main_run)
        share = max((history.finished + begun) / self.total, cpu_share(history))
        return Standing(self._trials_finished(history), min(share, 1.0))


def _has_time(history: History, seconds: float) -> bool:
    limit = history.spec.search.time_budget_seconds or math.inf
    return not history.trials or (seconds <= limit and cpu_share(history) < 1)


def _left_from_a_race(history: History) -> list[Request]:
    """Its unfinished runs are called off. A trial that failed in a short run may well manage a full one."""
    return [
        request_for(trial.number, run)
        for trial in history.trials.values()
        if trial.state == "failed" or not trial.finished
        for run in trial.runs
        if (not run.finished and run is not trial.main_run)
        or (trial.failed_run and trial.failed_run.short_length)
    ]
