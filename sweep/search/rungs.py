"""Who is on each rung of a race. The manual's page on the search has the measurements behind the constants.

All trials of a bracket get a short run, and then the best of them a full run. After the last bracket, the
leaders among those run on further seeds.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Self

from instaparam_core.scenarios.stream import TaskStream
from sweep.results.history import History
from sweep.results.quantities import ACCURACY
from sweep.results.trials import TrialResult
from sweep.search.promotion import promotion_order
from sweep.search.searcher import Request

FIRST_BRACKET = 20
_SHORTENING = 9
_LEAST_BATCHES = 4
_TRIALS_FOR_A_FULL_RUN = 5
_TRIALS_FOR_THREE_SEEDS = 20  # the start then gets them too, so that the gain over it is measured
_SEED_STEP = 10_000  # `confirm` takes the seeds just after the spec's, and those must be fresh


@dataclass(frozen=True)
class StreamLengths:
    """Of a race's full and short runs, in images a task."""

    full: float
    short: int | None
    """None if the stream is too short to be cut."""

    @classmethod
    def of(cls, stream: TaskStream) -> Self:
        full, batch = fmean(len(task.train) for task in stream.tasks), stream.protocol.batch_size
        short = round(min(max(full / _SHORTENING, _LEAST_BATCHES * batch), full / 3))
        return cls(full, short if short >= max(batch, *stream.info.classes_per_task) else None)

    def for_trials(self, count: int, budget: int) -> Self:
        """Without short runs, if they would save nothing on so few trials."""
        return self if self._cost_on_one_seed(count, budget) < count else type(self)(self.full, None)

    def cost(self, short_length: int | None) -> float:
        """In full runs."""
        return short_length / self.full if short_length else 1.0

    def usual_cost(self, count: int, budget: int) -> float:
        """Of a race of so many trials. Later brackets that beat the earlier ones add a little."""
        repeated = min(_leader_count(budget) + (budget >= _TRIALS_FOR_THREE_SEEDS), count)
        return min(self._cost_on_one_seed(count, budget) + repeated * _further_seeds(budget), budget)

    def _cost_on_one_seed(self, count: int, budget: int) -> float:
        return count * self.cost(self.short) + (1 + _promoted_count(budget) if self.short else 0)


def bracket_around(number: int) -> range:
    """The numbers of the trials in one trial's bracket. Brackets grow, so that a large sweep has few."""
    bracket = range(FIRST_BRACKET)
    while number not in bracket:
        bracket = range(bracket.stop, bracket.stop + bracket.stop // 2)
    return bracket


def bracket_start(number: int, history: History) -> int:
    """The first trial of a trial's bracket. A change of the space also begins one."""
    space, start, trials = history.spec.space_digest, bracket_around(number).start, history.trials
    others = (n for n in range(number - 1, start - 1, -1) if n in trials and trials[n].record.space != space)
    return next(others, start - 1) + 1


def first_rung(history: History, trial: TrialResult, lengths: StreamLengths) -> list[Request]:
    """The start is the reference for the gain, so it always gets a full run too."""
    wanted = dict.fromkeys([None, lengths.short] if trial.number == history.start else [lengths.short])
    return [Request(trial.number, trial.seed, n) for n in wanted if _lacks(trial, trial.seed, n)]


def full_rung(history: History, size: int, affordable: float) -> list[Request]:
    """The best by their short runs, in a race of `size` trials. Failures are replaced, within the budget."""
    best = _by_short_runs(history, history.trials)[: _promoted_count(size)]
    requests = _missing(history, (Request(number, history.spec.seed) for number in best))
    replacing = any(trial.state == "failed" and trial.short_run for trial in history.trials.values())
    return requests[: max(int(affordable), 0)] if replacing else requests


def seed_rung(history: History, size: int, affordable: float) -> list[Request]:
    """Further seeds for the leaders: as many as so many full runs pay for, and the same for all."""
    numbers = leaders(history, size)
    if size >= _TRIALS_FOR_THREE_SEEDS and history.start in history.complete.keys() - numbers:
        numbers.append(history.start)
    # In an extended race, two leaders get as many seeds as the earlier ones had, whatever that costs. They
    # could not win otherwise.
    earlier = min(map(history.seeds, history.standings.leaders), default=1) - 1
    count = max(_further_seeds(size), earlier)
    while len(numbers) > 1 and count:
        seeds = [(history.spec.seed + n * _SEED_STEP) % 2**32 for n in range(1, count + 1)]
        requests = _missing(history, (Request(number, seed) for seed in seeds for number in numbers))
        if len(requests) <= affordable or (len(numbers), count) == (2, earlier):
            return requests
        if count > max(earlier, 1):
            count -= 1
        else:
            numbers.pop()
    return []


def leaders(history: History, size: int) -> list[int]:
    """They are chosen on the spec's seed alone, so that their further seeds do not change who they are."""
    return _by_full_runs(history, history.complete)[: _leader_count(size)]


def ranking_before(start: int, history: History) -> list[int]:
    """What a sampler may know of the brackets before a trial, from best to worst.

    A short run flatters high learning rates, so the promoted trials count by their full runs. Full runs that
    are there only because the sweep once ended sooner are left out: an unbroken one would lack them.
    """
    earlier = {number: trial for number, trial in history.trials.items() if number < start}
    short = _by_short_runs(history, earlier)
    left_behind = set(short[_promoted_count(start) :]) - {history.start}
    full = _by_full_runs(
        history, {n: t for n, t in earlier.items() if n in history.complete and n not in left_behind}
    )
    return list(dict.fromkeys([*full, *short, *(number for number in history.ranking if number in earlier)]))


def _by_short_runs(history: History, trials: Mapping[int, TrialResult]) -> list[int]:
    objective, start = history.spec.objective, history.complete.get(history.start)
    racing = {n: t for n, t in trials.items() if t.state != "failed" and n not in history.outdated}
    values = {number: run.values for number, trial in racing.items() if (run := trial.short_run)}
    if objective.min_accuracy is not None and start and start.main_run and start.short_run:
        lost = start.main_run.values[ACCURACY.name] - start.short_run.values[ACCURACY.name]
        objective = objective.changed(min_accuracy=objective.min_accuracy - lost)
    return promotion_order(values, objective, short=True)


def _by_full_runs(history: History, trials: Mapping[int, TrialResult]) -> list[int]:
    values = {number: trial.main_run.values for number, trial in trials.items() if trial.main_run}
    return promotion_order(values, history.spec.objective, short=False)


def _promoted_count(size: int) -> int:
    return max(2, math.ceil(size / _TRIALS_FOR_A_FULL_RUN))


def _leader_count(size: int) -> int:
    return max(2, round(math.sqrt(size / 3)))


def _further_seeds(size: int) -> int:
    return 2 if size >= _TRIALS_FOR_THREE_SEEDS else 1


def _missing(history: History, requests: Iterable[Request]) -> list[Request]:
    return [request for request in requests if _lacks(history.trials[request.trial], request.seed)]


def _lacks(trial: TrialResult, seed: int, short_length: int | None = None) -> bool:
    """A run that an earlier launch stopped, such as by median pruning, counts as lacking."""
    run = trial.run_on(seed, short_length)
    return run is None or run.state == "pruned"
