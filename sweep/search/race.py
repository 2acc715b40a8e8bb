"""A race, which is successive halving: a short run for every trial, and more for the leaders.

Trials come in brackets. Each rung is decided only once all runs before it have ended, so a race depends
neither on the number of workers nor on where it was interrupted. rungs.py says who is on each rung.
"""

from statistics import fmean

from sweep.messages import counted
from sweep.results.history import History
from sweep.results.trials import TrialResult
from sweep.search.rungs import StreamLengths, bracket_start, first_rung, full_rung, leaders, seed_rung
from sweep.search.searcher import Answer, Request
from sweep.search.trials import Standing, TrialSearcher, cpu_share, lost_number, request_for
from sweep.store.records import RunRecord


class Race(TrialSearcher):
    share_for_new_trials = 0.5  # the rest is for the higher rungs

    def __init__(self, history: History, lengths: StreamLengths) -> None:
        super().__init__(history)
        self._budget = max(history.spec.search.trials, len(history.trials))
        """In full runs. A race never costs more than running each of its trials once."""
        self._lengths = lengths.for_trials(self.total, self._budget)
        # Trials that ran outside a race get a short run only if there will be new ones to set beside them.
        earlier = history.trials.values() if len(history.trials) < self.total else ()
        self._from_outside = [t.number for t in earlier if t.finished and self._first_runs(history, t)]

    def ask(self, history: History, seconds: float) -> Answer:
        if lost_number(history) is not None:
            return self._new_trial(history)
        if waiting := self._waiting(history):
            return Answer(runs=waiting)
        count, has_room = len(history.trials), self._has_room(history, seconds)
        if has_room and bracket_start(count, history) < count:
            return self._new_trial(history)
        if not all(run.finished for trial in history.unfinished_trials for run in trial.runs):
            return Answer()

        size = count if count < self.total else self._budget  # a small space leaves more for each trial
        size -= len(history.outdated)  # they have spent their part of the budget, and cannot be promoted
        affordable = self._budget - sum(map(self._cost, history.runs)) + 1e-9
        if (most := _full_runs_within_cpu_budget(history)) is not None:
            affordable = min(affordable, most)
        promoted = full_rung(history, size, affordable)[:most]
        left_behind = {trial.number for trial in history.unfinished_trials} - {r.trial for r in promoted}
        if promoted or left_behind:
            return Answer(runs=promoted, pruned=sorted(left_behind))
        return self._new_trial(history) if has_room else Answer(runs=seed_rung(history, size, affordable))

    def may_win(self, history: History) -> set[int]:
        start = {history.start} & history.complete.keys()
        return super().may_win(history).union(leaders(history, self._budget), start)

    def standing(self, history: History) -> Standing:
        costs = [(self._cost(run), run.share_done) for run in history.runs]
        expected = max(sum(cost for cost, _ in costs), self._lengths.usual_cost(self.total, self._budget))
        share = min(max(sum(cost * done for cost, done in costs) / expected, cpu_share(history)), 0.99)
        count = len(history.trials)
        begun = f"{count} of {counted(self.total, 'trial')} begun"
        to_go = [run for trial in history.unfinished_trials for run in trial.runs if not run.finished]
        if count == self.total and not history.unfinished:
            return Standing(self._trials_finished(history), share)
        if not to_go or (count < self.total and bracket_start(count, history) < count):
            return Standing(begun, share)
        kind = "short" if to_go[-1].short_length else "full"
        return Standing(f"{begun}, {counted(len(to_go), f'{kind} run')} to go", share)

    def _waiting(self, history: History) -> list[Request]:
        """The runs that an earlier launch left unfinished, and the first runs of trials that lack them."""
        runs = [
            (t.number, run) for t in history.unfinished_trials for run in t.runs if run.state == "waiting"
        ]
        waiting = [request_for(*entry) for entry in sorted(runs, key=lambda entry: entry[1].created_at)]
        lacking = dict.fromkeys([*self._from_outside, *(t.number for t in history.unfinished_trials)])
        return waiting + [
            request for n in lacking for request in self._first_runs(history, history.trials[n])
        ]

    def _first_runs(self, history: History, trial: TrialResult) -> list[Request]:
        competes = trial.state != "failed" and trial.number not in history.outdated
        return first_rung(history, trial, self._lengths) if competes else []

    def _cost(self, run: RunRecord) -> float:
        return self._lengths.cost(run.short_length)


def _full_runs_within_cpu_budget(history: History) -> int | None:
    """How many more it pays for, judged by those so far. None if that is not limited."""
    budget = history.spec.search.cpu_budget_seconds
    if budget is None or not history.complete:
        return None
    each = fmean(run.measurements.cpu_seconds for t in history.complete.values() for run in t.full_runs)
    return max(0, round(budget * (1 - cpu_share(history)) / max(each, 1e-3)))
