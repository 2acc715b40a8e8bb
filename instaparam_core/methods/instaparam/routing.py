"""InstAParam's equations, from a controller's output to an architecture and its loss.

`p` and `q` have shape (batch, layers, modules); `history` and `penalty` have shape (layers, modules).
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from instaparam_core.methods.instaparam.params import InstAParamParams
from instaparam_core.models.meta_graph import Architecture

_REWARD = 30.0
_EPSILON = 1e-6


def exploration_penalty(history: Tensor, gamma: float) -> Tensor:
    """Equation 9: near γ for the most used modules, and near 0 for unused ones."""
    if not history.any():
        return torch.zeros_like(history)
    root = history.sqrt()
    return gamma * torch.sigmoid(10 * (root / root.max() - 0.5))


def explore(p: Tensor, penalty: Tensor, alpha: float) -> Tensor:
    """The probabilities q from which architectures are drawn."""
    if alpha != 1:
        p = alpha * p + (1 - alpha) * (1 - p)
    return (p - penalty).clamp(0, 1)


def draw(q: Tensor) -> Architecture:
    return (torch.rand(q.shape) < q.detach().cpu()).numpy()


def greedy(p: Tensor, penalty: Tensor, params: InstAParamParams) -> Architecture:
    """The modules that pass the threshold μ."""
    p = p.detach()
    return ((p - penalty if params.greedy_penalty else p) >= params.mu).cpu().numpy()


def force(architecture: Architecture, p: Tensor, penalty: Tensor, params: InstAParamParams) -> Architecture:
    """Gives each image a module in every layer in which it has none, unless it may skip that layer."""
    modules = np.arange(architecture.shape[2])
    empty = architecture.sum(axis=2, keepdims=True) == 0
    if params.skip_layers:
        empty[:, 1::2] = False
    if params.forced_module == "third":
        fallback = modules == 2
    else:
        fallback = modules == (p.detach() - penalty).cpu().numpy().argmax(axis=2, keepdims=True)
    forced: Architecture = architecture | (fallback & empty)
    return forced


def reward(correct: Tensor, architecture: Architecture, params: InstAParamParams) -> Tensor:
    """Equation 3, for each image."""
    earned = _REWARD * correct
    if params.sparsity_reward:
        unused = (~architecture).sum(axis=(1, 2)).clip(min=1)
        earned = earned * torch.from_numpy(np.log(unused)).to(earned)
    return earned


def policy_loss(q: Tensor, drawn: Architecture, advantage: Tensor, beta: float) -> Tensor:
    """REINFORCE on the architectures as they were drawn, before forcing, less β times an entropy."""
    q = q.clamp(_EPSILON, 1 - _EPSILON)
    # The cross-entropy of a draw is minus its log-likelihood.
    weights = advantage.to(q).view(-1, 1, 1)
    loss = F.binary_cross_entropy(q, torch.from_numpy(drawn).to(q), weights, reduction="sum")
    if beta:
        loss = loss + beta * (q * q.log()).sum()
    return loss / len(q)
