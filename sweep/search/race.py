"""A race that a model leads: short runs, full runs and further seeds, wherever they tell the most.

It goes in rounds. Each is planned while the one before it is still running, and from the results of the
earlier ones alone. So the workers stay busy, and the race depends neither on their number nor on any stop.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from sweep.messages import counted
from sweep.model.surrogate import Surrogate, on_one_thread
from sweep.results.history import History
from sweep.results.objective import Point, standings
from sweep.search.budget import ROUNDING, Budget
from sweep.search.finals import finalists
from sweep.search.lengths import StreamLengths
from sweep.search.planning import Plan, may_go_on, ranked
from sweep.search.searcher import Answer, Request
from sweep.search.trials import Standing, TrialSearcher, cpu_share, lost_number, request_for
from sweep.spec.model import DEFAULT_BUDGET
from sweep.store.records import PlannedRun, RoundRecord

_KEPT_WEIGHTS = 16
_TRUSTED = 0.75
"""Of what the time that is left seems to pay for. The last runs are full ones, and leave workers idle."""


class Race(TrialSearcher):
    def __init__(self, history: History, lengths: StreamLengths) -> None:
        super().__init__(history)
        search, untried = history.spec.search, self._sampler.untried(history)
        tried = max(1, len(history.trials) - len(history.outdated))
        self.budget = Budget.of(search, lengths, None if untried is None else tried + untried)
        self._lengths, self._round = lengths, self.budget.of_a_round(search.batch)
        self._has_a_count = search.trials is not None or search.sampler != "auto"
        """Whether it is to have `total` trials, rather than at most so many."""
        if search.budget and self._has_a_count:
            self.total = max(min(self.total, self.budget.trials_of_a_sampler), len(history.trials))
        self._done_before = self._spent(history, only_done=True)
        self._waits_for: RoundRecord | None = None
        """A round beside which there was nothing to plan."""
        self._has_ended = False

    def ask(self, history: History, seconds: float) -> Answer:
        latest = history.round or RoundRecord()
        if self._has_ended:
            return Answer()
        if answer := self._left_to_enter(history, latest):
            return answer
        running = {run.name for t in history.unfinished_trials for run in t.runs if not run.finished}
        if running and (latest is self._waits_for or running - _names(history, latest.runs)):
            return Answer()

        budget = self._within_time(history, seconds)
        with on_one_thread():
            planned = None if latest is self._waits_for else self._exploring(history, budget, latest.runs)
            if planned is None and not running:
                planned = self._exploring(history, budget, ()) or self._closing(history, budget)
        self._waits_for, self._has_ended = latest, planned is None and not running
        going_on = {
            run.trial for run in (*(planned.runs if planned else ()), *(latest.runs if running else ()))
        }
        return Answer(
            round=planned, pruned=[t.number for t in history.unfinished_trials if t.number not in going_on]
        )

    def may_win(self, history: History) -> set[int]:
        objective, complete = history.spec.objective, history.complete
        on_one_seed = {n: [Point.of(t.main_run.values, objective)] for n, t in complete.items() if t.main_run}
        leading = standings(on_one_seed, objective).order[:_KEPT_WEIGHTS]
        return super().may_win(history).union(leading, (n for n in complete if history.seeds(n) > 1))

    @property
    def extent(self) -> str:
        return (
            super().extent if self._has_a_count else f"trials worth {counted(self.budget.amount, 'full run')}"
        )

    @property
    def width(self) -> int:
        return math.ceil(2 * self._round)

    def standing(self, history: History) -> Standing:
        done = sum(self._lengths.cost(run.short_length) * run.share_done for run in history.runs)
        share = min(max(done / max(self.budget.amount, self._spent(history)), cpu_share(history)), 0.99)
        if self._has_a_count:
            return Standing(self._trials_finished(history), share)
        spent = (
            ""
            if history.spec.search.cpu_budget_seconds
            else f", {done:.1f} of {counted(self.budget.amount, 'full run')}"
        )
        return Standing(counted(len(history.trials), "trial") + spent, share)

    def has_room(self, history: History) -> bool:
        affordable = self._spent(history) + self.budget.short_cost <= self.budget.for_exploring + ROUNDING
        return super().has_room(history) and (self._has_a_count or affordable or not history.trials)

    def runs_to_go(self, history: History) -> float:
        if not (self.has_room(history) or history.unfinished):
            return 0
        most = self.budget.amount if self.budget.short_length else self.total + self.budget.for_seeds
        return max(1, min(most, self.budget.amount) - self._spent(history, only_done=True))

    def _is_cut_short(self, history: History, seconds: float) -> bool:
        return self.has_room(history) and self._within_time(history, seconds) is not self.budget

    def _left_to_enter(self, history: History, latest: RoundRecord) -> Answer:
        """The rest of the latest round, and what an earlier launch left unfinished or a user has deleted."""
        if new := {number: own for number, own in latest.trials.items() if number not in history.trials}:
            return Answer(new_trials=new)
        if lost_number(history) is not None:
            return self._new_trial(history)
        planned = [run for run in latest.runs if may_go_on(history, run.trial)]
        lacking = [run for run in planned if (own := history.run_of(run)) is None or own.state == "pruned"]
        plan, in_the_round = Plan(history, self.budget, self._sampler), {run.trial for run in planned}
        for trial in history.unfinished_trials:
            if not (trial.main_run or trial.number in in_the_round):
                had_a_full_run = any(not run.short_length for run in trial.runs)
                if had_a_full_run or not trial.runs:
                    plan.add_first_runs(trial.number, in_full=had_a_full_run or trial.number == history.start)
        runs = [
            (t.number, run) for t in history.unfinished_trials for run in t.runs if run.state == "waiting"
        ]
        waiting = [request_for(*entry) for entry in sorted(runs, key=lambda entry: entry[1].created_at)]
        return Answer(runs=[*waiting, *(Request(*run) for run in (*lacking, *plan.runs))])

    def _exploring(
        self, history: History, budget: Budget, pending: Sequence[PlannedRun]
    ) -> RoundRecord | None:
        """The next round, unless the budget is left for the closing ones."""
        spec, room = history.spec, self.total - len(history.trials)
        plan = Plan(history, budget, self._sampler, [run for run in pending if run.trial in history.trials])
        size, limit, owed = self._next_round(history, budget)
        first = 1 + min(budget.first_trials(len(spec.space)), math.ceil(self.total / 2))
        first -= len(history.trials) - len(history.outdated)
        plan.add_from_the_sampler(int(not history.trials), math.inf)
        enqueued = len(plan.trials) + len(self._sampler.enqueued(history))
        cost_of_the_first = min(max(first, enqueued), room) * budget.short_cost if owed else 0
        plan.add_from_the_sampler(min(max(first, enqueued), room), max(limit, plan.cost + cost_of_the_first))
        if len(plan.trials) >= owed and (
            plan.cost >= size or plan.cost + budget.short_cost > limit + ROUNDING
        ):
            return plan.round

        model = Surrogate.fitted(history, leaving_out=_names(history, pending))
        if model is None:
            blind = len(plan.trials) + math.ceil((size - plan.cost) / budget.short_cost)
            plan.add_from_the_sampler(min(blind, room), limit)
        elif spec.search.sampler == "auto":
            plan.fill(model, size, limit, range(owed, 1 + (owed if self._paced(budget) else room)))
        else:
            busy = list(dict.fromkeys(run.trial for run in pending))
            self._sampler.show([trial.number for trial in ranked(model, history, busy)], busy)
            plan.add_from_the_sampler(owed or min(room, math.ceil(size / 2 / budget.short_cost)), limit)
            plan.fill(model, size, limit, range(1))
        plan.add_from_the_sampler(owed, math.inf)  # the model may have run out of points
        return plan.round

    def _paced(self, budget: Budget) -> bool:
        """Whether each round has its share of a count of trials. If time is short, not all are tried."""
        return self._has_a_count and budget is self.budget

    def _next_round(self, history: History, budget: Budget) -> tuple[float, float, int]:
        """What it should cost, the most that it may, and the new trials that it must have."""
        usual, left = (
            budget.of_a_round(history.spec.search.batch),
            budget.for_exploring - self._spent(history),
        )
        if not self._paced(budget):
            return min(usual, left), left, 0
        room = self.total - len(history.trials)
        free = max(0.0, left - room * budget.short_cost)
        rounds = max(1, round((free + room * budget.short_cost) / usual))
        owed = math.ceil(room / rounds)
        return owed * budget.short_cost + free / rounds, owed * budget.short_cost + free, owed

    def _closing(self, history: History, budget: Budget) -> RoundRecord | None:
        """Full runs of what the model thinks best, and then further seeds for the finalists."""
        if (model := Surrogate.fitted(history)) is None:
            return None
        plan, left = (
            Plan(history, budget, self._sampler),
            int(budget.amount - self._spent(history) + ROUNDING),
        )
        new = range(1 + (self.total - len(history.trials)) * (history.spec.search.sampler == "auto"))
        if (size := min(left - budget.for_seeds, budget.for_the_last_look)) > 0:
            plan.fill(model, size, size, new, to_win=True)
        if not plan.runs:
            trials, seeds = finalists(history, ranked(model, history), budget, left)
            for trial in trials:
                plan.add_seeds(trial, seeds)
        if not plan.runs and left > 0 and all(history.seeds(number) == 1 for number in history.complete):
            plan.fill(model, 1, 1, new, to_win=True)  # there is no rival yet, or too little for the seeds
        return plan.round

    def _within_time(self, history: History, seconds: float) -> Budget:
        """The budget, cut to what a limit on time will pay for, judged by the runs so far."""
        search, amounts, done = history.spec.search, [], self._spent(history, only_done=True)
        used = sum(run.measurements.cpu_seconds for run in history.runs if run.finished)
        for limit, gone, paid_for in (
            (search.time_budget_seconds, seconds, done - self._done_before),
            (search.cpu_budget_seconds, used, done),
        ):
            if limit:
                more = _TRUSTED * paid_for * (limit / gone - 1) if gone and paid_for else DEFAULT_BUDGET
                amounts.append(done + more)
        amount = min(amounts, default=math.inf)
        return replace(self.budget, amount=amount) if amount < self.budget.amount else self.budget

    def _spent(self, history: History, *, only_done: bool = False) -> float:
        """A run counts whole once it is asked for. A trial that the method refused counts as a first run."""
        runs = (run for run in history.runs if run.finished or not only_done)
        refused = sum(trial.record.error is not None for trial in history.trials.values())
        return sum(self._lengths.cost(run.short_length) for run in runs) + refused * self.budget.short_cost


def _names(history: History, planned: Sequence[PlannedRun]) -> set[str]:
    return {run.name for each in planned if (run := history.run_of(each))}
