"""InstAParam-single: a layer's modules are the nested, centred parts of one superkernel."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from instaparam_core.models import blocks
from instaparam_core.models.blocks import Backbone, BatchNorm, ImageShape, Norm, Shortcut, group_norm
from instaparam_core.models.meta_graph import Architecture, MetaGraph, RoutedLayer, sum_picked
from instaparam_core.models.paper import resnet_shaped
from instaparam_core.models.small_maps import SmallMapConvolution, convolve

KERNEL_SIZES = (7, 5, 3, 1)
_GROUPS = 4


def centre(kernel: Tensor, size: int) -> Tensor:
    """The middle size × size entries, or taps, of a kernel.

    A negative padding cuts both sides in one call. Two slices would each allocate a gradient in the backward
    pass.
    """
    margin = (kernel.shape[-1] - size) // 2
    if kernel.is_contiguous():
        return F.pad(kernel, [-margin] * 4)
    # Cut with the channels last, as they lie in memory. torch cannot tell the layout of a 1×1 part from its
    # strides, and would give the kernel's gradient the other layout.
    return F.pad(kernel.movedim(1, -1), [0, 0] + [-margin] * 4).movedim(-1, 1)


class _Parts:
    """Convolves with the parts of a superkernel, during one pass.

    Each part is cut from the next larger one. So their gradients are added while they are small, and only
    the sum is padded to the full size.
    """

    def __init__(self, convolution: SmallMapConvolution) -> None:
        self._convolve = partial(convolve, groups=convolution.groups, routed=convolution.routed)
        self._stride = convolution.stride[0]
        self._kernels: dict[int, Tensor] = {KERNEL_SIZES[0]: convolution.weight}

    def __call__(self, x: Tensor, size: int) -> Tensor:
        size = min(size, 2 * max(x.shape[2:]) - 1)  # taps further out would meet only padding
        if size not in self._kernels:
            self._kernels[size] = centre(self._kernels[min(s for s in self._kernels if s > size)], size)
        if size == 1:
            return self._convolve(blocks.subsampled(x, self._stride), self._kernels[size], 1)
        return self._convolve(x, self._kernels[size], self._stride)


class SingleBlock(nn.Module):
    """A residual block with the largest kernels."""

    def __init__(self, inputs: int, outputs: int, norm: Norm = group_norm) -> None:
        super().__init__()
        self.first = SmallMapConvolution(inputs, outputs, KERNEL_SIZES[0], outputs // inputs, _GROUPS)
        self.second = SmallMapConvolution(outputs, outputs, KERNEL_SIZES[0], 1, _GROUPS)
        self.first_norm, self.second_norm = norm(outputs), norm(outputs)
        self.shortcut = Shortcut(inputs, outputs, norm)

    def forward(self, x: Tensor) -> Tensor:
        return self._module(_Parts(self.first), _Parts(self.second), 0, x, self.shortcut(x))

    def _module(self, first: _Parts, second: _Parts, k: int, x: Tensor, shortcut: Tensor) -> Tensor:
        """The block at the kth kernel size."""
        x = F.relu(self.first_norm(first(x, KERNEL_SIZES[k])), inplace=True)
        x = self.second_norm(second(x, KERNEL_SIZES[k]))
        return F.relu(x + shortcut, inplace=True)


class SingleLayer(SingleBlock, RoutedLayer):
    """The sum of the picked modules: that block at each kernel size. They share norms and the shortcut."""

    def forward(self, x: Tensor, picked: Architecture) -> Tensor:  # type: ignore[override]
        updating = self.training and isinstance(self.first_norm, BatchNorm)
        batch_norms = (
            [nn.ModuleList([self.first_norm, self.second_norm])] * len(KERNEL_SIZES) if updating else []
        )
        module = partial(self._module, _Parts(self.first), _Parts(self.second))
        return sum_picked(module, picked, x, self.shortcut(x), batch_norms=batch_norms)

    def unused_taps(self, picked: Architecture) -> dict[Tensor, Tensor]:
        if not isinstance(picked, Tensor) and (picked[:, 0].any() or not picked.any()):
            return {}
        device, reach = self.first.weight.device, KERNEL_SIZES[0] // 2
        # Each module reaches one tap less far from the centre than the one before it.
        reached = reach - torch.as_tensor(picked, device=device).any(dim=0).byte().argmax()
        beyond = torch.arange(-reach, reach + 1, device=device).abs() > reached
        return dict.fromkeys([self.first.weight, self.second.weight], beyond | beyond[:, None])

    def idle_parts(self, idle: Tensor) -> dict[nn.Module, Tensor]:
        return {self: idle.amin()}


def backbone(shape: ImageShape, width: int) -> Backbone:
    return blocks.plain_network(*resnet_shaped(SingleBlock, shape, width)), 8 * width


def meta_graph(shape: ImageShape, width: int, modules: int, norm: Norm = group_norm) -> tuple[MetaGraph, int]:
    return MetaGraph(*resnet_shaped(partial(SingleLayer, norm=norm), shape, width, norm), modules), 8 * width
