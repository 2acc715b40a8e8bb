"""Puts together one round of a race: its new trials, and its runs. Costs are in full runs."""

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
from sweep.search.knowledge_gradient import KnowledgeGradient
from sweep.search.sampling import Sampler
from sweep.store.records import PlannedRun

_SEED_STEP = 10_000
"""Between a trial's seeds. `confirm` takes those just after the spec's, and needs them to be fresh."""
_NEW_CANDIDATES, _OLD_CANDIDATES = 60, 30
"""How many untried points, and how many existing trials, the knowledge gradient chooses among."""
_SCREENED_FOR_FAILURE = 200
"""Of the best existing trials, so many are looked through for candidates that are unlikely to fail."""
_SHORT_RUN_HANDICAP = 2
"""The knowledge gradient looks only one run ahead, which favours cheap runs. So a short run's cost counts so
many times."""


class Round:
    """It starts empty, and its `add_…` methods fill it.

    `pending` are the runs of the round before. Their results must not be used, even if they have come in.
    """

    def __init__(
        self, history: History, budget: Budget, sampler: Sampler, pending: Sequence[PlannedRun] = ()
    ) -> None:
        self.trials: dict[int, dict[str, Any] | None] = {}
        """The searched values of each new trial, by its number. None stands for the spec's own."""
        self.runs: list[PlannedRun] = []
        self.cost = 0.0
        self._history, self._budget, self._sampler, self._pending = history, budget, sampler, pending
        self._free_numbers = (number for number in itertools.count() if number not in history.trials)

    def add_from_the_sampler(self, trials: int, limit: float = math.inf) -> None:
        """Adds trials until the round has so many, or one more would take its cost above `limit`."""
        while len(self.trials) < trials and self.cost + self._budget.first_run_cost <= limit + ROUNDING:
            self._add_trial(None, short=True)

    def add_first_runs(self, number: int, *, short: bool = True, also_in_full: bool = False) -> None:
        """On the spec's seed. Where the race has no short runs, a trial gets one full run in any case."""
        lengths = [None] * also_in_full + [self._budget.short_length if short else None]
        for length in dict.fromkeys(lengths):
            self._add(PlannedRun(number, self._history.spec.seed, length))

    def add_seeds(self, trial: TrialResult, seeds: int) -> None:
        """Adds the full runs that bring a trial to so many seeds."""
        for seed in missing_seeds(trial, seeds):
            self._add(PlannedRun(trial.number, seed, None))

    def add_most_valuable(
        self,
        model: Surrogate,
        size: float,
        limit: float,
        least_trials: int = 0,
        most_trials: int = 0,
        *,
        last_look: bool = False,
    ) -> None:
        """Adds, one by one, the run with the highest knowledge gradient for its cost.

        A run is a new trial's first, short or full, or an existing trial's next full one.

        Args:
            model: Fitted without the pending runs.
            size: It stops once the round costs so much.
            limit: What the round may cost at most.
            least_trials: The new trials that it must have, whatever their worth, if points are left.
            most_trials: The new trials that it may have.
            last_look: Adds only first full runs, and counts only trials with a full run as able to win.
        """
        budget, busy = self._budget, sorted({run.trial for run in self._pending})
        old = [*(self._history.trials[number] for number in busy), *self._leading_trials(model, busy)]
        untried = self._untried_points(model, size) if len(self.trials) < most_trials else []
        points = np.array([model.cube.point_of(params) for params in (*(t.params for t in old), *untried)])
        if not len(points):
            return
        acquisition, is_new = KnowledgeGradient(model, points), np.arange(len(points)) >= len(old)
        for run in self._pending:
            acquisition.add_pending(busy.index(run.trial), short=bool(run.short_length))

        # The trials with the most seeds compete in the end, so the last seed is kept for the finals.
        seeds = 1 if last_look else max(1, budget.finalist_seeds - 1)
        # `allowed` and `costs` have a row for full runs, and one for short runs.
        allowed = np.array([is_new, is_new & bool(budget.short_length and not last_look)])
        allowed[0, : len(old)] = [t.number not in busy and bool(missing_seeds(t, seeds)) for t in old]
        allowed &= (safe := self._unlikely_to_fail(model, points))
        costs = np.array([[1.0], [budget.first_run_cost]])
        has_a_full_run = np.array([bool(t.full_runs) for t in old] + [False] * len(untried))
        choosable = has_a_full_run if last_look else has_a_full_run | safe

        while len(self.trials) < least_trials or self.cost < size - ROUNDING:
            possible = allowed & self._affordable(costs, is_new, size, limit, least_trials)
            if len(self.trials) >= most_trials:
                possible &= ~is_new
            if not possible.any():
                return
            worth = acquisition.worth(possible, choosable) / (costs * [[1], [_SHORT_RUN_HANDICAP]])
            # The expected loss breaks ties, as when the model is so sure that no run seems worth anything.
            short, place = divmod(int((worth - ROUNDING * acquisition.losses).argmax()), len(points))
            acquisition.add_pending(place, short=bool(short))
            allowed[:, place] = False
            if is_new[place]:
                self._add_trial(untried[place - len(old)], short=bool(short))
            else:
                self._add(PlannedRun(old[place].number, missing_seeds(old[place], seeds)[0], None))

    def _leading_trials(self, model: Surrogate, busy: Collection[int]) -> list[TrialResult]:
        """The existing trials that are candidates. Those likely to fail must not crowd out the others."""
        leading = ranked(model, self._history, busy)
        if len(leading) <= _OLD_CANDIDATES:
            return leading
        points = np.array([model.cube.point_of(trial.params) for trial in leading[:_SCREENED_FOR_FAILURE]])
        safe_first = np.argsort(~self._unlikely_to_fail(model, points), kind="stable")
        return [leading[place] for place in safe_first[:_OLD_CANDIDATES]]

    def _untried_points(self, model: Surrogate, size: float) -> list[dict[str, Any]]:
        promising = model.promising(_NEW_CANDIDATES + 2 * math.ceil(size), self._sampler.accepts)
        return self._sampler.untried_among(map(model.cube.values_at, promising), self._history)

    def _affordable(
        self, costs: Floats, is_new: Flags, size: float, limit: float, least_trials: int
    ) -> Flags:
        """Which runs would leave enough for the first runs of the trials that the round still must get."""
        owed, first_run = max(0, least_trials - len(self.trials)), self._budget.first_run_cost
        reserved = (owed - is_new * bool(owed)) * first_run
        affordable: Flags = self.cost + costs + reserved <= limit + ROUNDING
        if owed and self.cost + owed * first_run >= size:  # those first runs alone fill the round
            affordable &= is_new & (costs == first_run)
        return affordable

    def _unlikely_to_fail(self, model: Surrogate, points: Floats) -> Flags:
        """Whether the full run most similar to each point has completed.

        Short runs are no evidence, since a configuration that diverges often survives a short one.
        """
        observed, trials = model.observed, self._history.trials
        rows = [
            row
            for row in np.flatnonzero(~observed.short).tolist()
            if observed.measured[row] is not None
            or any(not run.short_length for run in trials[observed.trials[row]].runs)
        ]
        failed = observed.failed[rows]
        if failed.all() or not failed.any():
            return np.ones(len(points), dtype=bool)
        similarity = model.responses[-1].process.similarity(points, observed.points[rows])
        return np.asarray(~failed[similarity.argmax(axis=1)])

    def _add_trial(self, searched: dict[str, Any] | None, *, short: bool) -> None:
        """With these values, or else the sampler's."""
        history, number = self._history, next(self._free_numbers)
        self.trials[number] = searched = self._sampler.take(number, searched, history) if number else None
        # The winner is compared with the spec's own parameters, so those always get a full run.
        own = history.spec.search_space.point(history.spec.params.get)
        is_the_start = not number or (history.start in history.outdated and searched == own)
        self.add_first_runs(number, short=short, also_in_full=is_the_start)

    def _add(self, run: PlannedRun) -> None:
        self.runs.append(run)
        self.cost += self._budget.first_run_cost if run.short_length else 1.0


