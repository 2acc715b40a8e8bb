"""InstAParam-single: a layer's modules are the nested, centred parts of one superkernel."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from instaparam_core.learner import StreamInfo
from instaparam_core.models.blocks import conv_norm, norm
from instaparam_core.models.convolution import Convolution, convolve
from instaparam_core.models.meta_graph import Architecture, MetaGraph, RoutedLayer, sum_picked
from instaparam_core.models.paper import resnet_shaped

KERNEL_SIZES = (7, 5, 3, 1)
_GROUPS = 4


def centre(kernel: Tensor, size: int) -> Tensor:
    """A view of the middle taps of a kernel of shape (outputs, size, size, inputs)."""
    margin = (kernel.shape[1] - size) // 2
    return kernel[:, margin : margin + size, margin : margin + size] if margin > 0 else kernel


def parts(superkernel: Tensor, side: int) -> list[Tensor]:
    """A view for each module, without the taps that would only meet the padding of a map of that side.

    Each is a view of the one before, so that a small part's gradient is not padded to full size.
    """
    views = [superkernel]
    for size in KERNEL_SIZES:
        views.append(centre(views[-1], min(size, 2 * side - 1)))
    return views[1:]


class SingleLayer(RoutedLayer):
    """The sum of the picked modules, each a residual block. They share norms and the shortcut."""

    def __init__(self, inputs: int, outputs: int, modules: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.first = Convolution(inputs, outputs, KERNEL_SIZES[0], stride, _GROUPS)
        self.second = Convolution(outputs, outputs, KERNEL_SIZES[0], 1, _GROUPS)
        self.first_norm, self.second_norm = norm(outputs), norm(outputs)
        self.shortcut = nn.Sequential(*conv_norm(inputs, outputs, size=1, stride=2) if stride > 1 else [])

    def forward(self, x: Tensor, picked: Architecture) -> Tensor:
        shortcut = self.shortcut(x)
        first = parts(self.first.kernel, max(x.shape[2:]))
        second = parts(self.second.kernel, max(shortcut.shape[2:]))

        def module(k: int, x: Tensor, shortcut: Tensor) -> Tensor:
            x = F.relu(self.first_norm(convolve(x, first[k], self.first.stride, _GROUPS)), inplace=True)
            return F.relu(self.second_norm(convolve(x, second[k], 1, _GROUPS)) + shortcut, inplace=True)

        return sum_picked(module, picked, x, shortcut)

    def resting_taps(self, picked: Architecture) -> dict[Tensor, Tensor]:
        full, largest = KERNEL_SIZES[0], KERNEL_SIZES[picked.any(axis=0).argmax()]
        if largest == full:
            return {}
        resting = torch.ones(1, full, full, 1, dtype=torch.bool, device=self.first.kernel.device)
        centre(resting, largest).fill_(False)
        return {self.first.kernel: resting, self.second.kernel: resting}


def single_graph(stream_info: StreamInfo, width: int, modules: int) -> MetaGraph:
    return resnet_shaped(SingleLayer, stream_info, width, modules)
