"""The default search: Bayesian optimisation over short runs, full runs and further seeds.

In Optuna's terms, it is sampler and pruner in one. A Gaussian process (`sweep/model/`) is fitted to all runs
so far. The knowledge gradient then chooses the next ones: a new trial's first run, or another run of an
existing trial. A trial that gets no full run has the state `pruned`, though a later round may take it up.

Runs are planned in rounds, of which two run at a time. Round n is planned from the results of the rounds up
to n - 2, even if some of round n - 1 have come in. So workers need not wait for the planning, and the result
depends neither on their number nor on where the sweep was interrupted. Only when that gives nothing more to
run does the race wait for all results, as it does before the finals.

Read on in `budget.py` (how the budget is divided), `stages.py` (what a round is for) and `round.py` (how its
runs are chosen).
"""

import math
from collections.abc import Sequence

from sweep.messages import counted
from sweep.model.surrogate import on_one_thread
from sweep.results.history import History
from sweep.results.objective import Point, standings
from sweep.search.budget import ROUNDING, Budget
from sweep.search.lengths import StreamLengths
from sweep.search.round import Round, may_get_runs
from sweep.search.searcher import Answer, Request
from sweep.search.stages import Stages
from sweep.search.trials import SearchProgress, TrialSearcher, cpu_share, deleted_number, request_for
from sweep.store.records import PlannedRun, RoundRecord

_TRIALS_THAT_KEEP_WEIGHTS = 16


