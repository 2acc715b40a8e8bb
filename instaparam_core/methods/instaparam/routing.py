"""InstAParam's equations, from a controller's output to an architecture and its loss.

`p`, `q` and the boolean architectures have shape (batch, layers, modules); `history` and `penalty` have shape
(layers, modules).
"""

import torch
from torch import Tensor

from instaparam_core.methods.instaparam.params import InstAParamParams

_REWARD = 30.0
_EPSILON = 1e-6


def exploration_penalty(history: Tensor, gamma: float) -> Tensor:
    """Equation 9: near γ for the most used modules, and near 0 for unused ones."""
    root = history.sqrt()
    return torch.where(history.any(), gamma * torch.sigmoid(10 * (root / root.max() - 0.5)), 0)


def explore(p: Tensor, penalty: Tensor, alpha: float) -> Tensor:
    """The probabilities q from which architectures are drawn."""
    if alpha != 1:
        p = alpha * p + (1 - alpha) * (1 - p)
    return (p - penalty).clamp(0, 1)


def draw(q: Tensor) -> Tensor:
    return torch.rand(q.shape, device=q.device) < q


def greedy(p: Tensor, penalty: Tensor, params: InstAParamParams) -> Tensor:
    """The modules that pass the threshold μ."""
    return (p.detach() - penalty if params.greedy_penalty else p) >= params.mu


def force(architecture: Tensor, p: Tensor, penalty: Tensor, params: InstAParamParams) -> Tensor:
    """Gives each image a module in every layer in which it has none, unless it may skip that layer."""
    empty = ~architecture.any(dim=2, keepdim=True)
    if params.skip_layers:
        empty[:, 1::2].zero_()
    forced = 2 if params.forced_module == "third" else (p.detach() - penalty).argmax(dim=2, keepdim=True)
    return architecture | ((torch.arange(p.shape[2], device=p.device) == forced) & empty)


def reward(correct: Tensor, architecture: Tensor, params: InstAParamParams) -> Tensor:
    """Equation 3, for each image."""
    earned = _REWARD * correct
    if params.sparsity_reward:
        earned = earned * (~architecture).sum(dim=(1, 2)).clamp(min=1).double().log().to(earned)
    return earned


def policy_loss(q: Tensor, drawn: Tensor, advantage: Tensor, beta: float) -> Tensor:
    """A number with the gradient of the batch's mean of −advantage · log P(drawn) + β Σ q log q.

    That is REINFORCE on the architectures as they were drawn, before forcing, less β times an entropy. The
    gradient is written out, since autograd would take twice as many calls for it.
    """
    with torch.no_grad():
        inside = q.clamp(_EPSILON, 1 - _EPSILON)
        # The derivative of −log P is −1 / q for a module that was drawn, and 1 / (1 − q) for any other.
        gradient = advantage.view(-1, 1, 1) / torch.where(drawn, -inside, 1 - inside)
        if beta:
            gradient = gradient + beta * (inside.log() + 1)
        gradient = gradient * (inside == q) / len(q)
    return (q * gradient).sum()
