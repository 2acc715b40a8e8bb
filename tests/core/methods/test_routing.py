"""The equations, against values worked by hand."""

import math

import pytest
import torch

from instaparam_core.methods.instaparam import routing
from instaparam_core.methods.instaparam.params import InstAParamParams

COMPACT, PAPER = InstAParamParams(), InstAParamParams(model="paper")


def test_the_penalty():
    penalty = routing.exploration_penalty(torch.tensor([[0.0, 25.0, 100.0]]), gamma=0.5)
    assert penalty[0].tolist() == pytest.approx([0.5 / (1 + math.e**5), 0.25, 0.5 / (1 + math.e**-5)])
    assert not routing.exploration_penalty(torch.zeros(1, 3), gamma=0.5).any()


def test_exploration():
    q = routing.explore(torch.tensor([[[0.0, 1.0, 0.25]]]), torch.tensor([[0.3, 0.1, 0.0]]), alpha=0.8)
    assert q.flatten().tolist() == pytest.approx([0.0, 0.7, 0.35])


def test_draws_follow_q():
    torch.manual_seed(0)
    drawn = routing.draw(torch.tensor([0.0, 0.3, 1.0]).expand(5000, 1, 3))
    assert drawn.float().mean(dim=0)[0].tolist() == pytest.approx([0.0, 0.3, 1.0], abs=0.02)


@pytest.mark.parametrize(
    ("params", "expected"), [(COMPACT, [[0, 1, 0, 0], [0, 0, 0, 1]]), (PAPER, [[1, 1, 0, 0], [0, 0, 1, 0]])]
)
def test_the_greedy_rule_and_the_forced_module(params, expected):
    p = torch.tensor([[[0.6, 0.5, 0.1, 0.1], [0.4, 0.1, 0.1, 0.3]]])
    penalty = torch.tensor([[0.2, 0.0, 0.0, 0.0], [0.2, 0.0, 0.0, 0.0]])
    assert routing.force(routing.greedy(p, penalty, params), p, penalty, params).int().tolist() == [expected]


def test_the_reward():
    architecture = torch.zeros(3, 2, 5, dtype=torch.bool)
    architecture[:, :, 0] = architecture[2] = True
    correct = torch.tensor([True, False, True])
    assert routing.reward(correct, architecture, COMPACT).tolist() == [30, 0, 30]
    assert routing.reward(correct, architecture, PAPER).tolist() == pytest.approx([30 * math.log(8), 0, 0])


def test_the_policys_gradient():
    """A module whose probability is 0 gets none."""
    q = torch.tensor([[[0.5, 0.2]], [[0.1, 0.0]]], requires_grad=True)
    drawn = torch.tensor([[[True, False]], [[True, False]]])
    routing.policy_loss(q, drawn, advantage=torch.tensor([3.0, -1.0]), beta=0.8).backward()
    likelihood = [-3 / 0.5, 3 / 0.8, 1 / 0.1]
    entropy = [0.8 * (math.log(value) + 1) for value in (0.5, 0.2, 0.1)]
    expected = [(a + b) / 2 for a, b in zip(likelihood, entropy, strict=True)]
    assert q.grad.flatten().tolist() == pytest.approx([*expected, 0])


@pytest.mark.parametrize("beta", [0, 0.8])
def test_the_policys_gradient_is_what_autograd_gives_for_reinforce(beta):
    torch.manual_seed(0)
    p = torch.rand(10, 4, 5, dtype=torch.float64, requires_grad=True)
    q, advantage = (1.4 * p - 0.2).clamp(0, 1), torch.randn(10)
    drawn, inside = routing.draw(q), q.clamp(1e-6, 1 - 1e-6)
    log_likelihood = torch.distributions.Bernoulli(inside).log_prob(drawn.double()).sum(dim=(1, 2))
    expected = (-advantage * log_likelihood + beta * (inside * inside.log()).sum(dim=(1, 2))).mean()
    found = routing.policy_loss(q, drawn, advantage, beta)
    torch.testing.assert_close(
        *(torch.autograd.grad(loss, p, retain_graph=True) for loss in (found, expected))
    )
