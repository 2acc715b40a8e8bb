"""KLDA (Momeni et al., 2025): a linear discriminant on random Fourier features of a Gaussian kernel."""

import math
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from instaparam_core.methods.parts.class_statistics import ClassStatistics
from instaparam_core.methods.parts.closed_form import Classifier, ClosedFormLearner, Linear
from instaparam_core.methods.parts.symmetric import Cholesky
from instaparam_core.models.blocks import Backbone


class Klda(ClosedFormLearner):
    class Params(ClosedFormLearner.Params):
        random_features: int = Field(5000, ge=1)
        """Memory grows with their square, and the time of a solution with their cube."""
        bandwidth: float = Field(2.0, gt=0)
        """The kernel's width, as a multiple of the root mean square distance between the first examples."""
        ridge: float = Field(0.03, gt=0)
        """What is added to the scatter's diagonal, as a multiple of the random features' total variance."""

    scatter: ClassVar = "shared"
    dtype: ClassVar = torch.float32
    default_space: ClassVar = {
        "bandwidth": {"low": 0.4, "high": 8, "log": True},
        "ridge": {"low": 1e-3, "high": 1, "log": True},
    }

    def build_feature_map(self, features: int) -> Backbone:
        size = self.params.random_features
        return _FourierFeatures(features, size, self.params.bandwidth), size

    def solve(self, statistics: ClassStatistics) -> Classifier:
        """All classes count as equally likely."""
        means = statistics.means[statistics.seen].double()
        factor = Cholesky(statistics.scatters[0], self.params.ridge * statistics.variance())
        weights = factor.solve(means) * statistics.counts.sum()
        return Linear(weights, -0.5 * (weights * means).sum(dim=1))


class _FourierFeatures(nn.Module):
    """Their products go as exp(−|x − y|² / (2 sigma²)), on average. The first call fixes `sigma`."""

    sigma: Tensor

    def __init__(self, inputs: int, outputs: int, bandwidth: float) -> None:
        super().__init__()
        self._bandwidth = bandwidth
        self.frequencies = nn.Parameter(torch.randn(inputs, outputs))
        self.phases = nn.Parameter(2 * math.pi * torch.rand(outputs))
        self.register_buffer("sigma", torch.zeros(()))

    def forward(self, x: Tensor) -> Tensor:
        if not self.sigma:
            distance = (2 * x.double().var(dim=0, correction=0).sum()).sqrt()
            # Examples that are all the same have only their length to give a scale.
            self.sigma.fill_(self._bandwidth * float(distance or x[0].norm() or 1))
        return torch.addmm(self.phases, x / self.sigma, self.frequencies).cos_()
