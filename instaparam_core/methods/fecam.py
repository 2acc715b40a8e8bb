"""FeCAM (Goswami et al., 2023): the nearest class mean, by the Mahalanobis distance of each class."""

from typing import ClassVar

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from instaparam_core.methods.parts.class_statistics import ClassStatistics
from instaparam_core.methods.parts.closed_form import Classifier, ClosedFormLearner
from instaparam_core.methods.parts.symmetric import Cholesky, Symmetric
from instaparam_core.models.blocks import Backbone


class Fecam(ClosedFormLearner):
    class Params(ClosedFormLearner.Params):
        gamma1: float = Field(10.0, gt=0)
        """γ₁: so many times a covariance's mean variance is added to its diagonal."""
        off_diagonal: float = Field(0.0, ge=0, le=1)
        """γ₂ / γ₁, where γ₂ times the mean of the other entries is added to those."""
        tukey: float = Field(1.0, gt=0, le=1)
        """The power of Tukey's transformation, which keeps a feature's sign. At 1 there is none."""

    scatter: ClassVar = "per_class"
    dtype: ClassVar = torch.float32
    default_space: ClassVar = {"gamma1": {"low": 0.3, "high": 100, "log": True}}

    def build_feature_map(self, features: int) -> Backbone:
        return _PowerAndUnitLength(self.params.tukey), features

    def solve(self, statistics: ClassStatistics) -> Classifier:
        seen = statistics.seen
        factors = [self._shrunk(statistics.scatters[label]) for label in seen.nonzero().flatten().tolist()]
        return _Mahalanobis(statistics.means[seen], factors)

    def _shrunk(self, scatter: Symmetric) -> Cholesky:
        """The scatter stands for the covariance, since the two have the same correlations."""
        diagonal, gamma1 = scatter.diagonal(), self.params.gamma1
        size, trace = len(diagonal), float(diagonal.sum())
        if not trace:  # a class with one example gets the Euclidean distance
            return Cholesky(scatter, 1.0)
        others = gamma1 * self.params.off_diagonal * (scatter.sum() - trace) / max(1, size * (size - 1))
        return Cholesky(scatter, gamma1 * trace / size - others, everywhere=others)


class _PowerAndUnitLength(nn.Module):
    def __init__(self, power: float) -> None:
        super().__init__()
        self._power = power

    def forward(self, x: Tensor) -> Tensor:
        return F.normalize(x.abs().pow(self._power).copysign(x))


class _Mahalanobis:
    """Minus the squared distances, under each class's matrix of correlations."""

    def __init__(self, means: Tensor, factors: list[Cholesky]) -> None:
        self._means, self._factors = means, factors

    def __call__(self, features: Tensor) -> Tensor:
        whitened = (
            factor.whitened((features - mean) * factor.diagonal.sqrt())
            for mean, factor in zip(self._means, self._factors, strict=True)
        )
        return -torch.stack([rows.square().sum(dim=1) for rows in whitened], dim=1)
