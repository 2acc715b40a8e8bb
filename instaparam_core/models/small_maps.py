"""Convolution for a CPU, where a few small maps meet a large kernel.

torch's CPU convolution repacks the kernel at every call, which in the deep layers costs more than the
arithmetic. There the maps' patches are multiplied with the kernel as it lies in memory.
"""

from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_ONEDNN_ON_AVX512 = (
    torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
)
_WORTH_CONVERTING = 2**19
"""The fewest weights for which oneDNN's product makes up for moving the patches to its layout and back."""


class SmallMapConvolution(nn.Conv2d):
    """Without bias, and padded so that only the stride changes a map's size."""

    routed = False
    """Whether it is in a meta-graph, which sets this."""

    def __init__(self, inputs: int, outputs: int, size: int, stride: int, groups: int = 1) -> None:
        super().__init__(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return convolve(x, self.weight, self.stride[0], self.groups, routed=self.routed)


def convolve(x: Tensor, kernel: Tensor, stride: int, groups: int = 1, *, routed: bool = False) -> Tensor:
    (batch, channels, height, width), size = x.shape, kernel.shape[-1]
    rows, columns = -(-height // stride), -(-width // stride)
    if not x.is_cpu or batch < 2 or batch * rows * columns > len(kernel) // groups:
        return F.conv2d(x, kernel, None, stride, size // 2, groups=groups)
    pixels = F.pad(x.movedim(1, -1).reshape(-1, channels // groups), (0, 0, 0, 1))
    patches = pixels.index_select(0, _patch_sources(batch, height, width, size, stride, groups))
    patches = patches.view(groups, batch * rows * columns, size * size, -1)
    if kernel.is_contiguous():  # a patch's values take the order of the kernel's
        patches = patches.mT
    else:
        kernel = kernel.movedim(1, -1)
    linear = _linear_of_a_routed_module if routed else F.linear
    if groups == 1:
        output = linear(patches.reshape(batch * rows * columns, -1), kernel.flatten(1))
    else:
        output = torch.cat(list(map(linear, patches.flatten(2), kernel.flatten(1).chunk(groups))), dim=1)
    return output.view(batch, rows, columns, -1).movedim(-1, 1)


def _linear_of_a_routed_module(x: Tensor, weights: Tensor) -> Tensor:
    """On a Zen 5, oneDNN's product is nearly twice as fast as torch's default one. On a Zen 4 they tie.

    But it has no second derivative, which a user's method may need of a plain backbone.
    """
    in_float32 = x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if _ONEDNN_ON_AVX512 and in_float32 and weights.numel() >= _WORTH_CONVERTING:
        return F.linear(x.to_mkldnn(), weights).to_dense()
    return F.linear(x, weights)


@lru_cache(maxsize=512)
@torch.inference_mode(mode=False)
def _patch_sources(batch: int, height: int, width: int, size: int, stride: int, groups: int) -> Tensor:
    """For each (group, image, row, column, tap), the index of its (image, row, column, group) in the input.

    Taps that fall outside the map point one past the end, where there is a row of zeros.
    """
    count = batch * height * width * groups
    indices = torch.arange(count, device="cpu").view(batch, height, width, groups).movedim(-1, 0)
    padded = F.pad(indices, [size // 2] * 4, value=count)
    return padded.unfold(2, size, stride).unfold(3, size, stride).flatten()
