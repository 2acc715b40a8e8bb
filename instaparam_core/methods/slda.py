"""Streaming LDA (Hayes and Kanan, 2020): class means and one covariance, on a frozen backbone's features."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from instaparam_core.methods.parts.discriminant import Discriminant
from instaparam_core.methods.parts.frozen_backbone import FrozenBackboneLearner
from instaparam_core.stream_info import StreamInfo


class StreamingLda(FrozenBackboneLearner):
    class Params(FrozenBackboneLearner.Params):
        shrinkage: float = Field(1e-4, gt=0, le=1)
        """The weight of the identity matrix in the covariance."""

    capturable: ClassVar = True
    default_space: ClassVar = {"shrinkage": {"low": 1e-6, "high": 0.5, "log": True}}

    def __init__(self, params: Params, stream_info: StreamInfo, seed: int, device: torch.device) -> None:
        super().__init__(params, stream_info, seed, device)
        # Another network's features may need a shrinkage that float32 cannot resolve.
        dtype = torch.float32 if params.backbone == "patches" else torch.float64
        self.discriminant = Discriminant(
            self.feature_count, stream_info.num_classes, params.shrinkage, device, dtype
        )

    def observe(self, x: Tensor, y: Tensor) -> None:
        self.discriminant.add(self._features(x), y)

    def predict(self, x: Tensor, task: int | None) -> Tensor:
        return self.discriminant.logits(self._features(x))

    def stored_bytes(self) -> dict[str, int]:
        return {"statistics": self.discriminant.nbytes}

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | self.discriminant.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self.discriminant.load_state_dict(state)
