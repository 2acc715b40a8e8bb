"""A linear discriminant from running statistics, which do not depend on the order of the classes."""

from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from instaparam_core.methods.parts.symmetric import Symmetric

_STRIPS = 8


class Discriminant:
    """Class means and one shared covariance. `shrinkage` is the identity matrix's weight in that."""

    def __init__(
        self, features: int, classes: int, shrinkage: float, device: torch.device, dtype: torch.dtype
    ) -> None:
        self._shrinkage = shrinkage
        self.counts = torch.zeros(classes, dtype=torch.int64, device=device)
        self.means = torch.zeros(classes, features, dtype=dtype, device=device)
        self._scatter = Symmetric(features, -(-features // _STRIPS), device, dtype)
        self._weights = torch.zeros_like(self.means)
        self._solved_for: int | None = None
        """How many images the weights have been computed from."""

    @property
    def nbytes(self) -> int:
        """The bytes of the statistics. The weights do not count, since they can be solved for again."""
        return self.counts.nbytes + self.means.nbytes + self._scatter.nbytes

    def add(self, features: Tensor, y: Tensor) -> None:
        """Welford's update. Plain sums of products would lose the covariance to rounding in float32."""
        features = features.to(self.means)
        members = y[:, None] == torch.arange(len(self.counts), device=y.device)
        before = features - self.means[y]
        self.counts += members.sum(dim=0)
        self.means.addmm_(members.T.to(before) / self.counts.clamp(min=1)[:, None], before)
        self._scatter.add_product(before, features - self.means[y])

    def logits(self, features: Tensor) -> Tensor:
        """In float64. All classes count as equally likely, but one that has not been seen cannot win."""
        if self._solved_for != (images := int(self.counts.sum())):
            self._weights.copy_(torch.linalg.solve(self._covariance(), self.means.double().T).T)
            self._solved_for = images
        weights = self._weights.double()
        logits = F.linear(features.double(), weights, -0.5 * (weights * self.means).sum(dim=1))
        return logits.masked_fill(self.counts == 0, torch.finfo(logits.dtype).min)

    def _covariance(self) -> Tensor:
        covariance = self._scatter.dense()
        covariance *= (1 - self._shrinkage) / max(1, int(self.counts.sum()))
        covariance.diagonal().add_(self._shrinkage)
        return covariance

    def state_dict(self) -> dict[str, Any]:
        return {"counts": self.counts, "means": self.means, "scatter": self._scatter.strips}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.counts.copy_(state["counts"])
        self.means.copy_(state["means"])
        self._scatter.load(state["scatter"])
        self._solved_for = None
