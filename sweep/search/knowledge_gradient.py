"""The race's acquisition function: the knowledge gradient.

A run is worth as much as its result is expected to improve the model's final choice. So a short run is worth
what it tells of full ones, and a further seed is worth what the noise has left in doubt.
"""

import numpy as np
from numpy.typing import NDArray

from sweep.model.coordinates import Flags, Floats
from sweep.model.surrogate import Surrogate, normal_draws

_RIVALS = 20
"""The final choice is taken to be among so many of the best points, and the one that is run."""


class KnowledgeGradient:
    """Values the possible runs at some points.

    Arrays over runs have the shape `(2, points)`: the full runs, and then the short ones. A run's index is
    its place in such an array once that is flattened.
    """

    def __init__(self, model: Surrogate, points: Floats) -> None:
        self._model, self._count = model, len(points)
        joints = [response.joint(points, [False, True]) for response in model.responses]
        means, self._covariances = (np.array(part) for part in zip(*joints, strict=True))
        self._noises = np.array([response.noises.repeat(len(points)) for response in model.responses])
        # A score is ceiling - exp(-warped), so its expectation is the score of mean - variance / 2.
        self._expected = (means - np.einsum("oii->oi", self._covariances) / 2)[:, : len(points)]
        self.losses = model.loss(list(self._expected))
        """Of each point's expected scores in a full run."""

    def add_pending(self, point: int, *, short: bool) -> None:
        """Removes the uncertainty that a planned run will resolve, so that similar runs are worth less."""
        shifts = self._shifts(np.array([point + short * self._count]), np.arange(2 * self._count))[:, 0]
        self._covariances -= shifts[:, :, None] * shifts[:, None, :]

    def worth(self, allowed: Flags, choosable: Flags) -> Floats:
        """How far each allowed run is expected to lower the loss of the final choice. For others, -inf.

        `choosable` are the points that could be chosen in the end without any further run.
        """
        runs = np.flatnonzero(allowed)
        rivals = np.argsort(np.where(choosable, self.losses, np.inf), kind="stable")
        rivals = rivals[: min(_RIVALS, max(1, choosable.sum()))]
        contenders = np.c_[np.tile(rivals, (len(runs), 1)), runs % self._count]
        # For each drawn result of a run, what would then be expected of each contender.
        shifts = self._shifts(runs, contenders).astype(np.float32)
        centres = self._expected[:, contenders].astype(np.float32) + shifts**2 / 2
        draws = normal_draws(len(shifts)).astype(np.float32)[:, None, None, :]
        losses = self._model.loss(list(centres[..., None] + shifts[..., None] * draws), rivals_axis=1)
        worth = np.full(allowed.size, -np.inf)
        worth[runs] = (losses[:, 0] - losses.min(axis=1)).mean(axis=1)  # contender 0 is the present choice
        return worth.reshape(allowed.shape)

    def _shifts(self, runs: NDArray[np.intp], points: NDArray[np.intp]) -> Floats:
        """How far a result one deviation above its mean moves each point's: `(responses, runs, points)`."""
        variances = self._covariances[:, runs, runs].clip(0) + self._noises[:, runs]
        return np.asarray(self._covariances[:, runs[:, None], points] / np.sqrt(variances)[..., None])
