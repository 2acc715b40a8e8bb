"""Puts together one round of a race: its new trials, and its runs."""

import itertools
import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from sweep.model.coordinates import Flags, Floats
from sweep.model.surrogate import Surrogate
from sweep.results.history import History
from sweep.results.trials import TrialResult
from sweep.search.budget import ROUNDING, Budget
from sweep.search.knowledge import Knowledge
from sweep.search.sampling import Sampler
from sweep.store.records import PlannedRun

_SEED_STEP = 10_000  # `confirm` takes the seeds just after the spec's, and those must be fresh
_NEW_POINTS, _OLD_POINTS, _LOOKED_AT = 60, 30, 200
_AGAINST_SHORT_RUNS = 2
"""They count as so many times dearer, since a look at only the next result favours what is cheap."""


class Plan:
    """It grows by its methods. `pending` are the runs that are under way, whose results it must not use."""

    def __init__(
        self, history: History, budget: Budget, sampler: Sampler, pending: Sequence[PlannedRun] = ()
    ) -> None:
        self.trials: dict[int, dict[str, Any] | None] = {}
        self.runs: list[PlannedRun] = []
        self.cost = 0.0
        self._history, self._budget, self._sampler, self._pending = history, budget, sampler, pending
        self._numbers = (number for number in itertools.count() if number not in history.trials)

    def add_from_the_sampler(self, trials: int, limit: float = math.inf) -> None:
        """Until it has so many, or one more would cost more than `limit`."""
        while len(self.trials) < trials and self.cost + self._budget.short_cost <= limit + ROUNDING:
            self._add_trial(None, short=True)

    def add_first_runs(self, number: int, *, short: bool = True, in_full: bool = False) -> None:
        for length in dict.fromkeys([None] * in_full + [self._budget.short_length if short else None]):
            self._add(PlannedRun(number, self._history.spec.seed, length))

    def add_seeds(self, trial: TrialResult, seeds: int) -> None:
        for seed in lacking_seeds(trial, seeds):
            self._add(PlannedRun(trial.number, seed, None))

    def fill(
        self,
        model: Surrogate,
        size: float,
        limit: float,
        least_trials: int = 0,
        most_trials: int = 0,
        *,
        to_win: bool = False,
    ) -> None:
        """Adds the runs that are worth the most, until it costs `size`, and never more than `limit`.

        It gets `least_trials` whatever their worth, if the model has enough points. With `to_win`, all runs
        are full, and the final choice is among the trials that have had one.
        """
        history, budget, busy = self._history, self._budget, {run.trial for run in self._pending}
        leading = ranked(model, history, busy)
        if len(leading) > _OLD_POINTS:  # those that would diverge must not crowd out the others
            safe = self._may_complete(
                model, np.array([model.cube.point_of(t.params) for t in leading[:_LOOKED_AT]])
            )
            leading = [leading[place] for place in np.argsort(~safe, kind="stable")[:_OLD_POINTS]]
        old = [*(history.trials[number] for number in sorted(busy)), *leading]
        count = _NEW_POINTS + 2 * math.ceil(size)
        has_room = len(self.trials) < most_trials
        promising = list(model.promising(count, self._sampler.accepts)) if has_room else []
        untried = self._sampler.untried_among(map(model.cube.values_at, promising), history)
        points = np.array([model.cube.point_of(params) for params in (*(t.params for t in old), *untried)])
        if not len(points):
            return
        knowledge, is_new = Knowledge(model, points), np.arange(len(points)) >= len(old)
        for run in self._pending:
            knowledge.expect(sorted(busy).index(run.trial), short=bool(run.short_length))

        # Only the finalists get the last seed, so that no other trial has as many.
        seeds = 1 if to_win else max(1, budget.seeds - 1)
        allowed = np.array([is_new, is_new & bool(budget.short_length and not to_win)])
        allowed[0, : len(old)] = [t.number not in busy and bool(lacking_seeds(t, seeds)) for t in old]
        allowed &= (safe := self._may_complete(model, points))
        choosable = np.array([bool(t.full_runs) for t in old] + [False] * len(untried)) | (
            safe & (not to_win)
        )
        costs = np.array([[1.0], [budget.short_cost]])
        while (owed := max(0, least_trials - len(self.trials))) or self.cost < size - ROUNDING:
            kept = (owed - is_new * bool(owed)) * budget.short_cost  # for the trials that would still be owed
            fits = self.cost + costs + kept <= limit + ROUNDING
            if owed and self.cost + owed * budget.short_cost >= size:
                fits &= is_new & (costs == budget.short_cost)
            if not (now := allowed & fits & (~is_new | (len(self.trials) < most_trials))).any():
                return
            worth = knowledge.worth(now, choosable) / (costs * [[1], [_AGAINST_SHORT_RUNS]])
            # Where nothing seems worth anything, the best point goes first.
            short, place = divmod(int((worth - ROUNDING * knowledge.losses).argmax()), len(points))
            knowledge.expect(place, short=bool(short))
            allowed[:, place] = False
            if is_new[place]:
                self._add_trial(untried[place - len(old)], short=bool(short))
            else:
                self._add(PlannedRun(old[place].number, lacking_seeds(old[place], seeds)[0], None))

    def _may_complete(self, model: Surrogate, points: Floats) -> Flags:
        """Whether the full run that is most like each point has completed. Short ones diverge less."""
        observed, trials = model.observed, self._history.trials
        rows = [
            row
            for row in np.flatnonzero(~observed.short).tolist()
            if observed.found[row] is not None
            or any(not run.short_length for run in trials[observed.trials[row]].runs)
        ]
        failed = observed.failed[rows]
        if failed.all() or not failed.any():
            return np.ones(len(points), dtype=bool)
        return np.asarray(
            ~failed[model.responses[-1].process.likeness(points, observed.points[rows]).argmax(axis=1)]
        )

    def _add_trial(self, searched: dict[str, Any] | None, *, short: bool) -> None:
        """The start is the reference for the gain, so it always gets a full run."""
        history, number = self._history, next(self._numbers)
        self.trials[number] = searched = self._sampler.take(number, searched, history) if number else None
        own = history.spec.search_space.point(history.spec.params.get)
        is_the_start = not number or (history.start in history.outdated and searched == own)
        self.add_first_runs(number, short=short, in_full=is_the_start)

    def _add(self, run: PlannedRun) -> None:
        self.runs.append(run)
        self.cost += self._budget.short_cost if run.short_length else 1.0


