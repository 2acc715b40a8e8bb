"""What a run is worth, by the knowledge gradient.

A run is worth as much as its result is expected to improve the model's final choice. So a short run is worth
what it tells of full ones, and a further seed what the noise has left in doubt.
"""

import numpy as np
from numpy.typing import NDArray

from sweep.model.coordinates import Flags, Floats
from sweep.model.surrogate import Surrogate, normal_draws

_RIVALS = 20


class Knowledge:
    """What is believed of some points. An array of runs has a row for full ones, and a row for short ones."""

    def __init__(self, model: Surrogate, points: Floats) -> None:
        self._model, self._count = model, len(points)
        joints = [response.joint(points, [False, True]) for response in model.responses]
        means, self._covariances = (np.array(part) for part in zip(*joints, strict=True))
        self._noises = np.array([response.noises.repeat(len(points)) for response in model.responses])
        # On the warped scale, the expected merit lies half the variance below the median.
        self._expected = (means - np.einsum("oii->oi", self._covariances) / 2)[:, : len(points)]
        self.losses = model.loss(list(self._expected))

    def expect(self, point: int, *, short: bool) -> None:
        """Takes note of a run whose result is yet to come, so that others like it are worth less."""
        shifts = self._shifts(np.array([point + short * self._count]), np.arange(2 * self._count))[:, 0]
        self._covariances -= shifts[:, :, None] * shifts[:, None, :]

    def worth(self, allowed: Flags, choosable: Flags) -> Floats:
        """Of each allowed run, and otherwise -inf. The final choice is its point, or a choosable one."""
        runs = np.flatnonzero(allowed)
        rivals = np.argsort(np.where(choosable, self.losses, np.inf), kind="stable")
        rivals = rivals[: min(_RIVALS, max(1, choosable.sum()))]
        contenders = np.c_[np.tile(rivals, (len(runs), 1)), runs % self._count]
        shifts = self._shifts(runs, contenders).astype(np.float32)
        centres = self._expected[:, contenders].astype(np.float32) + shifts**2 / 2
        draws = normal_draws(len(shifts)).astype(np.float32)[:, None, None, :]
        losses = self._model.loss(list(centres[..., None] + shifts[..., None] * draws), rivals=1)
        worth = np.full(allowed.size, -np.inf)
        worth[runs] = (losses[:, 0] - losses.min(axis=1)).mean(axis=1)
        return worth.reshape(allowed.shape)

    def _shifts(self, runs: NDArray[np.intp], points: NDArray[np.intp]) -> Floats:
        """By response, run and point: how far a result one deviation above its mean moves the belief."""
        variances = self._covariances[:, runs, runs].clip(0) + self._noises[:, runs]
        return np.asarray(self._covariances[:, runs[:, None], points] / np.sqrt(variances)[..., None])
