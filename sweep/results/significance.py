"""Tells the winners of several sweeps apart, on test data."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean

from sweep.results.estimates import difference, gain, keeps_accuracy, tested_values
from sweep.results.outcomes import Estimate
from sweep.results.quantities import ACCURACY, RETENTION, Quantity
from sweep.results.repeats import measured_once
from sweep.store.records import Contender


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
    values = {label: own for label, winner in winners.items() if (own := tested_values(quantity, winner))}
    if len(values) < 2:
        return []
    sign = -1 if quantity.higher_is_better else 1
    leader, *others = sorted(values, key=lambda label: sign * quantity.rounded(fmean(values[label].values())))
    return [gap_between(quantity, winners, leader, other, len(others)) for other in others]


def gap_between(
    quantity: Quantity, winners: Mapping[str, Contender], leader: str, other: str, comparisons: int
) -> Gap:
    """Both must have that quantity on every seed."""
    return Gap(quantity, leader, other, *difference(quantity, winners[leader], winners[other], comparisons))


def unbeaten(quantity: Quantity, winners: Mapping[str, Contender]) -> set[str]:
    """The best, and all that cannot be told from it. Empty unless there are two to compare.

    In forgetting, only those count that are also unbeaten in accuracy, and none unless one keeps up in it.
    """
    best = _with_the_best(quantity, winners)
    if quantity.name not in RETENTION or not best:
        return best
    accuracies = gaps(ACCURACY, winners)
    best &= _with_the_best(ACCURACY, winners)
    leader, others = accuracies[0].leader, len(accuracies)
    behind = (gap_between(ACCURACY, winners, label, leader, others).difference for label in best)
    return best if any(map(keeps_accuracy, behind)) else set()


def _with_the_best(quantity: Quantity, winners: Mapping[str, Contender]) -> set[str]:
    """A leader that was measured once beats nobody, so the best of the others decides who is beaten."""
    found = gaps(quantity, winners)
    best = {gap.leader for gap in found} | {gap.other for gap in found}
    if quantity.is_fraction and all(measured_once(winners[label]) for label in best):
        return set()
    while found and quantity.is_fraction and measured_once(winners[found[0].leader]):
        found = gaps(quantity, {gap.other: winners[gap.other] for gap in found})
    return best - {gap.other for gap in found if gap.is_real}