def may_go_on(history: History, number: int) -> bool:
    return (
        number in history.trials
        and history.trials[number].state != "failed"
        and number not in history.outdated
    )


def ranked(model: Surrogate, history: History, leaving_out: Collection[int] = ()) -> list[TrialResult]:
    """The trials that may go on, by their expected loss on the whole stream."""
    space, digest = history.spec.search_space, history.spec.space_digest

    def is_ruled_out(trial: TrialResult) -> bool:
        """As by a range that the user has narrowed since."""
        return (
            trial.record.space != digest
            and trial.number != history.start
            and space.locate(trial.params) is None
        )

    rows = {
        int(n): row
        for row, n in enumerate(model.observed.trials)
        if n not in leaving_out and may_go_on(history, n) and not is_ruled_out(history.trials[n])
    }
    if not rows:
        return []
    losses = model.losses(model.observed.points[list(rows.values())]).mean(axis=1)
    return [history.trials[number] for _, number in sorted(zip(losses.tolist(), rows, strict=True))]


def lacking_seeds(trial: TrialResult, seeds: int) -> list[int]:
    """Of its first so many. A run that an earlier launch stopped, such as by median pruning, is lacking."""
    wanted = ((trial.seed + index * _SEED_STEP) % 2**32 for index in range(seeds))
    return [seed for seed in wanted if (run := trial.run_on(seed)) is None or run.state == "pruned"]
