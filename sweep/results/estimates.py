"""Means over fresh seeds, and their intervals."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, stdev

from sweep.results.objective import student
from sweep.results.outcomes import ConfirmedTrial, Estimate, Estimates
from sweep.results.quantities import HEADLINE, Quantity, with_goal
from sweep.store.records import ConfirmationRecord, Contender

_Runs = Sequence[Mapping[str, float] | None]


def estimate(values: Sequence[float]) -> Estimate:
    mean, std = fmean(values), stdev(values)
    margin = student(len(values) - 1) * std / math.sqrt(len(values))
    return Estimate(mean=mean, std=std, low=mean - margin, high=mean + margin)


def interval(quantity: Quantity, found: Estimate, *, sign: bool = False) -> str:
    """The mean and its interval, without the unit."""
    mean, low, high = (quantity.show(end, sign=sign) for end in (found.mean, found.low, found.high))
    return f"{mean} [{low}, {high}]"


def confirmed_trials(record: ConfirmationRecord) -> list[ConfirmedTrial]:
    quantities = with_goal(HEADLINE, record.settings.objective)
    tests = {contender.trial: values_by_seed(contender, "test") for contender in record.contenders}
    return [
        ConfirmedTrial(
            number=c.trial,
            validation=_estimates(quantities, values_by_seed(c, "validation")),
            test=_estimates(quantities, tests[c.trial]),
            test_minus_trial_0=_estimates(quantities, tests[c.trial], tests[0]) if c.trial else None,
            error=next((f"seed {run.seed}: {run.error}" for run in c.runs if run.error), None),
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
    defined = [q for q in quantities if all(q.of(run) is not None for run in (*runs, *minus))]
    values = {
        q.name: [q.of(run) - (q.of(minus[seed]) if minus else 0) for seed, run in enumerate(runs)]
        for q in defined
    }
    return Estimates(**{name: estimate(by_seed) for name, by_seed in values.items()})
