"""A layer's modules as one wide module, whose channels are theirs in turn. A GPU then needs fewer kernels."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def convolved(convolutions: Sequence[Any], x: Tensor) -> Tensor:
    """They are all given `x`, and have one shape and no bias."""
    kernel = torch.cat([convolution.weight for convolution in convolutions])
    return F.conv2d(x, kernel, None, convolutions[0].stride, convolutions[0].padding)


def convolved_apart(convolutions: Sequence[nn.Module], x: Tensor) -> Tensor:
    """Each is given its own channels."""
    pairs = zip(convolutions, x.chunk(len(convolutions), dim=1), strict=True)
    return torch.cat([convolution(own) for convolution, own in pairs], dim=1)


def normed(norms: Sequence[Any], x: Tensor, picked: Tensor) -> Tensor:
    """Each GroupNorm or BatchNorm on its own channels. One that no image picked keeps its statistics."""
    first = norms[0]
    scale, shift = torch.cat([norm.weight for norm in norms] + [norm.bias for norm in norms]).chunk(2)
    if isinstance(first, nn.GroupNorm):
        return F.group_norm(x, len(norms) * first.num_groups, scale, shift, first.eps)
    held = [norm.running_mean for norm in norms] + [norm.running_var for norm in norms]
    before = torch.stack(held).view(2, len(norms), -1)
    updating = first.training and x.numel() > x.shape[1]  # one image's 1×1 map has no variance
    after = before.clone() if updating else before
    x = F.batch_norm(
        x, after[0].flatten(), after[1].flatten(), scale, shift, updating, first.momentum, first.eps
    )
    if updating:
        used = picked.any(dim=0)
        torch._foreach_copy_(held, torch.where(used[:, None], after, before).flatten(0, 1).unbind())
        torch._foreach_add_([norm.num_batches_tracked for norm in norms], used.long().unbind())
    return x


def weighted_sum(x: Tensor, weights: Tensor) -> Tensor:
    """Over the modules, with `weights` of shape (batch, modules)."""
    modules = torch.unflatten(x, 1, (weights.shape[1], -1))
    return (modules * weights[..., None, None, None]).sum(dim=1)
