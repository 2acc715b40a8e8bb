"""What a user's method keeps besides its model is counted, whether or not it says so."""

import numpy as np
import pytest
import torch
from pydantic import BaseModel

from instaparam_core import BackboneLearner, Learner, ReplayLearner, Reservoir
from instaparam_core.training.trainer import Trainer
from tests.core.builders import digit_stream, finish

IMAGE, LABEL = 64 * 4, 8
COUNT = 8  # of the images that a reservoir has seen


def measured(method, **params):
    stream = digit_stream(tasks=2, samples_per_task=20)
    return finish(Trainer(stream, method, params, seed=0, device="cpu")).measurements.stored_bytes


class Hoarder(Learner):
    class Params(BaseModel):
        pass

    def __init__(self, params, stream_info, seed, device):
        super().__init__(params, stream_info, seed, device)
        self.net = torch.nn.Sequential(torch.nn.BatchNorm1d(64), torch.nn.Linear(64, 10))
        self.scale = torch.ones(10, requires_grad=True)
        self.optimizer = torch.optim.Adam([*self.net.parameters(), self.scale])
        self.buffer = self.alias = Reservoir(5, stream_info.image_shape, device)
        self.kept = {"images": [], "counts": np.zeros(10, np.int16)}

    def observe(self, x, y):
        loss = self.stream_info.cross_entropy(self.predict(x, None), y, self.task)
        loss.backward()
        self.optimizer.step()
        self.log("loss_squared", loss**2)
        self.buffer.add(x, y)
        self.kept["images"].append(x[0].clone())

    def predict(self, x, task):
        return self.scale * self.net(x.flatten(1))

    def state_dict(self):
        return {}

    def load_state_dict(self, state):
        pass


def test_each_tensor_and_array_counts_once_but_for_the_model_and_its_optimiser():
    assert measured(Hoarder) == {"buffer": 5 * (IMAGE + LABEL) + COUNT, "kept": 4 * IMAGE + 10 * 2}


def test_a_methods_own_figure_stands():
    class Compressing(Hoarder):
        def stored_bytes(self):
            return {"buffer": 7}

    assert measured(Compressing) == {"buffer": 7}


@pytest.mark.parametrize("backbone", [None, "mlp", "slim_resnet18"])
def test_a_subclass_of_a_baseline_counts_what_the_baseline_does_and_what_it_adds(backbone):
    class Plain(BackboneLearner):
        pass

    class Adding(ReplayLearner):
        def end_task(self, task):
            self.prototypes = torch.zeros(10, 3)

    params = {"backbone": backbone, "width": 4}
    assert measured(Plain, **params) == {}
    assert measured(Adding, **params, buffer_size=5) == {
        "buffer": 5 * (IMAGE + LABEL) + COUNT,
        "prototypes": 120,
    }
