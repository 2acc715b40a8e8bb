"""Streaming LDA (Hayes and Kanan, 2020): class means and one covariance, on a frozen backbone's features."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from instaparam_core.learner import Batches, Learner
from instaparam_core.methods.parts.choice import BackboneChoice, chosen_backbone, require_fitting_backbone
from instaparam_core.models.blocks import channels_last
from instaparam_core.stream_info import StreamInfo


class StreamingLda(Learner):
    class Params(BackboneChoice):
        shrinkage: float = Field(1e-4, gt=0, le=1)
        """The weight of the identity matrix in the covariance."""

    default_space: ClassVar = {"shrinkage": {"low": 1e-6, "high": 0.5, "log": True}}

    def __init__(self, params: Params, stream_info: StreamInfo, seed: int, device: torch.device) -> None:
        super().__init__(params, stream_info, seed, device)
        network, size = chosen_backbone(params, stream_info)
        self.backbone = network.requires_grad_(False).eval().to(device)
        classes = stream_info.num_classes
        shapes = {"counts": (classes,), "sums": (classes, size), "products": (size, size)}
        self.totals = {name: torch.zeros(s, dtype=torch.float64, device=device) for name, s in shapes.items()}
        self._discriminant: tuple[Tensor, Tensor] | None = None

    @classmethod
    def check_stream(cls, params: Any, stream_info: StreamInfo) -> None:
        require_fitting_backbone(params, stream_info)

    def observe(self, x: Tensor, y: Tensor) -> None:
        features, classes = self._features(x), F.one_hot(y, self.stream_info.num_classes).double()
        self.totals["counts"] += classes.sum(dim=0)
        self.totals["sums"].addmm_(classes.T, features)
        self.totals["products"].addmm_(features.T, features)
        self._discriminant = None

    def pretrain(self, epoch: Callable[[int], Batches], epochs: int) -> dict[str, Any]:
        """One pass has all the statistics. More would count the first task several times."""
        for x, y in epoch(100):
            self.observe(x, y)
        return self.state_dict()

    def load_pretrained(self, weights: Mapping[str, Any]) -> None:
        self.load_state_dict(weights)

    def predict(self, x: Tensor, task: int | None) -> Tensor:
        self._discriminant = self._discriminant or self._fit()
        return F.linear(self._features(x), *self._discriminant)

    def _features(self, x: Tensor) -> Tensor:
        features: Tensor = self.backbone(channels_last(x))
        return features.double()

    def _fit(self) -> tuple[Tensor, Tensor]:
        counts, sums, products = self.totals.values()
        means = sums / counts.clamp(min=1)[:, None]
        covariance = (1 - self.params.shrinkage) * (products - sums.T @ means) / counts.sum().clamp(min=1)
        covariance.diagonal().add_(self.params.shrinkage)
        weights = torch.linalg.solve(covariance, means.T).T
        bias = -0.5 * (weights * means).sum(dim=1)
        return weights, bias.masked_fill(counts == 0, torch.finfo(bias.dtype).min)

    def stored_bytes(self) -> dict[str, int]:
        return {"statistics": sum(total.nbytes for total in self.totals.values())}

    def state_dict(self) -> dict[str, Any]:
        return {"backbone": self.backbone.state_dict(), **self.totals}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.backbone.load_state_dict(state["backbone"])
        for name, total in self.totals.items():
            total.copy_(state[name])
        self._discriminant = None
