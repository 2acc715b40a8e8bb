"""Which trials end a race on further seeds. Only those with the most seeds can win."""

from collections.abc import Sequence

from sweep.results.history import History
from sweep.results.trials import TrialResult
from sweep.search.budget import Budget
from sweep.search.planning import lacking_seeds


def finalists(
    history: History, best_first: Sequence[TrialResult], budget: Budget, left: float
) -> tuple[Sequence[TrialResult], int]:
    """As many as `left` full runs pay for, and how many seeds each is to have."""
    earlier = min(map(history.seeds, history.standings.leaders), default=1)
    if best_first and earlier > 1 and _came_after_the_seeds(best_first[0], history):
        left = max(left, earlier)  # whatever that costs, since it could not win otherwise
        if best_first[0].number not in history.complete:
            return best_first[:1], earlier
    if any(run.state == "failed" and run.seed != history.spec.seed for run in history.runs) and earlier == 1:
        left = max(left, 2 * (budget.seeds - 1))  # or a failed finalist would leave the choice to one seed
    in_the_running = set(history.standings.order)
    complete = [trial for trial in best_first if trial.number in in_the_running]
    for seeds in range(max(budget.seeds, earlier), max(1, earlier - 1), -1):
        # A trial that alone had a further seed would have no rival.
        for count in range(min(budget.finalists, len(complete)), int(seeds > earlier), -1):
            if sum(len(lacking_seeds(trial, seeds)) for trial in complete[:count]) <= left:
                return complete[:count], seeds
    return [], earlier


def _came_after_the_seeds(trial: TrialResult, history: History) -> bool:
    """As it does when a sweep that has ended is extended."""
    return all(run.created_at < trial.record.created_at for run in history.runs if run.seed != trial.seed)
