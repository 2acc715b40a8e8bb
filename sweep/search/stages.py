"""What a race's next round has: first exploring, then a last look, and then the finals."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from sweep.model.surrogate import Surrogate
from sweep.results.history import History
from sweep.results.quantities import ACCURACY
from sweep.search.budget import ROUNDING, Budget
from sweep.search.planning import Plan, lacking_seeds, ranked
from sweep.search.sampling import Sampler
from sweep.store.records import PlannedRun


class _Share(NamedTuple):
    """Of the budget, for one round."""

    size: float
    """What it should cost."""
    limit: float
    least_trials: int
    most_trials: int


class Stages:
    """`total` is the most trials that the sweep may have. With `has_a_count`, it is to have them all."""

    def __init__(
        self, history: History, budget: Budget, sampler: Sampler, total: int, *, has_a_count: bool
    ) -> None:
        self._history, self._budget, self._sampler, self._total = history, budget, sampler, total
        self._room, self._spent = total - len(history.trials), budget.spent(history)
        self._left = budget.amount - self._spent
        self._is_paced = has_a_count and not budget.is_cut
        self._model_proposes = history.spec.search.sampler == "auto"

    def exploring(self, pending: Sequence[PlannedRun] = ()) -> Plan:
        """It has no runs once the rest of the budget is needed for the closing rounds."""
        history, budget, share = self._history, self._budget, self._share()
        plan = Plan(history, budget, self._sampler, pending)
        self._add_first_trials(plan, share)
        is_full = plan.cost >= share.size or plan.cost + budget.short_cost > share.limit + ROUNDING
        if is_full and len(plan.trials) >= share.least_trials:
            return plan

        if (model := Surrogate.fitted(history, leaving_out=history.names_of(pending))) is None:
            plan.add_from_the_sampler(
                self._room, min(share.size + budget.short_cost - 2 * ROUNDING, share.limit)
            )
        elif self._model_proposes:
            plan.fill(model, *share)
        else:
            busy = list(dict.fromkeys(run.trial for run in pending))
            self._sampler.show([trial.number for trial in ranked(model, history, busy)], busy)
            half = min(share.most_trials, math.ceil(share.size / 2 / budget.short_cost))
            plan.add_from_the_sampler(share.least_trials or half, share.limit)
            plan.fill(model, share.size, share.limit)
        plan.add_from_the_sampler(share.least_trials)  # the model may have run out of points
        return plan

    def closing(self) -> Plan:
        """It has no runs once the race is over."""
        history, budget = self._history, self._budget
        plan, left = Plan(history, budget, self._sampler), math.floor(self._left + ROUNDING)
        if (model := Surrogate.fitted(history)) is None:
            return plan
        new = self._room * self._model_proposes
        if (size := min(left - budget.for_seeds, budget.for_the_last_look)) > 0:
            plan.fill(model, size, size, most_trials=new, to_win=True)
        if not plan.runs:
            self._add_the_finals(plan, model, left)
        if (
            not plan.runs and left > 0 and budget.most_seeds == 1
        ):  # there is no rival, or too little for seeds
            plan.fill(model, 1, 1, most_trials=new, to_win=True)
        if not plan.runs:
            self._add_second_chances(plan, model)
        return plan

    def _share(self) -> _Share:
        budget, room = self._budget, self._room
        usual = budget.of_a_round(self._history.spec.search.batch)
        left = budget.for_exploring - self._spent
        if not self._is_paced:
            return _Share(min(usual, left), left, 0, room)
        free = max(0.0, left - room * budget.short_cost)
        rounds = max(1, round((free + room * budget.short_cost) / usual))
        trials = math.ceil(room / rounds)
        return _Share(
            trials * budget.short_cost + free / rounds, trials * budget.short_cost + free, trials, trials
        )

    def _add_first_trials(self, plan: Plan, share: _Share) -> None:
        """The start, those that the user has enqueued, and those that cover the space evenly."""
        history, budget = self._history, self._budget
        if not history.trials:
            plan.add_from_the_sampler(1)
        enqueued = len(plan.trials) + len(self._sampler.enqueued(history))
        evenly = 1 + min(budget.first_trials(len(history.spec.space)), math.ceil(self._total / 2))
        evenly -= len(history.trials) - len(history.outdated)
        for trials, limit in ((enqueued, self._left - budget.for_seeds), (evenly, share.limit)):
            plan.add_from_the_sampler(min(trials, self._room), math.inf if self._is_paced else limit)

    def _add_second_chances(self, plan: Plan, model: Surrogate) -> None:
        """A trial that failed in an earlier launch may have missed the finals, through no fault of its own.

        For as long as it would be a finalist, it catches up with them seed by seed, whatever the budget.
        """
        history = self._history
        seeds = min(map(history.seeds, history.standings.leaders), default=1)
        for trial in ranked(model, history)[: self._budget.finalists]:
            if any(run.retried for run in trial.runs):
                plan.add_seeds(trial, min(seeds, len(trial.full_runs) + 1))

    def _add_the_finals(self, plan: Plan, model: Surrogate, left: int) -> None:
        """Only the trials with the most seeds can win, so a finalist gets at least as many as those have."""
        history, budget, least = self._history, self._budget, self._history.spec.objective.min_accuracy
        in_the_running = set(history.standings.order)
        best = [trial for trial in ranked(model, history) if trial.number in in_the_running]
        best.sort(key=lambda trial: trial.means[ACCURACY.name] < (least or 0))
        earlier = min(map(history.seeds, history.standings.leaders), default=1)
        if (
            earlier == 1 < budget.most_seeds
        ):  # a finalist has failed, which would leave the choice to one seed
            left += 2 * (budget.seeds - 1)
        for seeds in range(max(budget.seeds, earlier), max(earlier, 2) - 1, -1):
            fewest = 1 if seeds == earlier else 2  # a trial that alone had a further seed would have no rival
            for count in range(min(budget.finalists, len(best)), fewest - 1, -1):
                if sum(len(lacking_seeds(trial, seeds)) for trial in best[:count]) <= max(left, 0):
                    for trial in best[:count]:
                        plan.add_seeds(trial, seeds)
                    return
