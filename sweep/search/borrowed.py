"""For a comparison under `tune_on`: a cell that searches nothing, and runs another cell's winner."""

from collections.abc import Callable
from typing import Any, NamedTuple

from sweep.results.history import History
from sweep.search.searcher import Answer, Request
from sweep.search.trials import SearchProgress, TrialSearcher


class Borrowed(NamedTuple):
    searched: dict[str, Any]
    """The values that won."""
    params: dict[str, Any]
    """All of this cell's parameters, with those."""


class BorrowedWinner(TrialSearcher):
    """It gets a trial for each winner that it is given, with one full run, so that it can be exported."""

    def __init__(self, history: History, borrowed: Callable[[], Borrowed]) -> None:
        super().__init__(history)
        self._borrowed = borrowed

    def ask(self, history: History, seconds: float) -> Answer:
        if (number := self._trial(history)) is None:
            return Answer(new_trials={max(history.trials, default=-1) + 1: self._borrowed().searched})
        waiting = [own for own, trial in history.trials.items() if trial.state == "waiting"]
        return Answer(runs=[Request(own, history.spec.seed) for own in waiting if own == number])

    def winner(self, history: History) -> int | None:
        return number if (number := self._trial(history)) in history.complete else None

    def is_over(self, history: History) -> bool:
        number = self._trial(history)
        return number is not None and history.trials[number].finished

    def may_win(self, history: History) -> set[int]:
        return set(history.complete)

    def progress(self, history: History) -> SearchProgress:
        return SearchProgress("not searched", 0.0)

    def _trial(self, history: History) -> int | None:
        params = self._borrowed().params
        return next((number for number, trial in history.trials.items() if trial.params == params), None)
