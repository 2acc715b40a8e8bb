"""Convolution for a CPU, where a few small maps meet a large kernel.

torch's CPU convolution repacks the kernel at every call, which in the deep layers costs more than the
arithmetic. There the maps' patches are multiplied with the kernel as it lies in memory.
"""

from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class SmallMapConvolution(nn.Conv2d):
    """Without bias, and padded so that only the stride changes a map's size."""

    def __init__(self, inputs: int, outputs: int, size: int, stride: int) -> None:
        super().__init__(inputs, outputs, size, stride, size // 2, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return convolve(x, self.weight, self.stride[0])


def convolve(x: Tensor, kernel: Tensor, stride: int, groups: int = 1) -> Tensor:
    (batch, channels, height, width), size = x.shape, kernel.shape[-1]
    rows, columns = -(-height // stride), -(-width // stride)
    if not x.is_cpu or batch < 2 or batch * rows * columns > 2 * len(kernel) // groups:
        return F.conv2d(x, kernel, None, stride, size // 2, groups=groups)
    pixels = F.pad(x.movedim(1, -1).reshape(-1, channels // groups), (0, 0, 0, 1))
    patches = pixels.index_select(0, _patch_sources(batch, height, width, size, stride, groups))
    if groups == 1:
        patches = patches.view(batch, rows, columns, size * size, channels)
        patches, kernel = (patches.mT, kernel) if kernel.is_contiguous() else (patches, kernel.movedim(1, -1))
        return F.linear(patches.flatten(3), kernel.flatten(1)).movedim(-1, 1)
    weights = kernel.movedim(1, -1).reshape(groups, len(kernel) // groups, -1)
    # In this order, the kernel's gradient comes out in the kernel's own layout.
    products = weights @ patches.view(groups, batch * rows * columns, -1).mT
    return products.view(-1, batch, rows, columns).movedim(0, 1).contiguous(memory_format=torch.channels_last)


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
