"""SCR (Mai et al., 2021): replay under a contrastive loss alone, tested by the nearest class mean."""

from typing import ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from instaparam_core.methods.parts.losses import ProjectionHead, contrastive_loss
from instaparam_core.methods.parts.replaying import ReplayLearner


class Scr(ReplayLearner):
    class Params(ReplayLearner.Params):
        temperature: float = Field(0.1, gt=0)
        """Of the contrastive loss."""
        classifier: Literal["nearest_mean"] = "nearest_mean"
        strong_augmentation: bool = True

    params: Params
    default_space: ClassVar = {
        **ReplayLearner.default_space,
        "temperature": {"low": 0.03, "high": 0.5, "log": True},
    }

    def build_extras(self, features: int) -> dict[str, nn.Module]:
        return {"projection": ProjectionHead(features)}

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        """Each view has a pass of its own, and so its own statistics under BatchNorm."""
        x, y = self.with_stored(x, y)
        features = torch.cat([self.features(x, augment=False), self.features(x)])
        return contrastive_loss(self.network["projection"](features), y.repeat(2), self.params.temperature)
