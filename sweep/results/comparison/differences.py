"""One row minus another, with an interval that covers the noise of the seeds and of the test images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev, variance

from sweep.results.comparison.estimates import Estimate, around, estimate, is_always_zero, student
from sweep.results.comparison.image_noise import margin_on_test
from sweep.results.comparison.rows import Row
from sweep.results.quantities import FORGETTING, Quantity


@dataclass(frozen=True)
class Difference:
    """The first row's mean minus the second's."""

    quantity: Quantity
    first: Row
    second: Row
    estimate: Estimate
    is_paired: bool
    """Whether the rows share two seeds or more. The difference is then over those seeds alone."""

    @property
    def better(self) -> Row | None:
        """The row that is better beyond noise. None if the interval holds zero."""
        low, high = map(self.quantity.rounded, (self.estimate.low, self.estimate.high))
        if low <= 0 <= high:
            return None
        return self.first if (low > 0) == self.quantity.higher_is_better else self.second

    @property
    def is_always_zero(self) -> bool:
        return is_always_zero(self.quantity, self.estimate)

    @property
    def neither_forgets(self) -> bool:
        values = (v for row in (self.first, self.second) for v in row.values(self.quantity).values())
        return self.quantity == FORGETTING and not any(map(FORGETTING.rounded, values))


def difference(quantity: Quantity, first: Row, second: Row, comparisons: int = 1) -> Difference:
    """Both rows must have the quantity. `comparisons` counts the differences that are looked at together."""
    ours, theirs = first.values(quantity), second.values(quantity)
    paired = [ours[seeds] - theirs[seeds] for seeds in ours if seeds in theirs]
    is_paired, sides = len(paired) > 1, ([*ours.values()], [*theirs.values()])
    images = margin_on_test(quantity, first.contender, second.contender, comparisons)
    if first.is_one_measurement_of(quantity) or second.is_one_measurement_of(quantity):
        found = _with_one_measurement(quantity, *sides, comparisons)
    elif is_paired:
        found = estimate(quantity.of_differences, paired, comparisons, images)
    else:
        found = _welch(quantity, *sides, comparisons, images)
    return Difference(quantity, first, second, found, is_paired)


def _with_one_measurement(
    quantity: Quantity, ours: Sequence[float], theirs: Sequence[float], comparisons: int
) -> Estimate:
    """One measurement says nothing of its own noise, so a lead that it has gets an unbounded interval.

    It loses to a row that varies between seeds if it lies outside that row's prediction interval, where one
    more run of that row would fall.
    """
    gap = fmean(ours) - fmean(theirs)
    better = ours if (gap > 0) == quantity.higher_is_better else theirs
    margin = math.inf
    if quantity.rounded(std := stdev(better)):
        margin = student(len(better) - 1, comparisons) * std * math.sqrt(1 + 1 / len(better))
    return around(quantity.of_differences, gap, max(stdev(ours), stdev(theirs)), margin)


def _welch(
    quantity: Quantity, ours: Sequence[float], theirs: Sequence[float], comparisons: int, image_margin: float
) -> Estimate:
    """Welch's interval, for runs that cannot be paired."""
    of_means = [(variance(values) / len(values), len(values) - 1) for values in (ours, theirs)]
    total = sum(own for own, _ in of_means)
    freedom = total**2 / sum(own**2 / own_freedom for own, own_freedom in of_means) if total else 1
    margin = math.hypot(student(freedom, comparisons) * math.sqrt(total), image_margin)
    std = math.sqrt(variance(ours) + variance(theirs))
    return around(quantity.of_differences, fmean(ours) - fmean(theirs), std, margin)
