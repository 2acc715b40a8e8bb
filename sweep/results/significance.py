"""Tells the winners of several sweeps apart, on test data."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, variance

from sweep.results.estimates import around, estimate, gain, keeps_accuracy, values_by_seed
from sweep.results.image_noise import margin_on_test
from sweep.results.objective import student
from sweep.results.outcomes import Estimate
from sweep.results.quantities import ACCURACY, RETENTION, Quantity
from sweep.store.records import Contender

_BySeed = dict[tuple[int, int | None], float]
"""By a run's seed, and that of its class order."""


@dataclass(frozen=True)
class Gap:
    """The leader's mean minus another's."""

    quantity: Quantity
    leader: str
    other: str
    difference: Estimate
    pairs: int
    """The seeds that it is paired over. 0 if they share too few, and it is Welch's interval."""

    @property
    def is_real(self) -> bool:
        return gain(self.quantity, self.difference) > 0


def gaps(quantity: Quantity, winners: Mapping[str, Contender]) -> list[Gap]:
    """From the best mean to each other one, corrected for the number of those.

    The winner that is truly the best then has a chance of at most 5% of being told from the leader.
    """
    values = {label: own for label, winner in winners.items() if (own := _by_seed(quantity, winner))}
    if len(values) < 2:
        return []
    sign = -1 if quantity.higher_is_better else 1
    leader, *others = sorted(values, key=lambda label: sign * quantity.rounded(fmean(values[label].values())))
    return [gap_between(quantity, winners, leader, other, len(others)) for other in others]


def gap_between(
    quantity: Quantity, winners: Mapping[str, Contender], leader: str, other: str, comparisons: int
) -> Gap:
    """Both must have that quantity on every seed."""
    ours, theirs = (_by_seed(quantity, winners[label]) for label in (leader, other))
    images = margin_on_test(quantity, winners[leader], winners[other], comparisons)
    paired = [ours[seed] - theirs[seed] for seed in ours if seed in theirs]
    if len(paired) > 1:
        difference = estimate(quantity.of_differences, paired, comparisons, images)
    else:
        paired, difference = [], _welch(quantity, [*ours.values()], [*theirs.values()], comparisons, images)
    return Gap(quantity, leader, other, difference, len(paired))


def unbeaten(quantity: Quantity, winners: Mapping[str, Contender]) -> set[str]:
    """The best, and all that cannot be told from it. Empty unless there are two to compare.

    In forgetting, only those count that are also unbeaten in accuracy, and none unless one keeps up in it.
    """
    found = gaps(quantity, winners)
    best = {gap.leader for gap in found} | {gap.other for gap in found if not gap.is_real}
    if quantity.name not in RETENTION or not best:
        return best
    accuracies = gaps(ACCURACY, winners)
    best -= {gap.other for gap in accuracies if gap.is_real}
    leader, others = accuracies[0].leader, len(accuracies)
    behind = (gap_between(ACCURACY, winners, label, leader, others).difference for label in best)
    return best if any(map(keeps_accuracy, behind)) else set()


def _by_seed(quantity: Quantity, winner: Contender) -> _BySeed:
    """Empty unless every run has that quantity."""
    values = [quantity.of(run) for run in values_by_seed(winner, "test")]
    seeds = [(run.seed, run.class_order_seed) for run in winner.runs]
    return {} if None in values else dict(zip(seeds, values, strict=True))


def _welch(
    quantity: Quantity, ours: Sequence[float], theirs: Sequence[float], comparisons: int, image_margin: float
) -> Estimate:
    squares = [(variance(values) / len(values), len(values) - 1) for values in (ours, theirs)]
    square = sum(own for own, _ in squares)
    freedom = square**2 / sum(own**2 / count for own, count in squares) if square else 1
    std, margin = (
        math.sqrt(variance(ours) + variance(theirs)),
        math.hypot(student(freedom, comparisons) * math.sqrt(square), image_margin),
    )
    return around(quantity.of_differences, fmean(ours) - fmean(theirs), std, margin)
