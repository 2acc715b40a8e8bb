"""Replay with momentum distillation (Michel et al., 2024): the weights' moving average is the teacher."""

import copy
from typing import ClassVar

from pydantic import Field
from torch import Tensor

from instaparam_core.methods.parts.average import MovingAverage, move_toward
from instaparam_core.methods.parts.losses import distillation_loss
from instaparam_core.methods.parts.network import Network
from instaparam_core.methods.parts.replaying import ReplayLearner


class Mkd(ReplayLearner):
    class Params(ReplayLearner.Params):
        ema_rate: float = Field(0.01, gt=0, le=1)
        distillation_weight: float = Field(5.5, ge=0)
        """λ: the weight of the teacher's logits beside the labels."""
        temperature: float = Field(4.0, gt=0)
        """Of the distillation."""
        mask_future: bool = False
        strong_augmentation: bool = True

    params: Params
    average: MovingAverage
    default_space: ClassVar = {
        **ReplayLearner.default_space,
        "ema_rate": {"low": 1e-3, "high": 0.3, "log": True},
        "distillation_weight": {"low": 0.3, "high": 12, "log": True},
    }

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        """The teacher sees the augmented images, and teaches on both views."""
        x, y = self.with_stored(x, y)
        augmented = self.augment(x)
        targets, logits = self.average.targets(augmented), self.logits(augmented, augment=False)
        views = (logits, self.logits(x, augment=False))
        distilled = sum(distillation_loss(view, targets, self.params.temperature) for view in views) / 2
        return self.cross_entropy(logits, y) + self.params.distillation_weight * distilled

    def tested_network(self) -> Network:
        """Halfway between the student's weights and the teacher's, with the student's statistics."""
        frozen = {id(weights): weights for weights in self.network.parameters() if not weights.requires_grad}
        halfway = copy.deepcopy(self.network, memo=dict(frozen))  # which shares those, and copies the rest
        for own, teachers in zip(halfway.parameters(), self.average.network.parameters(), strict=True):
            if id(own) not in frozen:
                move_toward([own], [teachers], 0.5)
        return halfway
