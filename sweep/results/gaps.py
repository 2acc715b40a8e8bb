"""Tells the winners of several sweeps apart, on test data."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, variance

from sweep.results.estimates import around, estimate, gain, values_by_seed
from sweep.results.objective import student
from sweep.results.outcomes import Estimate
from sweep.results.quantities import Quantity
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
    found = []
    for other in others:
        ours, theirs = values[leader], values[other]
        paired = [ours[seed] - theirs[seed] for seed in ours if seed in theirs]
        if len(paired) > 1:
            difference = estimate(quantity.of_differences, paired, len(others))
        else:
            paired, difference = [], _welch(quantity, [*ours.values()], [*theirs.values()], len(others))
        found.append(Gap(quantity, leader, other, difference, len(paired)))
    return found


def unbeaten(quantity: Quantity, winners: Mapping[str, Contender]) -> set[str]:
    """The best, and all that cannot be told from it. Empty unless there are two to compare."""
    found = gaps(quantity, winners)
    return {gap.leader for gap in found} | {gap.other for gap in found if not gap.is_real}


def _by_seed(quantity: Quantity, winner: Contender) -> _BySeed | None:
    values = [quantity.of(run) for run in values_by_seed(winner, "test")]
    seeds = [(run.seed, run.class_order_seed) for run in winner.runs]
    return None if None in values else dict(zip(seeds, values, strict=True))


def _welch(quantity: Quantity, ours: Sequence[float], theirs: Sequence[float], comparisons: int) -> Estimate:
    squares = [(variance(values) / len(values), len(values) - 1) for values in (ours, theirs)]
    square = sum(own for own, _ in squares)
    freedom = square**2 / sum(own**2 / count for own, count in squares) if square else 1
    std, margin = (
        math.sqrt(variance(ours) + variance(theirs)),
        student(freedom, comparisons) * math.sqrt(square),
    )
    return around(quantity.of_differences, fmean(ours) - fmean(theirs), std, margin)
