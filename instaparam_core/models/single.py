"""InstAParam-single: a layer's modules are the nested, centred parts of one superkernel."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from instaparam_core.models.blocks import (
    Backbone,
    BatchNorm,
    ImageShape,
    Norm,
    conv_norm,
    group_norm,
    plain_network,
)
from instaparam_core.models.convolution import Convolution, convolve
from instaparam_core.models.meta_graph import Architecture, MetaGraph, RoutedLayer, sum_picked
from instaparam_core.models.paper import resnet_shaped

KERNEL_SIZES = (7, 5, 3, 1)
_GROUPS = 4


def centre(kernel: Tensor, size: int) -> Tensor:
    """A view of the middle taps of a kernel of shape (outputs, size, size, inputs)."""
    margin = (kernel.shape[1] - size) // 2
    return kernel[:, margin : margin + size, margin : margin + size]


def parts(superkernel: Tensor, side: int) -> tuple[Tensor, ...]:
    """A view for each module, without the taps that would only meet the padding of a map of that side."""
    views: tuple[Tensor, ...] = _Parts.apply(superkernel, [min(size, 2 * side - 1) for size in KERNEL_SIZES])
    return views


class _Parts(torch.autograd.Function):
    """Adds the views' gradients into one tensor, where autograd would first pad each to full size."""

    @staticmethod
    def forward(ctx: Any, superkernel: Tensor, sizes: list[int]) -> tuple[Tensor, ...]:
        ctx.set_materialize_grads(False)
        ctx.shape = superkernel.shape
        return tuple(centre(superkernel, size) for size in sizes)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor, None]:
        total, *larger = (gradient for gradient in reversed(gradients) if gradient is not None)
        for gradient in larger:  # a convolution's gradient has no other reader, so it may be changed
            centre(gradient, total.shape[1]).add_(total)
            total = gradient
        margin = (ctx.shape[1] - total.shape[1]) // 2
        return F.pad(total, [0, 0] + [margin] * 4) if margin else total, None


class SingleBlock(nn.Module):
    """A residual block with the largest kernels."""

    def __init__(self, inputs: int, outputs: int, norm: Norm = group_norm) -> None:
        super().__init__()
        stride = outputs // inputs
        self.first = Convolution(inputs, outputs, KERNEL_SIZES[0], stride, _GROUPS)
        self.second = Convolution(outputs, outputs, KERNEL_SIZES[0], 1, _GROUPS)
        self.first_norm, self.second_norm = norm(outputs), norm(outputs)
        self.shortcut = nn.Sequential(
            *conv_norm(inputs, outputs, size=1, stride=2, norm=norm) if stride > 1 else []
        )

    def forward(self, x: Tensor) -> Tensor:
        module, shortcut = self._modules_for(x)
        return module(0, x, shortcut)

    def _modules_for(self, x: Tensor) -> tuple[Callable[[int, Tensor, Tensor], Tensor], Tensor]:
        """Returns `module(k, x, shortcut)`, which is the block at the kth kernel size, and x's shortcut."""
        shortcut = self.shortcut(x)
        first = parts(self.first.kernel, max(x.shape[2:]))
        second = parts(self.second.kernel, max(shortcut.shape[2:]))

        def module(k: int, x: Tensor, shortcut: Tensor) -> Tensor:
            x = F.relu(self.first_norm(convolve(x, first[k], self.first.stride, _GROUPS)), inplace=True)
            return F.relu(self.second_norm(convolve(x, second[k], 1, _GROUPS)) + shortcut, inplace=True)

        return module, shortcut


class SingleLayer(SingleBlock, RoutedLayer):
    """The sum of the picked modules: that block at each kernel size. They share norms and the shortcut."""

    def forward(self, x: Tensor, picked: Architecture) -> Tensor:  # type: ignore[override]
        module, shortcut = self._modules_for(x)
        whole_batch = self.training and isinstance(self.first_norm, BatchNorm)
        return sum_picked(module, picked, x, shortcut, whole_batch=whole_batch)

    def unused_taps(self, picked: Architecture) -> dict[Tensor, Tensor]:
        full, largest = KERNEL_SIZES[0], KERNEL_SIZES[picked.any(axis=0).argmax()]
        if largest == full or not picked.any():
            return {}
        unused = torch.ones(1, full, full, 1, dtype=torch.bool, device=self.first.kernel.device)
        centre(unused, largest).fill_(False)
        return {self.first.kernel: unused, self.second.kernel: unused}


def backbone(shape: ImageShape, width: int) -> Backbone:
    return plain_network(*resnet_shaped(SingleBlock, shape, width)), 8 * width


def meta_graph(shape: ImageShape, width: int, modules: int, norm: Norm = group_norm) -> tuple[MetaGraph, int]:
    return MetaGraph(*resnet_shaped(partial(SingleLayer, norm=norm), shape, width, norm), modules), 8 * width
