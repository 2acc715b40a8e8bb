"""Means over fresh seeds, and their intervals."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev

from instaparam_core.metrics import HEADLINE, Scores
from sweep.messages import percent
from sweep.results.outcomes import ConfirmedTrial, Estimate, Estimates
from sweep.store.records import ConfirmationRecord


def estimate(values: Sequence[float]) -> Estimate:
    from scipy.special import stdtrit  # here, so that `status` starts without SciPy

    mean, std = fmean(values), stdev(values)
    margin = float(stdtrit(len(values) - 1, 0.975)) * std / math.sqrt(len(values))
    return Estimate(mean=mean, std=std, low=mean - margin, high=mean + margin)


def interval(found: Estimate, *, sign: bool = False) -> str:
    """The mean and its interval, in percent or points."""
    mean, low, high = (percent(end, sign=sign) for end in (found.mean, found.low, found.high))
    return f"{mean} [{low}, {high}]"


def confirmed_trials(record: ConfirmationRecord) -> list[ConfirmedTrial]:
    tests = {contender.trial: [run.test for run in contender.runs] for contender in record.contenders}
    return [
        ConfirmedTrial(
            number=contender.trial,
            validation=_estimates([run.validation for run in contender.runs]),
            test=_estimates(tests[contender.trial]),
            test_minus_trial_0=_estimates(tests[contender.trial], tests[0]) if contender.trial else None,
            error=next((f"seed {run.seed}: {run.error}" for run in contender.runs if run.error), None),
            cpu_seconds=fmean(run.cpu_seconds for run in contender.runs),
        )
        for contender in record.contenders
    ]


def _estimates(runs: Sequence[Scores | None], minus: Sequence[Scores | None] = ()) -> Estimates | None:
    """None unless every seed has scores: a mean of the runs that survived would flatter."""
    if not all([*runs, *minus]):
        return None
    values = {
        m.name: [m.of(run) - (m.of(minus[seed]) if minus else 0) for seed, run in enumerate(runs)]
        for m in HEADLINE
    }
    return Estimates(**{name: estimate(by_seed) for name, by_seed in values.items()})
