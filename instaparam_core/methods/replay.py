"""Experience replay (Chaudhry et al., 2019): each step also sees a sample of the stream so far."""

import torch
from torch import Tensor

from instaparam_core.methods.parts.backbone import ReplayLearner


class Replay(ReplayLearner):
    class Params(ReplayLearner.Params):
        separate_pass: bool = False
        """Give stored images a pass and a loss of their own, and so their own statistics under BatchNorm."""

    params: Params

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        old_x, old_y = self.buffer.sample(self.params.replay_batch_size)
        if self.params.separate_pass:
            return super().loss(x, y) + super().loss(old_x, old_y)
        return super().loss(torch.cat([x, old_x]), torch.cat([y, old_y]))
