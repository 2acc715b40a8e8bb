"""The kernels of the Gaussian process, and how several likely ones are found.

A kernel is a product with a factor for each column, 1 - relevance * (1 - likeness). Multiplied out, that is a
sum of main effects and ever weaker interactions, which is all that a few dozen runs can show. After the
entries come two more columns. One is the configuration itself, for whatever no smooth effect explains. The
other is the stream's length, whose relevance says how little a short run tells of a full one.

The one likeliest kernel takes small effects for noise. So each member is fitted under a prior whose centre is
itself drawn from the prior, which makes the members nearly a sample of the posterior.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit, logit

from sweep.model.coordinates import Flags, Floats

UNLIKE = 100.0
"""The squared distance between different choices."""
LEVELS = 2.0
"""The variance of the mean of all runs, and of that of each length."""
_STEPS = 10
_LEAST_NOISE = 1e-3  # the factors are in single precision, since most of the time goes on them
_LEAST_EXPONENT = -30  # below it lie the denormal numbers, which are slow


class Evidence(NamedTuple):
    """What the kernels are fitted to."""

    distances: Floats
    """Squared, by column and pair of runs."""
    descent: Floats
    """By run and entry, how far the prior mean falls for each unit of relevance."""
    short: Flags
    values: Floats


class Kernels(NamedTuple):
    """Each array has a row for each member."""

    relevances: Floats
    scales: Floats
    variances: Floats
    noises: Floats
    """The variance of a full run, and of a short one."""

    @classmethod
    def of(cls, numbers: Floats) -> Self:
        """From numbers without bounds, in the order of `_prior`."""
        relevances, scales = np.split(numbers[:, :-3], 2, axis=1)
        noises = _LEAST_NOISE + np.exp(numbers[:, -2:-1] + numbers[:, -1:] * [0, 1])
        return cls(0.999 * expit(relevances), np.exp(scales), np.exp(numbers[:, -3]), noises)

    @property
    def of_entries(self) -> Floats:
        """Their relevances."""
        return self.relevances[:, :-2]

    def alike(self, distances: Floats) -> Floats:
        """The product of the factors of all columns but the length."""
        product = np.ones((len(self.variances), *distances.shape[1:]), dtype=np.float32)
        relevances, scales = (each.T[:-1, :, None, None].astype(np.float32) for each in self[:2])
        for squares, relevance, scale in zip(distances, relevances, scales, strict=True):
            factor = np.exp(np.maximum(squares * (-0.5 / scale**2), _LEAST_EXPONENT))
            factor *= relevance
            factor += 1 - relevance
            product *= factor
        return product

    def covariance(self, alike: Floats, first_short: Flags, second_short: Flags) -> Floats:
        by_length = 1 - self.relevances[:, -1, None, None] * (first_short[:, None] != second_short)
        return np.asarray(
            self.variances[:, None, None] * by_length * alike + _levels(first_short, second_short)
        )

    def noise(self, short: Flags) -> Floats:
        return np.asarray(self.noises[:, short.astype(int), None] * np.eye(len(short)))


def fitted_kernels(evidence: Evidence, members: int, random: np.random.Generator) -> Kernels:
    """By resilient backpropagation, which needs no line search, so that all members step together."""
    means, deviations = _prior(len(evidence.distances) - 2)
    draws = random.normal(size=(members // 2, len(means)))
    numbers = centres = means + deviations * np.r_[draws, -draws]
    steps, signs = np.full(numbers.shape, 0.3) * deviations, np.zeros(numbers.shape)
    evidence = evidence._replace(distances=evidence.distances.astype(np.float32))
    for _ in range(_STEPS):
        slopes = gradient(Kernels.of(numbers), evidence) + (numbers - centres) / deviations**2
        steps *= np.where(signs * slopes < 0, 0.5, 1.2)
        signs = np.sign(slopes)
        numbers = numbers - signs * steps
    return Kernels.of(numbers)


def gradient(kernels: Kernels, evidence: Evidence) -> Floats:
    """Of the negative log likelihood, with respect to each number that `Kernels.of` takes."""
    distances, descent, short, values = evidence
    relevances, scales = (each.astype(np.float32)[..., None, None] for each in kernels[:2])
    scaled = distances / scales**2
    alike = relevances * np.exp(np.maximum(-0.5 * scaled, _LEAST_EXPONENT))
    factors = alike + (1 - relevances)
    varying = kernels.variances[:, None, None] * factors.prod(axis=1)
    inverses = np.linalg.inv(varying + _levels(short, short) + kernels.noise(short))
    weights = np.einsum("mij,mj->mi", inverses, values + kernels.of_entries @ descent.T)
    residuals = 0.5 * (inverses - weights[:, :, None] * weights[:, None, :])
    shares = (residuals * varying).astype(np.float32)[:, None] / factors
    of_the_mean = np.pad(weights @ descent, [(0, 0), (0, 2)]) * kernels.relevances
    of_noise = np.einsum("mii->mi", residuals) * kernels.noises[:, short.astype(int)]
    return np.column_stack(
        [
            (np.einsum("mcij,mcij->mc", shares, alike - relevances) + of_the_mean) * (1 - kernels.relevances),
            np.einsum("mcij,mcij->mc", shares, alike * scaled),
            (residuals * varying).sum(axis=(1, 2)),
            of_noise.sum(axis=1),
            of_noise[:, short].sum(axis=1),
        ]
    )


def _prior(entries: int) -> tuple[Floats, Floats]:
    """The mean and the deviation of each number. Of many entries, most are expected to matter little."""
    of_an_entry = (logit(min(0.6, 2.5 / entries)), 1.3)
    relevances = [*[of_an_entry] * entries, (logit(0.02), 1.0), (logit(0.25), 1.0)]
    scales = [(np.log(0.4), 0.4)] * len(relevances)
    variance, noise, more_in_short_runs = (np.log(0.6), 0.7), (-3.0, 1.2), (0.4, 0.5)
    means, deviations = np.array([*relevances, *scales, variance, noise, more_in_short_runs]).T
    return means, deviations


def _levels(first_short: Flags, second_short: Flags) -> Floats:
    return np.asarray(LEVELS * (1.0 + (first_short[:, None] == second_short)))
