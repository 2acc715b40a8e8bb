"""What a user's method keeps besides its model is counted, whether or not it says so."""

import numpy as np
import pytest
import torch
from pydantic import BaseModel

from instaparam_core import BackboneLearner, Learner, MovingAverage, ReplayLearner, Reservoir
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


class Untidy(BackboneLearner):
    """None of what it adds carries anything from one step to the next."""

    transient = ("anchor",)

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.workspace, self.products = torch.empty(1000, 1, 8, 8), torch.empty(10, 10)
        self.weights = [each.detach() for each in self.network.parameters()]

    def begin_task(self, task):
        super().begin_task(task)
        self.anchor = torch.ones(100)

    def loss(self, x, y):
        self.batch = x, y
        self.workspace[: len(x)] = x
        torch.mm(x.flatten(1), x.flatten(1).T, out=self.products)
        self.backbone.latest = self.features(self.workspace[: len(x)]).detach()
        self.gradients = [each.grad for each in self.network.parameters()]
        return super().loss(x, y) + self.products.sum() * self.anchor.sum()


def test_scratch_is_not_stored():
    assert measured(Untidy, backbone="mlp") == {}


def test_what_a_later_step_or_the_state_needs_is_stored():
    class Keeping(Untidy):
        previous, written = torch.zeros(10, 1, 8, 8), 0

        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.ring, self.all = torch.zeros(20, dtype=torch.int64), torch.zeros(0, dtype=torch.int64)

        def loss(self, x, y):
            mixed, self.previous = (x + self.previous) / 2, x.clone()
            self.ring[self.written : self.written + 10], self.written = y, 10 - self.written
            self.all, self.same = torch.cat([self.all, y]), self.ring.view(2, 10)
            self.for_the_end, self.for_the_state = x[:1].clone(), x[:2].clone()
            return super().loss(mixed, y)

        def end_task(self, task):
            self.for_the_end.sum()

        def state_dict(self):
            return super().state_dict() | {"anchor": self.anchor, "other": self.for_the_state.clone()}

    assert measured(Keeping, backbone="mlp") == {
        "anchor": 400,
        "previous": 10 * IMAGE,
        "ring": 20 * LABEL,
        "all": 40 * LABEL,
        "for_the_end": IMAGE,
        "for_the_state": 2 * IMAGE,
    }


def test_a_modules_buffers_are_stored_if_they_persist_and_are_no_part_of_the_model():
    class WithModules(BackboneLearner):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.memory, layer = torch.nn.Module(), torch.nn.Linear(3, 1, bias=False)
            for module in (self.memory, layer):
                module.register_buffer("kept", torch.zeros(5))
                module.register_buffer("scratch", torch.zeros(1000), persistent=False)
            self.student, self.teacher = layer, MovingAverage(layer, 0.1)
            assert self.teacher.nbytes == 4 * (3 + 5) + 8

    assert measured(WithModules, backbone="mlp") == {"memory": 4 * 5, "teacher": 4 * (3 + 5) + 8}


def test_a_buffer_that_training_fills_is_stored_wherever_it_is_registered():
    class Registering(BackboneLearner):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.student, self.memory = torch.nn.Linear(3, 1), torch.nn.Module()
            for name, size in {"fisher": 7, "mask": 100, "workspace": 10}.items():
                self.student.register_buffer(name, torch.ones(size))
            self.memory.register_buffer("labels", torch.zeros(5), persistent=False)

        def loss(self, x, y):
            self.student.fisher += 1
            self.student.workspace.copy_(y)
            self.memory.labels += y[:5]
            self.latest = {"x": x.clone(), "y": y.clone()}
            return super().loss(x, y) * self.student.mask.mean()

        def state_dict(self):
            return super().state_dict() | {"student": self.student.state_dict(), "labels": self.memory.labels}

    assert measured(Registering, backbone="mlp") == {"student": 4 * 7, "memory": 4 * 5}
