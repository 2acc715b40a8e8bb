import pytest
import torch

from instaparam_core.methods.parts.optimizer import Optimizer
from tests.core.builders import assert_identical


@pytest.mark.parametrize(
    ("settings", "theirs"),
    [
        ({}, lambda parameters: torch.optim.Adam(parameters, 0.1, fused=True)),
        ({"rule": "sgd"}, lambda parameters: torch.optim.SGD(parameters, 0.1)),
        ({"rule": "sgd", "momentum": 0.9}, lambda parameters: torch.optim.SGD(parameters, 0.1, momentum=0.9)),
    ],
)
def test_it_steps_as_torchs_own_does_while_gradients_come_and_go(settings, theirs):
    def train(make):
        torch.manual_seed(0)
        parameters = [torch.randn(3, 4, requires_grad=True) for _ in range(3)]
        optimizer = make(parameters)
        for picked in ([0], [0, 1], [2], [0, 1, 2], [1]):
            optimizer.zero_grad()
            sum(parameters[index].sin().sum() for index in picked).backward()
            optimizer.step()
        return parameters

    assert_identical(train(lambda parameters: Optimizer(parameters, 0.1, **settings)), train(theirs))
