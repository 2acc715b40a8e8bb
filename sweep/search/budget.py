"""How a race divides its budget. All amounts are in full runs."""

import math
from dataclasses import dataclass, replace
from typing import Self

from sweep.results.history import History
from sweep.search.lengths import StreamLengths
from sweep.spec.sections import DEFAULT_BUDGET

ROUNDING = 1e-9
"""The tolerance in comparing sums of costs."""
_LEAST_FOR_SHORT_RUNS, _LEAST_FOR_TWO_SEEDS, _LEAST_FOR_THREE_SEEDS = 4, 5, 30
_ROUNDS, _LARGEST_ROUND = 14, 64
_USABLE_SHARE_OF_TIME = 0.75
"""Of the time that is left under a limit. The last rounds have few runs, and so leave workers idle."""


@dataclass(frozen=True)
class Budget:
    amount: float
    lengths: StreamLengths
    short_length: int | None
    """The images a task of a short run. None if the race has no short runs."""
    is_cut_by_time: bool = False
    """Whether a limit on time has made `amount` smaller."""
    most_seeds: int = 0
    """The most seeds that any trial has been given so far."""

    @classmethod
    def of(cls, history: History, lengths: StreamLengths, configurations: int | None) -> Self:
        """`configurations` is the size of the space, if that can be counted."""
        search = history.spec.search
        budget = cls(search.size, lengths, None)
        pays_for_all_in_full = (
            configurations is not None and configurations + budget.for_the_finals <= search.size
        )
        if search.size >= _LEAST_FOR_SHORT_RUNS and not pays_for_all_in_full:
            budget = replace(budget, short_length=lengths.short)
        return budget.for_trials(search.trials, history) if search.trials else budget

    def for_trials(self, trials: int, history: History) -> Self:
        """The budget of a race that was given a count of trials instead."""
        if history.rounds and history.rounds[-1].for_trials == trials:  # it is resumed, and keeps its budget
            return replace(self, amount=history.rounds[-1].budget)
        usual = replace(self, amount=min(trials, max(2 + trials * 2 / 3, 6 + trials * self.first_run_cost)))
        if not history.runs or (new := trials - len(history.trials)) <= 0:
            return usual
        # The sweep is extended. Its new trials must be able to win, whatever the earlier ones have cost.
        ending = usual.for_the_last_look + usual.for_the_finals if self.short_length else 0
        ending += history.start in history.outdated  # after an edit, trial 0's values get a full run again
        needed = self.spent(history) + new * self.first_run_cost + ending
        return replace(usual, amount=max(usual.amount, needed))

    def within_time_limits(self, history: History, seconds: float, done_before: float) -> Self:
        """Cut to what the time that is left pays for, at the rate so far, and with the seeds counted.

        It is `seconds` into a launch, before which runs worth `done_before` had finished.
        """
        search, done, amount = history.spec.search, self.spent(history, only_finished=True), self.amount
        cpu_seconds = sum(run.measurements.cpu_seconds for run in history.runs if run.finished)
        a_cpu_second = done / cpu_seconds if cpu_seconds else 0.0
        a_wall_second = (done - done_before) / seconds if seconds else 0.0
        for limit, used, rate in (
            (search.time_budget_seconds, seconds, a_wall_second or a_cpu_second),
            (search.cpu_budget_seconds, cpu_seconds, a_cpu_second),
        ):
            if limit:
                to_come = _USABLE_SHARE_OF_TIME * rate * (limit - used) if rate else DEFAULT_BUDGET
                amount = min(amount, done + to_come)
        return replace(self.with_seeds_counted(history), amount=amount, is_cut_by_time=amount < self.amount)

    def with_seeds_counted(self, history: History) -> Self:
        trials = (trial for number, trial in history.trials.items() if number not in history.outdated)
        return replace(self, most_seeds=max((len({run.seed for run in t.runs}) for t in trials), default=0))

    def spent(self, history: History, *, only_finished: bool = False) -> float:
        """A run counts whole once it is asked for. A trial that the method refused counts as a first run."""
        runs = (run for run in history.runs if run.finished or not only_finished)
        refused = sum(trial.record.error is not None for trial in history.trials.values())
        return sum(self.lengths.cost(run.short_length) for run in runs) + refused * self.first_run_cost

    @property
    def first_run_cost(self) -> float:
        """That of a short run or, in a race that has none, of a full one."""
        return self.lengths.cost(self.short_length)

    @property
    def finalist_seeds(self) -> int:
        return 1 + (self.amount >= _LEAST_FOR_TWO_SEEDS) + (self.amount >= _LEAST_FOR_THREE_SEEDS)

    @property
    def finalists(self) -> int:
        return max(2, round(math.sqrt(self.amount / 6)))

    @property
    def for_the_finals(self) -> int:
        """The finalists' further seeds. In a sweep that has had its finals, those of one new challenger."""
        trials = 1 if self.most_seeds >= self.finalist_seeds else self.finalists
        return trials * (self.finalist_seeds - 1)

    @property
    def for_the_last_look(self) -> int:
        """The full runs of what the model thinks best in the end, before the finalists are chosen."""
        return min(max(1, round(self.amount / 10)), _LARGEST_ROUND)

    @property
    def for_exploring(self) -> float:
        return self.amount - self.for_the_last_look - self.for_the_finals

    @property
    def trials_of_another_sampler(self) -> int:
        """How many trials it pays for if the model does not propose them. Short runs get a third of it."""
        if self.short_length:
            return max(1, int(self.amount / 3 / self.first_run_cost))
        return max(1, int(self.amount - self.for_the_finals))

    def startup_trials(self, parameters: int) -> int:
        """How many trials after trial 0 are spread evenly over the space, before the model proposes any."""
        return max(2, min(3 * parameters, round(self.amount / 5 / self.first_run_cost)))

    def round_size(self, batch: int | None) -> float:
        """`batch` is the spec's `search.batch`."""
        return batch or min(max(1, self.amount / _ROUNDS), _LARGEST_ROUND)
