"""The plain form of a meta-graph: every module runs on every image, and a mask picks the outputs.

Its layers keep torch's default layout, and share no forward code with the routed ones. The tests check the
routed graph against it, and the benchmarks time the two.
"""

import copy

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from instaparam_core.models.compact import CompactLayer
from instaparam_core.models.meta_graph import MetaGraph
from instaparam_core.models.single import KERNEL_SIZES, SingleLayer
from instaparam_core.models.small_maps import SmallMapConvolution


def plain_copy(network: nn.Module) -> nn.Module:
    """A copy with the same weights, in torch's default layout and with its own convolution."""
    plain = copy.deepcopy(network).to(memory_format=torch.contiguous_format)
    for module in plain.modules():
        if type(module) is SmallMapConvolution:
            module.__class__ = nn.Conv2d  # type: ignore[assignment]
    return plain


class DenseGraph(nn.Module):
    def __init__(self, routed: MetaGraph, heads: nn.ModuleList) -> None:
        super().__init__()
        self.graph, self.heads = plain_copy(routed), copy.deepcopy(heads)

    def forward(self, x: Tensor, mask: Tensor, task: int) -> Tensor:
        """The logits of one task's classes. `mask` has shape (batch, layers, modules)."""
        x = self.graph.stem(x.contiguous())
        for layer, weights in zip(self.graph.layers, mask.to(x.dtype).permute(1, 2, 0), strict=True):
            weights = weights[..., None, None, None]
            total = sum(w * output for w, output in zip(weights, _module_outputs(layer, x), strict=True))
            if isinstance(layer, CompactLayer):
                if total.shape != x.shape:
                    x = F.avg_pool2d(x, 2, ceil_mode=True)
                    x = torch.cat([x, torch.zeros_like(x)], dim=1)
                total = total / weights.sum(dim=0) + x
            elif total.shape == x.shape:
                total = total + x * (weights.sum(dim=0) == 0)
            x = total
        return self.heads[task](self.graph.pool(x))


def _module_outputs(layer: nn.Module, x: Tensor) -> list[Tensor]:
    if isinstance(layer, CompactLayer):
        x = x - x.mean(dim=1, keepdim=True)
    if not isinstance(layer, SingleLayer):
        return [branch(x) for branch in layer.branches]

    def part(convolution: nn.Conv2d, x: Tensor, size: int) -> Tensor:
        taps = slice(3 - size // 2, 4 + size // 2)
        return F.conv2d(x, convolution.weight[..., taps, taps], None, convolution.stride, size // 2, groups=4)

    shortcut = layer.shortcut(x)
    outputs = []
    for size in KERNEL_SIZES:
        hidden = F.relu(layer.first_norm(part(layer.first, x, size)))
        outputs.append(F.relu(layer.second_norm(part(layer.second, hidden, size)) + shortcut))
    return outputs
