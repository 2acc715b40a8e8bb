"""DER++ (Buzzega et al., 2020): replays the labels of stored images, and the logits that they once had."""

from typing import ClassVar

import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from instaparam_core.methods.parts.replaying import ReplayLearner


class DerPlusPlus(ReplayLearner):
    class Params(ReplayLearner.Params):
        alpha: float = Field(0.1, ge=0)
        """α: the weight of the squared error against stored logits."""
        beta: float = Field(0.5, ge=0)
        """β: the weight of the cross-entropy on stored labels."""
        mask_future: bool = False

    params: Params
    transient: ClassVar = ("_latest_logits",)
    per_batch: ClassVar = transient
    default_space: ClassVar = {
        **ReplayLearner.default_space,
        "alpha": {"low": 0.01, "high": 1, "log": True},
        "beta": {"low": 0.25, "high": 2, "log": True},
    }

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        logits = self.logits(x)
        self._latest_logits = logits.detach()
        loss = self.cross_entropy(logits, y)
        if not self.buffer:
            return loss
        old_x, _, old_logits = self.buffer.sample(self.params.replay_batch_size)
        loss = loss + self.params.alpha * F.mse_loss(self.logits(old_x), old_logits)
        old_x, old_y, _ = self.buffer.sample(self.params.replay_batch_size)
        return loss + self.params.beta * super().loss(old_x, old_y)

    def remember(self, x: Tensor, y: Tensor) -> None:
        self.buffer.add(x, y, self._latest_logits)
