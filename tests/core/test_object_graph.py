"""What a learner holds is found, put back and compared, wherever it keeps it."""

import random
from collections import Counter, deque
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from instaparam_core.object_graph import digests, reachable, restored_afterwards, walk
from tests.core.builders import learner
from tests.core.test_trainer import Spy, spy


@dataclass(slots=True)
class Slotted:
    value: object


def closure():
    calls = 0

    def count():
        nonlocal calls
        calls += 1

    return count


def stepped(optimizer):
    for parameter in optimizer.param_groups[0]["params"]:
        parameter.grad = torch.ones_like(parameter)
    optimizer.step()


# By name: what makes a value, and what changes it.
CHANGES = {
    "a tensor, in place": (lambda: torch.zeros(2), lambda t: t.add_(1)),
    "a tensor's data": (lambda: torch.zeros(2), lambda t: setattr(t, "data", torch.ones(3))),
    "an array": (lambda: np.zeros(2), lambda a: a.fill(1)),
    "an attribute": (lambda: SimpleNamespace(a=1), lambda o: setattr(o, "a", 2)),
    "a new attribute": (SimpleNamespace, lambda o: setattr(o, "a", 2)),
    "a slot": (lambda: Slotted(1), lambda o: setattr(o, "value", 2)),
    "a list in a tuple": (lambda: ([1],), lambda t: t[0].append(2)),
    "a deque": (lambda: deque([1], 1), lambda d: d.append(2)),
    "a set": (lambda: {1}, lambda s: s.add(2)),
    "a Counter": (lambda: Counter("ab"), lambda c: c.update("bc")),
    "a closure": (closure, lambda count: count()),
    "BatchNorm": (lambda: nn.BatchNorm1d(2), lambda norm: norm(torch.eye(2))),
    "an optimiser": (lambda: torch.optim.Adam([nn.Parameter(torch.zeros(2))]), stepped),
    "torch's generator": (lambda: torch.Generator().manual_seed(0), lambda g: torch.rand(1, generator=g)),
    "numpy's generator": (lambda: np.random.default_rng(0), lambda g: g.random()),
    "numpy's older generator": (lambda: np.random.RandomState(0), lambda g: g.rand()),
    "Python's generator": (lambda: random.Random(0), lambda g: g.random()),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_shows_in_the_digest_and_is_put_back(name):
    make, change = CHANGES[name]

    def digest(value):
        return digests({"value": value}, leaving_out=[])

    value = make()
    with restored_afterwards(reachable(value)):
        change(value)
        assert digest(value) != digest(make())
    assert digest(value) == digest(make())


def test_a_walk_visits_each_object_once_through_cycles_and_at_any_depth():
    chain = last = []
    for _ in range(5000):
        last.append(last := [])
    last += [chain, left_out := [[]]]
    assert len(walk([chain], iter, leaving_out=[left_out])) == 5001


@pytest.mark.parametrize("make", [lambda: tuple(range(2)), lambda: torch.ones(2), lambda: np.ones(2)])
def test_a_value_that_is_held_twice_has_the_digest_of_two_equal_ones(make):
    assert len(set(digests({"one": [make()] * 2, "two": [make(), make()]}, leaving_out=[]).values())) == 1


def test_networks_with_the_same_hooks_have_one_digest():
    def hooked():
        (network := nn.ReLU()).register_forward_hook(lambda *_: None)
        return digests({"network": network}, leaving_out=[])

    assert hooked() == hooked()


def enclosed(network):
    return lambda x: network(x)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda network: SimpleNamespace(model=network, again=network),
        lambda network: {"experts": [Slotted(network)]},
        lambda network: list(network.parameters()),
        lambda network: torch.optim.SGD(network.parameters()),
        lambda network: partial(network.forward),
        enclosed,
        lambda network: torch.zeros(650, requires_grad=True),
    ],
)
def test_a_model_is_counted_wherever_it_is_held(wrap):
    method = spy().learner
    method.strategy = wrap(nn.Linear(64, 10))
    assert method.parameter_count() == 650


def test_a_method_without_torch_weights_has_no_count():
    (run := spy(Spy, limit=1)).step()
    assert run.measurements.parameter_count is None


def test_instaparams_kept_controllers_are_not_counted():
    method = learner()
    before = method.parameter_count()
    method.end_task(0)
    assert method.parameter_count() == before
