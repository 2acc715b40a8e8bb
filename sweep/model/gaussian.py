"""A Gaussian process over the unit cube and a run's length, averaged over several likely kernels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sweep.model.cholesky import Cholesky
from sweep.model.coordinates import Flags, Floats
from sweep.model.kernels import FAR_APART, OFFSET_VARIANCE, FittingData, fitted_kernels

_MOST_RUNS_FITTED = 100
"""The kernels are fitted to the first so many runs, which saves time. Predictions use all runs."""
_MEAN_DROP = 6.0
"""How far the prior mean falls from its peak, over the whole range of a parameter with a relevance of 1."""


class Runs(NamedTuple):
    """The training data, with a row for each run."""

    points: Floats
    short: Flags
    values: Floats
    """Standardised, to a mean of about 0 and a variance of about 1."""


class GaussianProcess:
    """Its predictions are those of an equal mixture of `kernel_count` processes.

    The prior mean is flat or, with a `peak`, falls with the squared distance from that point. That keeps a
    search out of the far corners of the space, where the uncertainty alone would draw it.
    """

    def __init__(
        self,
        runs: Runs,
        is_ordered: Flags,
        peak: Floats | None,
        kernel_count: int,
        random: np.random.Generator,
    ) -> None:
        self._runs, self._is_ordered, self._peak = runs, is_ordered, peak
        self._average_drops = self._mean_drops(runs.points).mean(axis=0)

        points, short, values = Runs._make(each[:_MOST_RUNS_FITTED] for each in runs)
        distances = np.r_[self._distances(points, points), [FAR_APART * (short[:, None] != short)]]
        data = FittingData(distances, self._mean_drops(points) - self._average_drops, short, values)
        self._kernels = kernels = fitted_kernels(data, kernel_count, random)

        prior = kernels.covariance(self._correlation(runs.points, runs.points), runs.short, runs.short)
        self._cholesky = Cholesky(prior + kernels.noise(runs.short))
        self._weights = self._cholesky.solve(runs.values - self._prior_mean(runs.points))

    @property
    def noises(self) -> Floats:
        """The variance of a full run's noise, and of a short one's."""
        return np.asarray(self._kernels.noises.mean(axis=0))

    def marginal(self, points: Floats) -> tuple[Floats, Floats]:
        """The mean and the variance of a full run at each point, without the noise."""
        means, whitened = self._conditioned(points, [False])
        prior = self._kernels.variances[:, None] + 2 * OFFSET_VARIANCE
        variances = (prior - np.einsum("kij,kij->ki", whitened, whitened)).clip(0)
        return means.mean(axis=0), variances.mean(axis=0) + means.var(axis=0)

    def joint(self, points: Floats, lengths: Sequence[bool]) -> tuple[Floats, Floats]:
        """The means and their covariance, without the noise, of all points at each length. True is short."""
        means, whitened = self._conditioned(points, lengths)
        short = np.repeat(lengths, len(points))
        correlation = np.tile(self._correlation(points, points), (len(lengths),) * 2)
        prior = self._kernels.covariance(correlation, short, short)
        covariances = prior - whitened @ whitened.transpose(0, 2, 1)
        return means.mean(axis=0), covariances.mean(axis=0) + np.cov(means.T, bias=True)

    def similarity(self, points: Floats, others: Floats) -> Floats:
        """From 0 to 1, by the parameters that the fit has found to matter: `(points, others)`."""
        return np.asarray(self._correlation(points, others).mean(axis=0))

    def _conditioned(self, points: Floats, lengths: Sequence[bool]) -> tuple[Floats, Floats]:
        """For each kernel, the posterior means, and the points' whitened covariance with the runs."""
        correlation = np.tile(self._correlation(points, self._runs.points), (len(lengths), 1))
        cross = self._kernels.covariance(correlation, np.repeat(lengths, len(points)), self._runs.short)
        prior_means = np.tile(self._prior_mean(points), len(lengths))
        return prior_means + np.einsum("kij,kj->ki", cross, self._weights), self._cholesky.whiten(cross)

    def _prior_mean(self, points: Floats) -> Floats:
        """For each kernel. It is 0 on average over the runs, as their values are."""
        drops = self._mean_drops(points) - self._average_drops
        return np.asarray(-self._kernels.parameter_relevances @ drops.T)

    def _mean_drops(self, points: Floats) -> Floats:
        """How far each parameter takes the prior mean below its peak, if its relevance is 1."""
        if self._peak is None:
            return np.zeros(points.shape)
        squares: Floats = np.nan_to_num((points - self._peak) ** 2, nan=0.1).clip(max=1)
        return _MEAN_DROP * squares * self._is_ordered

    def _correlation(self, first: Floats, second: Floats) -> Floats:
        return self._kernels.correlation(self._distances(first, second))

    def _distances(self, first: Floats, second: Floats) -> Floats:
        """Squared, in each parameter and then in the configuration's identity: `(inputs, first, second)`.

        Different choices are far apart, and so is a parameter that is active on only one side.
        """
        a, b = (np.nan_to_num(each.T, nan=FAR_APART).astype(np.float32) for each in (first, second))
        squares = (a[:, :, None] - b[:, None, :]) ** 2
        squares[~self._is_ordered] = FAR_APART * np.sign(squares[~self._is_ordered])
        return np.concatenate([squares, [FAR_APART * np.sign(squares.max(axis=0))]]).clip(max=FAR_APART)
