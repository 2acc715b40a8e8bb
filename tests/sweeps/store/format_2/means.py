import torch
from pydantic import BaseModel

from instaparam_core import Learner


class Means(Learner):
    class Params(BaseModel):
        rate: float = 0.9

    def __init__(self, params, info, seed, device):
        super().__init__(params, info, seed, device)
        self.means = torch.zeros(info.num_classes, *info.image_shape)

    def observe(self, x, y):
        for image, label in zip(x, y, strict=True):
            self.means[label] = self.means[label].lerp(image, self.params.rate)
        self.log("train/spread", (x - self.means[y]).square().mean())

    def predict(self, x, task):
        return -torch.cdist(x.flatten(1), self.means.flatten(1))

    def state_dict(self):
        return {"means": self.means}

    def load_state_dict(self, state):
        self.means = state["means"]
