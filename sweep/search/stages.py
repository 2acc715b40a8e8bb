"""What goes into a race's next round, stage by stage. Costs are in full runs.

1. The start: trial 0, the enqueued trials, and some that cover the space evenly.
2. Exploring: short runs, full runs and further seeds, wherever the model expects to learn the most.
3. A last look: full runs of what may be the best.
4. The finals: further seeds for the trials that the model rates highest.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from sweep.model.surrogate import Surrogate
from sweep.results.history import History
from sweep.results.quantities import ACCURACY
from sweep.search.budget import ROUNDING, Budget
from sweep.search.round import Round, missing_seeds, ranked
from sweep.search.sampling import Sampler
from sweep.store.records import PlannedRun


class _Allowance(NamedTuple):
    """What one exploring round gets."""

    size: float
    """What it should cost."""
    limit: float
    """What it may cost at most."""
    least_trials: int
    most_trials: int


class Stages:
    """`total` is the most trials that the sweep may have. With `fixed_count`, it must have just so many."""

    def __init__(
        self, history: History, budget: Budget, sampler: Sampler, total: int, *, fixed_count: bool
    ) -> None:
        self._history, self._budget, self._sampler, self._total = history, budget, sampler, total
        self._trials_left, self._spent = total - len(history.trials), budget.spent(history)
        self._budget_left = budget.amount - self._spent
        self._must_reach_the_total = fixed_count and not budget.is_cut_by_time
        self._model_proposes = history.spec.search.sampler == "auto"

    def exploring(self, pending: Sequence[PlannedRun] = ()) -> Round:
        """A round of the first two stages. It is empty once the others need the rest of the budget."""
        history, budget, allowance = self._history, self._budget, self._allowance()
        plan = Round(history, budget, self._sampler, pending)
        self._add_the_start(plan, allowance)
        is_full = (
            plan.cost >= allowance.size or plan.cost + budget.first_run_cost > allowance.limit + ROUNDING
        )
        if is_full and len(plan.trials) >= allowance.least_trials:
            return plan

        model = Surrogate.fitted(history, leaving_out=history.names_of(pending))
        if model is None:  # no run is complete, so the sampler fills the round until it has reached its size
            limit = min(allowance.size + budget.first_run_cost - 2 * ROUNDING, allowance.limit)
            plan.add_from_the_sampler(self._trials_left, limit)
        elif self._model_proposes:
            plan.add_most_valuable(model, *allowance)
        else:  # another sampler, such as TPE, proposes the trials, and the model chooses which go on
            busy = list(dict.fromkeys(run.trial for run in pending))
            self._sampler.set_ranking([trial.number for trial in ranked(model, history, busy)], busy)
            half = min(allowance.most_trials, math.ceil(allowance.size / 2 / budget.first_run_cost))
            plan.add_from_the_sampler(allowance.least_trials or half, allowance.limit)
            plan.add_most_valuable(model, allowance.size, allowance.limit)
        plan.add_from_the_sampler(allowance.least_trials)  # in case the model has run out of untried points
        return plan

    def closing(self) -> Round:
        """A round of the last two stages. It is empty once the race is over."""
        history, budget = self._history, self._budget
        plan, left = Round(history, budget, self._sampler), math.floor(self._budget_left + ROUNDING)
        if (model := Surrogate.fitted(history)) is None:
            return plan
        new_trials = self._trials_left if self._model_proposes else 0
        if (size := min(left - budget.for_the_finals, budget.for_the_last_look)) > 0:
            plan.add_most_valuable(model, size, size, most_trials=new_trials, last_look=True)
        if not plan.runs:
            self._add_the_finals(plan, model, left)
        if not plan.runs and left > 0 and budget.most_seeds == 1:
            # There can be no finals, for want of a rival or of budget. What is left goes to the last look.
            plan.add_most_valuable(model, 1, 1, most_trials=new_trials, last_look=True)
        if not plan.runs:
            self._add_second_chances(plan, model)
        return plan

    def _allowance(self) -> _Allowance:
        budget, trials_left = self._budget, self._trials_left
        usual = budget.round_size(self._history.spec.search.batch)
        left = budget.for_exploring - self._spent
        if not self._must_reach_the_total:
            return _Allowance(min(usual, left), left, 0, trials_left)
        # The trials to come, and the budget that their first runs leave spare, are spread over the rounds.
        spare = max(0.0, left - trials_left * budget.first_run_cost)
        rounds = max(1, round((spare + trials_left * budget.first_run_cost) / usual))
        trials = math.ceil(trials_left / rounds)
        first_runs = trials * budget.first_run_cost
        return _Allowance(first_runs + spare / rounds, first_runs + spare, trials, trials)

    def _add_the_start(self, plan: Round, allowance: _Allowance) -> None:
        """The sampler gives trial 0 first, then what is enqueued, and then points that are evenly spread."""
        history, budget = self._history, self._budget
        if not history.trials:
            plan.add_from_the_sampler(1)
        enqueued = len(plan.trials) + len(self._sampler.enqueued(history))
        evenly = 1 + min(budget.startup_trials(len(history.spec.space)), math.ceil(self._total / 2))
        evenly -= len(history.trials) - len(history.outdated)
        for trials, limit in (
            (enqueued, self._budget_left - budget.for_the_finals),
            (evenly, allowance.limit),
        ):
            plan.add_from_the_sampler(
                min(trials, self._trials_left), math.inf if self._must_reach_the_total else limit
            )

    def _add_the_finals(self, plan: Round, model: Surrogate, left: int) -> None:
        """Gives as many seeds, and then as many finalists, as `left` pays for.

        Only the trials with the most seeds can win. So in a sweep that is extended, a finalist gets at least
        as many as the present leaders have.
        """
        history, budget = self._history, self._budget
        complete, min_accuracy = set(history.standings.order), history.spec.objective.min_accuracy or 0
        best = [trial for trial in ranked(model, history) if trial.number in complete]
        best.sort(key=lambda trial: trial.means[ACCURACY.name] < min_accuracy)  # those that miss it go last
        present = self._seeds_of_the_leaders()
        if present == 1 < budget.most_seeds:
            # The finalists have failed, which would leave the choice to one seed. Two others may overspend.
            left += 2 * (budget.finalist_seeds - 1)
        for seeds in range(max(budget.finalist_seeds, present), max(present, 2) - 1, -1):
            fewest = 1 if seeds == present else 2  # a trial that alone had a further seed would win unopposed
            for count in range(min(budget.finalists, len(best)), fewest - 1, -1):
                if sum(len(missing_seeds(trial, seeds)) for trial in best[:count]) <= max(left, 0):
                    for trial in best[:count]:
                        plan.add_seeds(trial, seeds)
                    return

    def _add_second_chances(self, plan: Round, model: Surrogate) -> None:
        """A trial that failed in an earlier launch, and has now succeeded, may have missed the finals.

        For as long as it would be a finalist, it catches up with them seed by seed, whatever the budget.
        """
        seeds = self._seeds_of_the_leaders()
        for trial in ranked(model, self._history)[: self._budget.finalists]:
            if any(run.retried for run in trial.runs):
                plan.add_seeds(trial, min(seeds, len(trial.full_runs) + 1))

    def _seeds_of_the_leaders(self) -> int:
        return min(map(self._history.seeds, self._history.standings.leaders), default=1)
