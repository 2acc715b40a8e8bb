"""A mean over seeds, with its 95% interval."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev

from pydantic import BaseModel, ConfigDict

from sweep.results.quantities import Quantity


class Estimate(BaseModel):
    """A mean over seeds, with the seeds' standard deviation and Student's 95% interval of the mean.

    The interval is cut to what is possible. That of a difference also covers the sampling of the test images.
    """

    model_config = ConfigDict(frozen=True)

    mean: float
    std: float
    low: float
    high: float


def estimate(
    quantity: Quantity, values: Sequence[float], comparisons: int = 1, image_margin: float = 0.0
) -> Estimate:
    """From a value for each seed. A margin is half the width of an interval.

    The seeds and the held-out images are drawn independently, so their margins add in quadrature.
    """
    std = stdev(values)
    margin = student(len(values) - 1, comparisons) * std / math.sqrt(len(values))
    return around(quantity, fmean(values), std, math.hypot(margin, image_margin))


def around(quantity: Quantity, mean: float, std: float, margin: float) -> Estimate:
    """The mean ± the margin, cut to the values that the quantity can have."""
    least, most = quantity.bounds
    return Estimate(mean=mean, std=std, low=max(mean - margin, least), high=min(mean + margin, most))


def student(degrees_of_freedom: float, comparisons: int = 1) -> float:
    """How many standard errors a 95% interval reaches to each side.

    Several `comparisons` get Bonferroni's correction, so that all their intervals hold together at 95%.
    """
    from scipy.special import stdtrit  # here, so that a sweep on one seed is read without SciPy

    return float(stdtrit(degrees_of_freedom, 1 - 0.025 / comparisons))


def is_always_zero(quantity: Quantity, found: Estimate) -> bool:
    """Whether it was zero on every seed."""
    return not quantity.rounded(found.mean) and not quantity.rounded(found.std)


def has_no_width(quantity: Quantity, found: Estimate) -> bool:
    """Seeds that agree give no interval. To print one of no width would claim that the mean is exact."""
    return not quantity.rounded(found.high - found.low)
