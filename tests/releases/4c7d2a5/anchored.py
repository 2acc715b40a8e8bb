import math

import torch
from pydantic import BaseModel, Field

from instaparam_core import Learner


class Anchored(Learner):
    class Params(BaseModel):
        lr: float = Field(0.05, gt=0)
        pull: float = Field(0.0, ge=0)

    def __init__(self, params, stream_info, seed, device):
        super().__init__(params, stream_info, seed, device)
        self.net = torch.nn.Linear(math.prod(stream_info.image_shape), stream_info.num_classes).to(device)
        self.optimizer = torch.optim.SGD(self.net.parameters(), params.lr)

    def begin_task(self, task):
        self.anchor = self.net.weight.detach().clone()

    def observe(self, x, y):
        loss = self.stream_info.cross_entropy(self.net(x.flatten(1)), y, self.task)
        loss = loss + self.params.pull * (self.net.weight - self.anchor).square().sum()
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return loss

    def predict(self, x, task):
        return self.net(x.flatten(1))

    def state_dict(self):
        return {"net": self.net.state_dict()}

    def load_state_dict(self, state):
        self.net.load_state_dict(state["net"])