class Race(TrialSearcher):
    def __init__(self, history: History, lengths: StreamLengths) -> None:
        super().__init__(history)
        search, untried = history.spec.search, self.sampler.untried(history)
        tried = max(1, len(history.trials) - len(history.outdated))
        self._budget = Budget.of(history, lengths, None if untried is None else tried + untried)
        self._fixed_count = search.trials is not None or search.sampler != "auto"
        """Whether it must have `total` trials. Otherwise the model decides how many are worth their cost."""
        if search.budget and self._fixed_count:
            self.total = max(min(self.total, self._budget.trials_of_another_sampler), len(history.trials))
        self.concurrency = math.ceil(2 * self._budget.round_size(search.batch))
        self._done_before_this_launch = self._budget.spent(history, only_finished=True)

        # These three only save work. A resumed race finds them out again from the history.
        self._rounds_requested = 0
        """The first so many rounds are known to have all their trials and runs in the history."""
        self._planned_ahead_at: int | None = None
        """The count of rounds when it last planned. If that is still the count, it found nothing to add."""
        self._has_ended = False

    def ask(self, history: History, seconds: float) -> Answer:
        """A new round is first only stored. Later answers then ask for its trials, and for its runs."""
        if self._has_ended:
            return Answer()
        if answer := self._still_to_request(history):
            return answer
        self._rounds_requested = len(history.rounds)

        latest = history.rounds[-1].runs if history.rounds else []
        running = {run.name for trial in history.unfinished_trials for run in trial.runs if not run.finished}
        an_earlier_round_is_running = bool(running - history.names_of(latest))
        needs_the_latest_results = self._planned_ahead_at == len(history.rounds)
        if an_earlier_round_is_running or (running and needs_the_latest_results):
            return Answer()

        with on_one_thread():
            plan = self._next_round(history, seconds, latest, is_idle=not running)
        self._planned_ahead_at, self._has_ended = len(history.rounds), not (plan.runs or running)
        going_on = {run.trial for run in (*plan.runs, *(latest if running else ()))}
        count, amount = history.spec.search.trials, self._budget.amount
        record = RoundRecord(trials=plan.trials, runs=plan.runs, budget=amount, for_trials=count)
        return Answer(
            round=record if plan.runs else None,
            pruned=[trial.number for trial in history.unfinished_trials if trial.number not in going_on],
        )

    def _next_round(
        self, history: History, seconds: float, latest: Sequence[PlannedRun], *, is_idle: bool
    ) -> Round:
        budget = self._budget.within_time_limits(history, seconds, self._done_before_this_launch)
        stages = Stages(history, budget, self.sampler, self.total, fixed_count=self._fixed_count)
        # The latest round is left out at first even if it has ended. With more workers it would not have.
        if self._planned_ahead_at != len(history.rounds):
            plan = stages.exploring(pending=latest)
            if plan.runs or not is_idle:
                return plan
        plan = stages.exploring()
        return plan if plan.runs else stages.closing()

    def _still_to_request(self, history: History) -> Answer:
        """What stored rounds lack in the history, and what an earlier launch has left unfinished."""
        rounds = history.rounds[self._rounds_requested :]
        if new := {n: own for each in rounds for n, own in each.trials.items() if n not in history.trials}:
            return Answer(new_trials=new)
        if deleted_number(history) is not None:
            return self._new_trial(history)
        planned = [run for each in rounds for run in each.runs if may_get_runs(history, run.trial)]
        missing = [run for run in planned if (own := history.run_of(run)) is None or own.state == "pruned"]
        missing += self._runs_of_trials_outside_rounds(history, {run.trial for run in planned})
        runs = [
            (t.number, run) for t in history.unfinished_trials for run in t.runs if run.state == "waiting"
        ]
        waiting = [request_for(*entry) for entry in sorted(runs, key=lambda entry: entry[1].created_at)]
        return Answer(runs=[*waiting, *(Request(*run) for run in missing)])

    def _runs_of_trials_outside_rounds(self, history: History, in_a_round: set[int]) -> list[PlannedRun]:
        """First runs for the unfinished trials that no round has planned, such as those of another pruner."""
        plan = Round(history, self._budget, self.sampler)
        for trial in history.unfinished_trials:
            had_a_full_run = any(not run.short_length for run in trial.runs)
            if not (trial.main_run or trial.number in in_a_round) and (had_a_full_run or not trial.runs):
                plan.add_first_runs(
                    trial.number, also_in_full=had_a_full_run or trial.number == history.start
                )
        return plan.runs

    def may_win(self, history: History) -> set[int]:
        """Further seeds may reorder the trials, so this adds the leaders on the first seed alone."""
        objective, complete = history.spec.objective, history.complete
        on_one_seed = {n: [Point.of(t.main_run.values, objective)] for n, t in complete.items() if t.main_run}
        leading = standings(on_one_seed, objective).order[:_TRIALS_THAT_KEEP_WEIGHTS]
        return super().may_win(history).union(leading, (n for n in complete if history.seeds(n) > 1))

    # The rest only tells the user how far it is.

    @property
    def size_in_words(self) -> str:
        return super().size_in_words if self._fixed_count else f"trials worth {self._budget_in_words}"

    def progress(self, history: History) -> SearchProgress:
        budget = self._budget
        done = sum(budget.lengths.cost(run.short_length) * run.share_done for run in history.runs)
        share = min(max(done / max(budget.amount, budget.spent(history)), cpu_share(history)), 0.99)
        if self._fixed_count:
            return SearchProgress(f"{history.finished} of {counted(self.total, 'trial')}", share)
        spent = "" if history.spec.search.cpu_budget_seconds else f", {done:.1f} of {self._budget_in_words}"
        return SearchProgress(counted(len(history.trials), "trial") + spent, share)

    def wants_more_trials(self, history: History) -> bool:
        budget = self._budget.with_seeds_counted(history)
        affordable = budget.spent(history) + budget.first_run_cost <= budget.for_exploring + ROUNDING
        return super().wants_more_trials(history) and (self._fixed_count or affordable or not history.trials)

    def runs_to_go(self, history: History) -> float:
        if not (self.wants_more_trials(history) or history.unfinished):
            return 0
        budget = self._budget
        most = (
            budget.amount if budget.short_length else min(budget.amount, self.total + budget.for_the_finals)
        )
        return max(1, most - budget.spent(history, only_finished=True))

    @property
    def _budget_in_words(self) -> str:
        return counted(self._budget.amount, "full run")

    def _was_stopped_by_time(self, history: History, seconds: float) -> bool:
        budget = self._budget.within_time_limits(history, seconds, self._done_before_this_launch)
        return self.wants_more_trials(history) and budget.is_cut_by_time
