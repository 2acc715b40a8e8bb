"""Streaming LDA (Hayes and Kanan, 2020): class means and one covariance, on a frozen backbone's features."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from instaparam_core.learner import Batches, Learner
from instaparam_core.methods.parts.choice import (
    BackboneChoice,
    chosen_backbone,
    require_fitting_backbone,
    unused_by_backbone,
)
from instaparam_core.methods.parts.discriminant import Discriminant
from instaparam_core.models.blocks import channels_last
from instaparam_core.params import Flip
from instaparam_core.stream_info import StreamInfo


class StreamingLda(Learner):
    class Params(BackboneChoice):
        shrinkage: float = Field(1e-4, gt=0, le=1)
        """The weight of the identity matrix in the covariance."""
        flip: Flip = False
        """For `backbone: patches`: give an image and its mirror image the same features."""

    capturable: ClassVar = True
    resumable_in_pretraining: ClassVar = True
    default_space: ClassVar = {"shrinkage": {"low": 1e-6, "high": 0.5, "log": True}}

    def __init__(self, params: Params, stream_info: StreamInfo, seed: int, device: torch.device) -> None:
        super().__init__(params, stream_info, seed, device)
        network, size = chosen_backbone(params, stream_info, flip=params.flip)
        self.backbone = network.requires_grad_(False).to(device)
        self.backbone.eval()
        # Another network's features may need a shrinkage that float32 cannot resolve.
        dtype = torch.float32 if params.backbone == "patches" else torch.float64
        self.discriminant = Discriminant(size, stream_info.num_classes, params.shrinkage, device, dtype)

    @classmethod
    def check_stream(cls, params: Any, stream_info: StreamInfo) -> None:
        require_fitting_backbone(params, stream_info)

    @classmethod
    def unused_params(cls, params: Any) -> set[str]:
        return unused_by_backbone(params) | (set() if params.backbone == "patches" else {"flip"})

    def observe(self, x: Tensor, y: Tensor) -> None:
        self.discriminant.add(self.backbone(channels_last(x)), y)

    def pretrain(self, epoch: Callable[[int], Batches], epochs: int) -> dict[str, Any]:
        """One pass has all the statistics. More would count the first task several times."""
        for x, y in epoch(100):
            self.observe(x, y)
        return self.state_dict()

    def load_pretrained(self, weights: Mapping[str, Any]) -> None:
        self.load_state_dict(weights)

    def predict(self, x: Tensor, task: int | None) -> Tensor:
        return self.discriminant.logits(self.backbone(channels_last(x)))

    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.backbone.parameters())

    def stored_bytes(self) -> dict[str, int]:
        return {"statistics": self.discriminant.nbytes}

    def state_dict(self) -> dict[str, Any]:
        return {"backbone": self.backbone.state_dict(), **self.discriminant.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.backbone.load_state_dict(state["backbone"])
        self.discriminant.load_state_dict(state)
