"""Means over seeds, their intervals, and what may be concluded from them."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev

from scipy.special import stdtrit

from instaparam_core.metrics import Scores
from sweep.display.figures import percent
from sweep.objective import Figures
from sweep.outcomes import Confirmation, ConfirmedTrial, Estimate, Estimates
from sweep.store.records import ConfirmationRecord


def estimate(values: Sequence[float]) -> Estimate:
    mean, std = fmean(values), stdev(values)
    margin = float(stdtrit(len(values) - 1, 0.975)) * std / math.sqrt(len(values))
    return Estimate(mean=mean, std=std, low=mean - margin, high=mean + margin)


def interval(figure: Estimate, *, sign: bool = False) -> str:
    """The mean and its interval, in percent or points."""
    mean, low, high = (percent(end, sign=sign) for end in (figure.mean, figure.low, figure.high))
    return f"{mean} [{low}, {high}]"


def direction(difference: Estimate) -> int:
    """1 or -1, or 0 if the interval holds zero. Equal means of counts can differ in their last bits."""
    return (round(difference.low, 12) > 0) - (round(difference.high, 12) < 0)


def summarise(record: ConfirmationRecord) -> Confirmation:
    tests = {c.trial: _figures([run.test for run in c.runs]) for c in record.contenders}
    trials = []
    for contender in record.contenders:
        own, baseline = tests[contender.trial], tests[0]
        differences = None
        if own and baseline and contender.trial != 0:
            pairs = zip(own, baseline, strict=True)
            differences = [Figures(a.accuracy - b.accuracy, a.forgetting - b.forgetting) for a, b in pairs]
        trials.append(
            ConfirmedTrial(
                number=contender.trial,
                validation=_estimates(_figures([run.validation for run in contender.runs])),
                test=_estimates(own),
                test_minus_trial_0=_estimates(differences),
                error=next((f"seed {run.seed}: {run.error}" for run in contender.runs if run.error), None),
                cpu_seconds=fmean(run.cpu_seconds for run in contender.runs),
            )
        )
    seeds = [run.seed for run in record.contenders[0].runs]
    verdict = _verdict(record, trials[0], len(seeds))
    return Confirmation(winner=record.winner, seeds=seeds, trials=trials, verdict=verdict)


def _figures(runs: Sequence[Scores | None]) -> list[Figures] | None:
    """None unless every seed has scores: a mean of the runs that survived would flatter."""
    figures = [Figures.of(scores) for scores in runs if scores is not None]
    return figures if len(figures) == len(runs) else None


def _estimates(figures: list[Figures] | None) -> Estimates | None:
    if figures is None:
        return None
    accuracy, forgetting = zip(*figures, strict=True)
    return Estimates(average_accuracy=estimate(accuracy), average_forgetting=estimate(forgetting))


def _verdict(record: ConfirmationRecord, leader: ConfirmedTrial, seeds: int) -> str:
    if record.winner is None:
        return "No trial both completed on every seed and passed the accuracy guard."
    verdict = f"Trial {record.winner} wins on validation, over {seeds} fresh seeds."
    if record.sweep_best not in (record.winner, None):
        verdict += f" The sweep's best, trial {record.sweep_best}, did not keep its lead."
    if record.winner == 0:
        return f"{verdict} The search found nothing better than its starting point."
    if leader.test is None:
        return f"{verdict} Its test figures are not in yet: run `confirm` again."
    if leader.test_minus_trial_0 is None:
        return f"{verdict} Trial 0 failed, so there is nothing to compare it with."
    differences = leader.test_minus_trial_0
    accuracy = _difference("accuracy", differences.average_accuracy, higher_is_better=True)
    forgetting = _difference("forgetting", differences.average_forgetting, higher_is_better=False)
    return f"{verdict} Against trial 0 on test data, {accuracy}, and {forgetting}."


def _difference(name: str, difference: Estimate, *, higher_is_better: bool) -> str:
    points = f"({interval(difference, sign=True)} points)"
    if not direction(difference):
        return f"the difference in {name} cannot be told from noise {points}"
    return f"its {name} is {'better' if (difference.mean > 0) == higher_is_better else 'worse'} {points}"
