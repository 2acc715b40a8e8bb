"""The kernels of the Gaussian process, and how several likely ones are fitted.

A kernel is a product with one factor for each input, 1 - relevance * (1 - RBF(distance)). Multiplied out,
that is a sum of main effects and ever weaker interactions, which is all that a few dozen runs can show.

The inputs are the searched parameters, and then two more. One is the configuration's identity, which takes up
whatever no smooth effect explains. The other is whether a run is short: its relevance says how little a
short run tells of a full one.

The single likeliest kernel takes small effects for noise, so predictions are averaged over several. Each is
fitted under a prior whose centre is itself drawn from the prior (randomised maximum a posteriori), which
makes them nearly a sample of the posterior.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit, logit

from sweep.model.cholesky import Cholesky
from sweep.model.coordinates import Flags, Floats

FAR_APART = 100.0
"""The squared distance between different choices, at which their RBF is as good as 0."""
OFFSET_VARIANCE = 2.0
"""The prior variance of an offset that all runs share, and of one that the runs of each length share."""
_FITTING_STEPS = 10
_LEAST_NOISE = 1e-3  # the factors are computed in single precision, and this outweighs their rounding
_LEAST_EXPONENT = -30  # keeps products of factors from becoming denormal numbers, which are slow


class FittingData(NamedTuple):
    """The runs, as the kernels are fitted to them."""

    distances: Floats
    """Squared: `(inputs, runs, runs)`."""
    mean_drops: Floats
    """How far the prior mean falls for each unit of a parameter's relevance: `(runs, parameters)`."""
    short: Flags
    values: Floats


class Kernels(NamedTuple):
    """The hyperparameters of several kernels. Each array has a row for each kernel."""

    relevances: Floats
    """For each input, from 0 to 1."""
    scales: Floats
    """For each input, the length scale of its RBF."""
    variances: Floats
    noises: Floats
    """The variance of a full run's noise, and of a short one's."""

    @classmethod
    def of(cls, unbounded: Floats) -> Self:
        """From the logits and logarithms that are fitted, in the order of `_prior`."""
        relevances, scales = np.split(unbounded[:, :-3], 2, axis=1)
        noises = _LEAST_NOISE + np.exp(unbounded[:, -2:-1] + unbounded[:, -1:] * [0, 1])
        return cls(0.999 * expit(relevances), np.exp(scales), np.exp(unbounded[:, -3]), noises)

    @property
    def parameter_relevances(self) -> Floats:
        return self.relevances[:, :-2]

    def correlation(self, distances: Floats) -> Floats:
        """Between runs of one length: the product of the factors of all inputs but the last."""
        product = np.ones((len(self.variances), *distances.shape[1:]), dtype=np.float32)
        relevances, scales = (each.T[:-1, :, None, None].astype(np.float32) for each in self[:2])
        factor = np.empty_like(product)  # most of a round's time goes on this loop, so it works in place
        for squares, relevance, scale in zip(distances, relevances, scales, strict=True):
            np.multiply(squares, -0.5 / scale**2, out=factor)
            np.exp(np.maximum(factor, _LEAST_EXPONENT, out=factor), out=factor)
            factor *= relevance
            factor += 1 - relevance
            product *= factor
        return product

    def covariance(self, correlation: Floats, first_short: Flags, second_short: Flags) -> Floats:
        """Between two sets of runs, without the noise: `(kernels, first, second)`."""
        by_length = 1 - self.relevances[:, -1, None, None] * (first_short[:, None] != second_short)
        offsets = _offset_covariance(first_short, second_short)
        return np.asarray(self.variances[:, None, None] * by_length * correlation + offsets)

    def noise(self, short: Flags) -> Floats:
        """As diagonal matrices."""
        return np.asarray(self.noises[:, short.astype(int), None] * np.eye(len(short)))


def fitted_kernels(data: FittingData, count: int, random: np.random.Generator) -> Kernels:
    """By Rprop, which needs no line search, so that all kernels take their steps together."""
    means, deviations = _prior(len(data.distances) - 2)
    draws = random.normal(size=(count // 2, len(means)))
    unbounded = centres = means + deviations * np.r_[draws, -draws]
    steps, signs = np.full(unbounded.shape, 0.3) * deviations, np.zeros(unbounded.shape)
    data = data._replace(distances=data.distances.astype(np.float32))
    for _ in range(_FITTING_STEPS):
        slopes = gradient(Kernels.of(unbounded), data) + (unbounded - centres) / deviations**2
        steps *= np.where(signs * slopes < 0, 0.5, 1.2)
        signs = np.sign(slopes)
        unbounded = unbounded - signs * steps
    return Kernels.of(unbounded)


def gradient(kernels: Kernels, data: FittingData) -> Floats:
    """Of the negative log likelihood, with respect to each number that `Kernels.of` takes.

    In the subscripts, k is the kernel, c the input, and i and j are runs.
    """
    distances, mean_drops, short, values = data
    relevances, scales = (each.astype(np.float32)[..., None, None] for each in kernels[:2])
    scaled = distances / scales**2
    weighted_rbfs = relevances * np.exp(np.maximum(-0.5 * scaled, _LEAST_EXPONENT))
    factors = weighted_rbfs + (1 - relevances)
    signal = kernels.variances[:, None, None] * factors.prod(axis=1)
    cholesky = Cholesky(signal + _offset_covariance(short, short) + kernels.noise(short))
    weights = cholesky.solve(values + kernels.parameter_relevances @ mean_drops.T)

    # The chain rule starts from the gradient with respect to each entry of the covariance matrix.
    by_covariance = 0.5 * (cholesky.log_determinant_gradient() - weights[:, :, None] * weights[:, None, :])
    by_log_signal = by_covariance * signal
    by_factor = by_log_signal.astype(np.float32)[:, None] / factors
    through_the_mean = np.pad(weights @ mean_drops, [(0, 0), (0, 2)]) * kernels.relevances
    by_log_relevance = np.einsum("kcij,kcij->kc", by_factor, weighted_rbfs - relevances) + through_the_mean
    by_log_noise = np.einsum("kii->ki", by_covariance) * kernels.noises[:, short.astype(int)]
    return np.column_stack(
        [
            by_log_relevance * (1 - kernels.relevances),
            np.einsum("kcij,kcij->kc", by_factor, weighted_rbfs * scaled),
            by_log_signal.sum(axis=(1, 2)),
            by_log_noise.sum(axis=1),
            by_log_noise[:, short].sum(axis=1),
        ]
    )


def _prior(parameters: int) -> tuple[Floats, Floats]:
    """The mean and the deviation of each fitted number. Of many parameters, most should matter little."""
    of_a_parameter = (logit(min(0.6, 2.5 / parameters)), 1.3)
    of_the_identity, of_the_length = (logit(0.02), 1.0), (logit(0.25), 1.0)
    relevances = [*[of_a_parameter] * parameters, of_the_identity, of_the_length]
    scales = [(np.log(0.4), 0.4)] * len(relevances)
    variance, noise, more_noise_in_short_runs = (np.log(0.6), 0.7), (-3.0, 1.2), (0.4, 0.5)
    means, deviations = np.array([*relevances, *scales, variance, noise, more_noise_in_short_runs]).T
    return means, deviations


def _offset_covariance(first_short: Flags, second_short: Flags) -> Floats:
    return np.asarray(OFFSET_VARIANCE * (1.0 + (first_short[:, None] == second_short)))
