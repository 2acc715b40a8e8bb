"""What the Searchers that make trials share: a sampler, and a budget in trials, time and CPU time."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

from sweep.messages import counted
from sweep.results.history import History, time_label
from sweep.search.sampling import Sampler
from sweep.search.searcher import Answer, Request, Searcher
from sweep.store.records import RunRecord


class SearchProgress(NamedTuple):
    """How far a search is."""

    headline: str
    share_done: float


class TrialSearcher(Searcher):
    def __init__(self, history: History) -> None:
        self.sampler = Sampler(history.spec)
        self.total = self.sampler.total(history)
        """The trials that the sweep will have, time allowing."""
        self.concurrency = self.total
        """About how many full runs it keeps going at a time, if there are workers for them."""

    @property
    def size_in_words(self) -> str:
        """Such as "30 trials"."""
        return counted(self.total, "trial")

    @abstractmethod
    def progress(self, history: History) -> SearchProgress: ...

    def wants_more_trials(self, history: History) -> bool:
        """Whether it would add a trial, time allowing."""
        return len(history.trials) < self.total

    def runs_to_go(self, history: History) -> float:
        """In full runs, time allowing."""
        return max(0, self.total - history.finished)

    def closing_notes(self, history: History, seconds: float) -> Iterator[str]:
        """What the search has left out, and why it has ended with less than it was asked for."""
        trials, search = len(history.trials), history.spec.search
        failed = (trial.failed_run for trial in history.trials.values() if trial.failed_run)
        count = sum(run.may_end_otherwise(search.trial_timeout_seconds) for run in failed)
        if count and history.complete:
            yield f"Run the same command to try again the {counted(count, 'trial')} that failed."
        if self.sampler.rejected:
            rejected = counted(self.sampler.rejected, "configuration")
            yield f"The method's validators rejected {rejected}, which the search left out at no cost."
        stopped_by_time = self._was_stopped_by_time(history, seconds)
        if stopped_by_time and (cpu_share(history) > seconds / (search.time_budget_seconds or math.inf)):
            yield f"The budget of {time_label(history)} has paid for {counted(trials, 'trial')}."
        elif stopped_by_time or history.unfinished:
            yield "The time budget is spent. Run the same command again to go on."
        elif waiting := [point for point in self.sampler.enqueued(history) if point in search.enqueue]:
            yield f"Raise {search.size_key} to try {counted(len(waiting), 'more enqueued configuration')}."
        elif self.sampler.enqueued(history):
            yield f"Raise {search.size_key} to run the spec's own parameters with the code as it is now."
        elif (untried := self.sampler.untried(history)) and search.sampler == "grid":
            yield f"Raise {search.size_key} to try the grid's other {counted(untried, 'point')}."
        elif untried == 0 and trials < self.sampler.asked:
            yield f"The space is used up: all of it was tried, in {counted(trials, 'trial')}."

    def _was_stopped_by_time(self, history: History, seconds: float) -> bool:
        """Asked once it has ended."""
        return self.wants_more_trials(history)

    def _new_trial(self, history: History) -> Answer:
        number = deleted_number(history)
        number = len(history.trials) if number is None else number
        return Answer(new_trials={number: self.sampler.propose(number, history) if number else None})


def deleted_number(history: History) -> int | None:
    """The number of the first trial whose record a user has deleted. The next new trial fills that gap."""
    if (count := len(history.trials)) > max(history.trials, default=-1):
        return None
    return next(number for number in range(count) if number not in history.trials)


def cpu_share(history: History) -> float:
    """The share of `cpu_budget_seconds` that all launches together have spent. 0 without that key."""
    budget = history.spec.search.cpu_budget_seconds
    return history.search_cpu_seconds / budget if budget else 0.0


def request_for(trial: int, run: RunRecord) -> Request:
    return Request(trial, run.seed, run.short_length)
