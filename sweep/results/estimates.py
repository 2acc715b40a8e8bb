"""Means over fresh seeds, and their intervals."""

import math
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean, stdev

from sweep.messages import MISSING
from sweep.results.objective import student
from sweep.results.outcomes import ConfirmedTrial, Estimate, Estimates
from sweep.results.quantities import METRICS, Quantity, with_goal
from sweep.store.records import ConfirmationRecord, Contender

_Runs = Sequence[Mapping[str, float] | None]
_FEWEST_SEEDS = 3
_WIDEST_MARGIN = 0.1


def estimate(quantity: Quantity, values: Sequence[float], comparisons: int = 1) -> Estimate:
    """With several `comparisons`, the interval is widened by Bonferroni's correction."""
    std = stdev(values)
    margin = student(len(values) - 1, comparisons) * std / math.sqrt(len(values))
    return around(quantity, fmean(values), std, margin)


def around(quantity: Quantity, mean: float, std: float, margin: float) -> Estimate:
    """The interval is cut to what the quantity can be."""
    least, most = quantity.bounds
    return Estimate(mean=mean, std=std, low=max(mean - margin, least), high=min(mean + margin, most))


def gain(quantity: Quantity, difference: Estimate) -> int:
    """1 for better, -1 for worse, 0 if the interval holds zero."""
    sign = int(quantity.rounded(difference.low) > 0) - int(quantity.rounded(difference.high) < 0)
    return sign if quantity.higher_is_better else -sign


def is_nil(quantity: Quantity, found: Estimate) -> bool:
    """Whether it was zero on every seed."""
    return not quantity.rounded(found.mean) and not quantity.rounded(found.std)


def interval(quantity: Quantity, found: Estimate, *, sign: bool = False) -> str:
    """The mean and its interval, without the unit."""
    mean, low, high = (quantity.show(end, sign=sign) for end in (found.mean, found.low, found.high))
    return f"{mean} [{low}, {high}]"


def spread(quantity: Quantity, found: Estimate | None) -> str:
    """The mean ± half of its interval or, where that was cut, both ends."""
    if found is None:
        return MISSING
    if not math.isclose(found.high - found.mean, found.mean - found.low, abs_tol=1e-12):
        return interval(quantity, found)
    return f"{quantity.show(found.mean)} ± {quantity.show(found.high - found.mean)}"


def too_few_seeds(seeds: int, estimates: Iterable[tuple[Quantity, Estimate | None]]) -> str | None:
    """Says so when the intervals are too wide to be of use."""
    margins = [max(e.high - e.mean, e.mean - e.low) for q, e in estimates if e and q.is_fraction]
    if not margins or (seeds >= _FEWEST_SEEDS and max(margins) <= _WIDEST_MARGIN):
        return None
    return f"{seeds} seeds are too few to tell any but large gaps from noise here. --seeds adds more."


def confirmed_trials(record: ConfirmationRecord) -> list[ConfirmedTrial]:
    quantities = with_goal(METRICS, record.settings.objective)
    tests = {contender.trial: values_by_seed(contender, "test") for contender in record.contenders}
    return [
        ConfirmedTrial(
            number=c.trial,
            validation=_estimates(quantities, values_by_seed(c, "validation")),
            test=_estimates(quantities, tests[c.trial]),
            test_minus_trial_0=_estimates(quantities, tests[c.trial], tests.get(0, [None]))
            if c.trial
            else None,
            error=c.error,
            cpu_seconds=fmean(run.cpu_seconds for run in c.runs),
        )
        for c in record.contenders
    ]


def values_by_seed(contender: Contender, split: str) -> _Runs:
    """The values that are defined. None for a run without scores on that split."""
    return [
        scores and {name: value for name, value in scores if isinstance(value, float)} | run.other_values
        for run in contender.runs
        for scores in [getattr(run, split)]
    ]


def _estimates(quantities: Sequence[Quantity], runs: _Runs, minus: _Runs = ()) -> Estimates | None:
    """None unless every seed has scores: a mean of the runs that survived would flatter."""
    if not all([*runs, *minus]):
        return None

    def of(q: Quantity) -> Estimate:
        if minus:
            return estimate(q.of_differences, [q.of(a) - q.of(b) for a, b in zip(runs, minus, strict=True)])
        return estimate(q, [*map(q.of, runs)])

    return Estimates(**{q.name: of(q) for q in quantities if None not in map(q.of, (*runs, *minus))})