def may_get_runs(history: History, number: int) -> bool:
    """Whether a trial exists, has not failed, and ran the present code."""
    return (
        number in history.trials
        and history.trials[number].state != "failed"
        and number not in history.outdated
    )


def ranked(model: Surrogate, history: History, leaving_out: Collection[int] = ()) -> list[TrialResult]:
    """The trials that may get further runs, by the expected loss of a full run, best first."""
    space, digest = history.spec.search_space, history.spec.space_digest

    def has_left_the_space(trial: TrialResult) -> bool:
        """As when the user has narrowed a range since it ran."""
        return (
            trial.record.space != digest
            and trial.number != history.start
            and space.locate(trial.params) is None
        )

    rows = {
        int(n): row
        for row, n in enumerate(model.observed.trials)
        if n not in leaving_out and may_get_runs(history, n) and not has_left_the_space(history.trials[n])
    }
    if not rows:
        return []
    losses = model.sampled_losses(model.observed.points[list(rows.values())]).mean(axis=1)
    return [history.trials[number] for _, number in sorted(zip(losses.tolist(), rows, strict=True))]


def missing_seeds(trial: TrialResult, seeds: int) -> list[int]:
    """Those of a trial's first so many seeds that have no full run, or only one that a pruner stopped."""
    wanted = ((trial.seed + index * _SEED_STEP) % 2**32 for index in range(seeds))
    return [seed for seed in wanted if (run := trial.run_on(seed)) is None or run.state == "pruned"]
