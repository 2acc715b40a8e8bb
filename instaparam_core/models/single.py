"""InstAParam-single: a layer's modules are the nested, centred parts of one superkernel."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from instaparam_core.learner import StreamInfo
from instaparam_core.models.blocks import conv_norm, norm
from instaparam_core.models.meta_graph import Architecture, MetaGraph, RoutedLayer
from instaparam_core.models.paper import resnet_shaped

KERNEL_SIZES = (7, 5, 3, 1)


def centre(kernel: Tensor, size: int) -> Tensor:
    """A view of the middle `size` × `size` taps."""
    margin = (kernel.shape[-1] - size) // 2
    return kernel[..., margin : margin + size, margin : margin + size] if margin else kernel


class Superkernel(nn.Conv2d):
    """A 7×7 convolution that can be applied as any of its centred parts, whose gradients add up."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__(inputs, outputs, KERNEL_SIZES[0], stride, groups=4, bias=False)

    def part(self, x: Tensor, size: int) -> Tensor:
        # Taps further out than the map is wide would only ever meet padding.
        size = min(size, 2 * max(x.shape[2:]) - 1)
        return F.conv2d(x, centre(self.weight, size), None, self.stride, size // 2, 1, self.groups)


class SingleLayer(RoutedLayer):
    """The sum of the picked modules, each a residual block. They share norms and the shortcut."""

    def __init__(self, inputs: int, outputs: int, modules: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.first, self.first_norm = Superkernel(inputs, outputs, stride), norm(outputs)
        self.second, self.second_norm = Superkernel(outputs, outputs, 1), norm(outputs)
        self.shortcut = nn.Sequential(*conv_norm(inputs, outputs, size=1, stride=2) if stride > 1 else [])

    def branch(self, module: int, *inputs: Tensor) -> Tensor:
        x, shortcut = inputs
        size = KERNEL_SIZES[module]
        x = F.relu(self.first_norm(self.first.part(x, size)), inplace=True)
        return F.relu(self.second_norm(self.second.part(x, size)) + shortcut, inplace=True)

    def forward(self, x: Tensor, picked: Architecture) -> Tensor:
        return self.sum_picked(picked, x, self.shortcut(x))

    def resting_taps(self, picked: Architecture) -> dict[Tensor, Tensor]:
        largest = KERNEL_SIZES[picked.any(axis=0).argmax()]
        if largest == KERNEL_SIZES[0]:
            return {}
        resting = torch.ones(self.first.kernel_size, dtype=torch.bool, device=self.first.weight.device)
        centre(resting, largest).fill_(False)
        return {self.first.weight: resting, self.second.weight: resting}


def single_graph(stream_info: StreamInfo, width: int, modules: int) -> MetaGraph:
    return resnet_shaped(SingleLayer, stream_info, width, modules)
