"""Research code as it is commonly written, with no thought of sweeps."""

import random

import torch
from pydantic import BaseModel
from resnet import trunk
from torch import nn

from instaparam_core import Learner

torch.backends.cudnn.conv.fp32_precision = "ieee"


class Rehearsal(Learner):
    class Params(BaseModel):
        lr: float = 0.02
        hidden: list[int] = [32]

    def __init__(self, params, info, seed, device):
        super().__init__(params, info, seed, device)
        self.net, width = nn.Sequential(trunk()), 512
        self.net[0].load_state_dict(torch.load("checkpoints/trunk.pt"))
        for size in params.hidden:
            self.net.extend([nn.Linear(width, size), nn.ReLU(), nn.Dropout(0.1)])
            width = size
        self.net.append(nn.Linear(width, info.num_classes))
        self.optimizer = torch.optim.SGD(self.net.parameters(), params.lr, momentum=0.5)
        self.buffer = []

    def observe(self, x, y):
        import noise

        old = random.sample(self.buffer, min(10, len(self.buffer)))
        self.buffer += zip(x[:3], y[:3], strict=True)
        x, y = (torch.stack(column) for column in zip(*zip(x, y, strict=True), *old, strict=True))
        loss = nn.functional.cross_entropy(self.net(noise.jitter(x)), y)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return loss

    def end_task(self, task):
        print(f"task {task}: {len(self.buffer)} stored")

    def predict(self, x, task):
        return self.net(x)

    def state_dict(self):
        return {"net": self.net.state_dict(), "optimizer": self.optimizer.state_dict(), "buffer": self.buffer}

    def load_state_dict(self, state):
        self.net.load_state_dict(state["net"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.buffer = state["buffer"]
