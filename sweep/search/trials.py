"""What the Searchers that make trials share: a sampler, and a budget in trials, time and CPU time."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

from sweep.messages import counted
from sweep.results.history import History, time_label
from sweep.search.sampling import Sampler
from sweep.search.searcher import Answer, Request, Searcher
from sweep.store.records import RunRecord


class Standing(NamedTuple):
    """How far a search is."""

    headline: str
    share_done: float


class TrialSearcher(Searcher):
    share_for_new_trials = 1.0
    """Of a budget in time or CPU time. Once so much is spent, no trial is added."""

    def __init__(self, history: History) -> None:
        self._sampler = Sampler(history.spec)
        self.total = self._sampler.total(history)
        """The trials that the sweep will have, time allowing."""

    @abstractmethod
    def standing(self, history: History) -> Standing: ...

    def closing_notes(self, history: History, seconds: float) -> Iterator[str]:
        """Why the search has ended with less than it was asked for."""
        trials, search = len(history.trials), history.spec.search
        if trials < self.total and search.cpu_budget_seconds and self._has_time(history, seconds):
            yield f"The budget of {time_label(history)} has paid for {counted(trials, 'trial')}."
        elif trials < self.total or history.unfinished:
            yield "The time budget is spent. Run the same command again to go on."
        elif waiting := self._sampler.enqueued(history):
            yield f"Raise search.trials to try {counted(len(waiting), 'more enqueued configuration')}."
        elif search.sampler == "grid" and (untried := self._sampler.untried(history)):
            yield f"Raise search.trials to try the grid's other {counted(untried, 'point')}."
        elif trials < search.trials:
            yield f"The space is used up: all of it was tried, in {counted(trials, 'trial')}."

    def _trials_finished(self, history: History) -> str:
        return f"{history.finished} of {counted(self.total, 'trial')}"

    def _has_room(self, history: History, seconds: float) -> bool:
        """Whether the budget allows one more trial."""
        affordable = self._has_time(history, seconds) and cpu_share(history) < self.share_for_new_trials
        return len(history.trials) < self.total and (affordable or not history.trials)

    def _has_time(self, history: History, seconds: float) -> bool:
        budget = history.spec.search.time_budget_seconds
        return budget is None or seconds <= self.share_for_new_trials * budget

    def _new_trial(self, history: History) -> Answer:
        number = lost_number(history)
        number = len(history.trials) if number is None else number
        return Answer(new_trials={number: self._sampler.propose(number, history) if number else None})


def lost_number(history: History) -> int | None:
    """That of the first trial whose record was deleted."""
    if (count := len(history.trials)) > max(history.trials, default=-1):
        return None
    return next(number for number in range(count) if number not in history.trials)


def cpu_share(history: History) -> float:
    """Of the CPU budget, what all launches have spent. 0 without such a budget."""
    budget = history.spec.search.cpu_budget_seconds
    return history.search_cpu_seconds / budget if budget else 0.0


def request_for(trial: int, run: RunRecord) -> Request:
    return Request(trial, run.seed, run.short_length)
