"""Trials on fresh seeds, to tell a better configuration from a lucky one."""

from collections.abc import Iterable

from sweep.results.history import History
from sweep.search.searcher import Answer, Request, Searcher
from sweep.spec import Spec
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


class FreshSeeds(Searcher):
    """For `confirm`."""

    makes_trials = False

    def __init__(self, requests: Iterable[Request]) -> None:
        self._requests = list(requests)

    def ask(self, history: History, seconds: float) -> Answer:
        return Answer(runs=self._requests)


class SearchThenTest(Searcher):
    """For a comparison: a search, and then its winner on fresh seeds."""

    def __init__(self, search: Searcher, seeds: int) -> None:
        self._search, self._seeds = search, seeds

    def ask(self, history: History, seconds: float) -> Answer:
        answer = self._search.ask(history, seconds)
        if answer or history.unfinished or (best := history.standings.best) is None:
            return answer
        return Answer(runs=fresh_requests(history.spec, [best], self._seeds, class_orders=False))

    def stops(self, history: History, trial: int, run: RunRecord) -> bool:
        return self._search.stops(history, trial, run)

    def may_win(self, history: History) -> set[int]:
        return self._search.may_win(history)
