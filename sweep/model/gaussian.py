"""A Gaussian process over the unit cube and the stream's length, averaged over several likely kernels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sweep.model.coordinates import Flags, Floats
from sweep.model.kernels import LEVELS, UNLIKE, Evidence, fitted_kernels

_MOST_FITTED = 100  # the first so many runs decide the kernels, and all of them the predictions
_HILL = 6.0
"""How far the prior mean falls over a whole range of an entry that is wholly relevant."""


class Runs(NamedTuple):
    points: Floats
    short: Flags
    values: Floats
    """With a mean of about 0, and a variance of about 1."""


class GaussianProcess:
    """With a `peak`, the prior mean is a hill around it, which keeps a search from the far corners."""

    def __init__(
        self, runs: Runs, is_ordered: Flags, peak: Floats | None, members: int, random: np.random.Generator
    ) -> None:
        self._runs, self._is_ordered, self._peak = runs, is_ordered, peak
        self._usual_descent = self._descent(runs.points).mean(axis=0)
        points, short, values = Runs._make(each[:_MOST_FITTED] for each in runs)
        distances = np.r_[self._distances(points, points), [UNLIKE * (short[:, None] != short)]]
        evidence = Evidence(distances, self._descent(points) - self._usual_descent, short, values)
        kernels = self._kernels = fitted_kernels(evidence, members, random)
        prior = kernels.covariance(self._alike(runs.points, runs.points), runs.short, runs.short)
        self._inverses = np.linalg.inv(prior + kernels.noise(runs.short))
        self._weights = np.einsum("mij,mj->mi", self._inverses, runs.values - self._hill(runs.points))

    @property
    def noises(self) -> Floats:
        """The variance of a full run, and of a short one."""
        return np.asarray(self._kernels.noises.mean(axis=0))

    def marginal(self, points: Floats) -> tuple[Floats, Floats]:
        """The mean and the variance of a full run at each point, without the noise."""
        means, cross = self._means(points, [False])
        explained = np.einsum("mij,mij->mi", cross @ self._inverses, cross)
        variances = (self._kernels.variances[:, None] + 2 * LEVELS - explained).clip(0)
        return means.mean(axis=0), variances.mean(axis=0) + means.var(axis=0)

    def joint(self, points: Floats, lengths: Sequence[bool]) -> tuple[Floats, Floats]:
        """The means and their covariance, without the noise: all points at each length. True is short."""
        (means, cross), short = self._means(points, lengths), np.repeat(lengths, len(points))
        prior = self._kernels.covariance(
            np.tile(self._alike(points, points), (len(lengths),) * 2), short, short
        )
        within = prior - cross @ self._inverses @ cross.transpose(0, 2, 1)
        return means.mean(axis=0), within.mean(axis=0) + np.cov(means.T, bias=True)

    def likeness(self, points: Floats, others: Floats) -> Floats:
        """By the entries that matter, from 0 to 1, with a row for each point."""
        return np.asarray(self._alike(points, others).mean(axis=0))

    def _means(self, points: Floats, lengths: Sequence[bool]) -> tuple[Floats, Floats]:
        """By member, the means and the covariance with the runs."""
        alike = np.tile(self._alike(points, self._runs.points), (len(lengths), 1))
        cross = self._kernels.covariance(alike, np.repeat(lengths, len(points)), self._runs.short)
        return np.tile(self._hill(points), len(lengths)) + np.einsum(
            "mij,mj->mi", cross, self._weights
        ), cross

    def _hill(self, points: Floats) -> Floats:
        return np.asarray(-self._kernels.of_entries @ (self._descent(points) - self._usual_descent).T)

    def _descent(self, points: Floats) -> Floats:
        if self._peak is None:
            return np.zeros(points.shape)
        squares: Floats = np.nan_to_num((points - self._peak) ** 2, nan=0.1).clip(max=1)
        return _HILL * squares * self._is_ordered

    def _alike(self, first: Floats, second: Floats) -> Floats:
        return self._kernels.alike(self._distances(first, second))

    def _distances(self, first: Floats, second: Floats) -> Floats:
        """Squared, by entry and then by configuration. An entry that one side lacks is unlike any."""
        a, b = (np.nan_to_num(each.T, nan=UNLIKE).astype(np.float32) for each in (first, second))
        squares = (a[:, :, None] - b[:, None, :]) ** 2
        squares[~self._is_ordered] = UNLIKE * np.sign(squares[~self._is_ordered])
        return np.concatenate([squares, [UNLIKE * np.sign(squares.max(axis=0))]]).clip(max=UNLIKE)
