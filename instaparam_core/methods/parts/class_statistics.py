"""Each class's count and mean, and the scatter around the means, updated with many examples at once."""

from collections.abc import Mapping
from typing import Any, Literal

import torch
from torch import Tensor

from instaparam_core.methods.parts.symmetric import Symmetric

Scatter = Literal["none", "shared", "per_class"]

_STRIPS, _LEAST_ROWS = 24, 128
"""More strips waste less below the diagonal, but products of thin ones are slow."""


class ClassStatistics:
    """A scatter matrix is the sum of (x − mean)(x − mean)ᵀ, where the mean is that of the class of x."""

    def __init__(
        self, features: int, classes: int, scatter: Scatter, device: torch.device, dtype: torch.dtype
    ) -> None:
        self.counts = torch.zeros(classes, dtype=torch.int64, device=device)
        self.means = torch.zeros(classes, features, dtype=dtype, device=device)
        rows, matrices = max(_LEAST_ROWS, -(-features // _STRIPS)), {"shared": 1, "per_class": classes}
        self.scatters = [Symmetric(features, rows, device, dtype) for _ in range(matrices.get(scatter, 0))]

    @property
    def seen(self) -> Tensor:
        """Marks the classes that have had an example."""
        return self.counts > 0

    @property
    def nbytes(self) -> int:
        return self.counts.nbytes + self.means.nbytes + sum(scatter.nbytes for scatter in self.scatters)

    def add(self, features: Tensor, y: Tensor) -> None:
        """The update of Chan, Golub and LeVeque. Only differences are multiplied, so nothing cancels."""
        features = features.to(self.means)
        labels, places, new = y.unique(return_inverse=True, return_counts=True)
        means = (y == labels[:, None]).to(features) @ features / new[:, None]
        old, shifts = self.counts[labels], means - self.means[labels]
        share = (new.to(features) / (old + new))[:, None]
        self.counts[labels] += new
        self.means[labels] += share * shifts
        if not self.scatters:
            return
        rows = torch.cat([features - means[places], (old[:, None] * share).sqrt() * shifts])
        if len(self.scatters) == 1:
            self.scatters[0].add_product(rows, rows)
            return
        owners = torch.cat([y, labels])
        for label in labels.tolist():
            own = rows[owners == label]
            self.scatters[label].add_product(own, own)

    def variance(self) -> float:
        """The examples' mean squared distance from the mean of them all, or 1 if they are all the same."""
        shares, means = self.counts.double() / self.counts.sum(), self.means.double()
        between = shares @ (means - shares @ means).square().sum(dim=1)
        within = sum(scatter.diagonal().sum() for scatter in self.scatters) / self.counts.sum()
        return float(between + within) or 1.0

    def state_dict(self) -> dict[str, Any]:
        return {"counts": self.counts, "means": self.means, "scatters": [own.strips for own in self.scatters]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.counts.copy_(state["counts"])
        self.means.copy_(state["means"])
        for scatter, strips in zip(self.scatters, state["scatters"], strict=True):
            scatter.load(strips)
