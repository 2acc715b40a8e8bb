"""One full run for each trial: `search.pruner` median and none, which a grid has by default."""

import math
from collections.abc import Iterator

from sweep.messages import counted
from sweep.results.history import History
from sweep.search.budget import ROUNDING
from sweep.search.lengths import StreamLengths
from sweep.search.pruning import should_prune
from sweep.search.searcher import Answer, Request
from sweep.search.trials import SearchProgress, TrialSearcher, cpu_share, deleted_number, request_for
from sweep.store.records import RunRecord


class FullRuns(TrialSearcher):
    """After a race, the trials that have had only a short run get their full one first, best first."""

    def __init__(self, history: History, lengths: StreamLengths) -> None:
        super().__init__(history)
        self._awaiting_a_full_run = [n for n in history.ranking if _has_only_a_short_run(history, n)]
        if (budget := history.spec.search.budget) and any(trial.raced for trial in history.trials.values()):
            # What the race has spent counts, and so does the full run of each trial that is waiting for one.
            kept = (run for run in history.runs if run.finished or not run.short_length)
            waiting = sum(not trial.main_run for trial in history.unfinished_trials)
            left = budget - sum(lengths.cost(run.short_length) for run in kept) - waiting
            self._awaiting_a_full_run = self._awaiting_a_full_run[
                : (runs := max(0, math.floor(left + ROUNDING)))
            ]
            untried = self.sampler.untried(history)
            self.total = len(history.trials) + min(
                runs - len(self._awaiting_a_full_run), runs if untried is None else untried
            )
        self.concurrency = self.total

    @property
    def size_in_words(self) -> str:
        if not self._awaiting_a_full_run:
            return super().size_in_words
        return f"{counted(len(self._awaiting_a_full_run), 'further full run')} among {super().size_in_words}"

    def runs_to_go(self, history: History) -> float:
        return super().runs_to_go(history) + len(self._awaiting_a_full_run)

    def closing_notes(self, history: History, seconds: float) -> Iterator[str]:
        yield from super().closing_notes(history, seconds)
        if count := sum(_has_only_a_short_run(history, number) for number in history.trials):
            more = "time" if self._awaiting_a_full_run else history.spec.search.size_key
            yield f"It takes more {more} to run in full the {counted(count, 'trial')} with only a short run."

    def ask(self, history: History, seconds: float) -> Answer:
        if left_over := _runs_left_from_a_race(history):
            return Answer(withdrawn=left_over)
        if waiting := [trial for trial in history.unfinished_trials if trial.state == "waiting"]:
            return Answer(runs=[Request(trial.number, history.spec.seed) for trial in waiting])
        self._awaiting_a_full_run = [
            number for number in self._awaiting_a_full_run if not history.trials[number].main_run
        ]
        if self._awaiting_a_full_run and _has_time(history, seconds):
            return Answer(runs=[Request(self._awaiting_a_full_run[0], history.spec.seed)])
        if deleted_number(history) is not None or (
            self.wants_more_trials(history) and _has_time(history, seconds)
        ):
            return self._new_trial(history)
        return Answer()

    def stops(self, history: History, trial: int, run: RunRecord) -> bool:
        if history.spec.search.pruner != "median" or trial == history.start:
            return False
        complete = (other.main_run for other in history.complete.values() if other.main_run)
        return should_prune(run, complete, history.spec.objective)

    def progress(self, history: History) -> SearchProgress:
        begun = sum(trial.main_run.share_done for trial in history.unfinished_trials if trial.main_run)
        finished = history.finished - sum(
            not history.trials[number].main_run for number in self._awaiting_a_full_run
        )
        share = max((finished + begun) / self.total, cpu_share(history))
        return SearchProgress(f"{finished} of {counted(self.total, 'trial')}", min(share, 1.0))


def _has_only_a_short_run(history: History, number: int) -> bool:
    return history.state(number) == "pruned" and history.trials[number].main_run is None


def _has_time(history: History, seconds: float) -> bool:
    limit = history.spec.search.time_budget_seconds or math.inf
    return not history.trials or (seconds <= limit and cpu_share(history) < 1)


def _runs_left_from_a_race(history: History) -> list[Request]:
    """The runs to withdraw when a sweep that was raced goes on without a race.

    Those are its unfinished short runs and further seeds. So are the runs of a trial that failed in a short
    run, since it may well complete a full one.
    """
    return [
        request_for(trial.number, run)
        for trial in history.trials.values()
        if trial.state == "failed" or not trial.finished
        for run in trial.runs
        if (not run.finished and run is not trial.main_run)
        or (trial.failed_run and trial.failed_run.short_length)
    ]
