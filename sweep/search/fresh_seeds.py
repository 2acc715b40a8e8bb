"""Trials on fresh seeds, to tell a better configuration from a lucky one."""

from collections.abc import Iterable

from sweep.results.history import History
from sweep.search.searcher import Answer, Request, Searcher
from sweep.spec import Spec
from sweep.spec.cells import Design
from sweep.store.records import RunRecord


def fresh_requests(spec: Spec, trials: Iterable[int], seeds: int, *, class_orders: bool) -> list[Request]:
    """On the seeds after the spec's. With `class_orders`, each seed has an order that all trials share."""
    first_order, trials = spec.data.class_order_seed or 0, list(trials)
    return [
        Request(
            trial=number,
            seed=(spec.seed + offset) % 2**32,
            fresh=True,
            class_order_seed=(first_order + offset) % 2**32 if class_orders else None,
        )
        for offset in range(1, seeds + 1)
        for number in trials
    ]


def winner_requests(spec: Spec, design: Design, trial: int = 0) -> list[Request]:
    """In a comparison, the runs of a cell's winner. Their streams are the same whichever trial that is."""
    return fresh_requests(spec, [trial], design.seeds, class_orders=design.fresh_class_orders)


class FreshSeeds(Searcher):
    """For `confirm`."""

    makes_trials = False

    def __init__(self, requests: Iterable[Request]) -> None:
        self._requests = list(requests)

    def ask(self, history: History, seconds: float) -> Answer:
        return Answer(runs=self._requests)


class SearchThenTest(Searcher):
    """For a comparison: a search, and then its winner on fresh seeds."""

    def __init__(self, search: Searcher, design: Design) -> None:
        self._search, self._design = search, design

    def ask(self, history: History, seconds: float) -> Answer:
        answer = self._search.ask(history, seconds)
        if answer or not self._search.is_over(history) or (best := self._search.winner(history)) is None:
            return answer
        return Answer(runs=winner_requests(history.spec, self._design, best))

    def stops(self, history: History, trial: int, run: RunRecord) -> bool:
        return self._search.stops(history, trial, run)

    def may_win(self, history: History) -> set[int]:
        return self._search.may_win(history)
