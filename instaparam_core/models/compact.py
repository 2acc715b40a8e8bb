"""The compact model: four residual layers of one-convolution modules."""

from itertools import pairwise

import torch.nn.functional as F
from torch import Tensor, nn

from instaparam_core.models import blocks, side_by_side
from instaparam_core.models.blocks import Backbone, GridPool, ImageShape, group_norm, halved
from instaparam_core.models.meta_graph import Architecture, MetaGraph, RoutedLayer, mean_picked
from instaparam_core.models.small_maps import SmallMapConvolution
from instaparam_core.models.whitening import WhitenedConvolution

_WIDTHS = (1, 1, 2, 4, 8)


class CompactBlock(nn.Module):
    """One module, plus a shortcut that has no parameters."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.residual = _module(inputs, outputs)

    def forward(self, x: Tensor) -> Tensor:
        return _plus_shortcut(self.residual(_centred(x)), x)


class CompactLayer(RoutedLayer):
    """The mean of the picked modules, plus that shortcut."""

    def __init__(self, inputs: int, outputs: int, modules: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(_module(inputs, outputs) for _ in range(modules))

    def forward(self, x: Tensor, picked: Architecture) -> Tensor:
        if isinstance(picked, Tensor):
            convolutions, norms, _ = zip(*self.branches, strict=True)
            wide = side_by_side.normed(norms, side_by_side.convolved(convolutions, _centred(x)), picked)
            shares = picked / picked.sum(dim=1, keepdim=True).clamp(min=1)
            return _plus_shortcut(side_by_side.weighted_sum(F.gelu(wide), shares), x)
        return _plus_shortcut(mean_picked(self.branches, picked, _centred(x)), x)


def backbone(shape: ImageShape, width: int) -> Backbone:
    stem, pool = _stem_and_pool(shape, width)
    layers = [CompactBlock(width * a, width * b) for a, b in pairwise(_WIDTHS)]
    return blocks.plain_network(stem, layers, pool), width * _WIDTHS[-1] * pool.cells


def meta_graph(shape: ImageShape, width: int, modules: int) -> tuple[MetaGraph, int]:
    stem, pool = _stem_and_pool(shape, width)
    layers = [CompactLayer(width * a, width * b, modules) for a, b in pairwise(_WIDTHS)]
    return MetaGraph(stem, layers, pool, modules), width * _WIDTHS[-1] * pool.cells


def _stem_and_pool(shape: ImageShape, width: int) -> tuple[nn.Module, GridPool]:
    channels, rows, columns = shape
    stem = [
        WhitenedConvolution(channels, width),
        nn.MaxPool2d(2, ceil_mode=True),
        group_norm(width),
        nn.GELU(),
    ]
    return nn.Sequential(*stem), GridPool(halved(rows, 4), halved(columns, 4), cells=2)


def _module(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        SmallMapConvolution(inputs, outputs, 3, outputs // inputs), group_norm(outputs), nn.GELU()
    )


def _centred(x: Tensor) -> Tensor:
    """Subtracts each pixel's mean over the channels.

    After a GELU nearly all inputs are positive. Adam would then move all of a filter's weights the same way,
    and the filter would learn little.
    """
    # This equals x - x.mean(…), whose backward pass goes over the whole map twice more.
    return x + x.sum(dim=1, keepdim=True) * (-1 / x.shape[1])


def _plus_shortcut(output: Tensor, x: Tensor) -> Tensor:
    if added_channels := output.shape[1] - x.shape[1]:
        x = F.pad(F.avg_pool2d(x, 2, ceil_mode=True), (0, 0, 0, 0, 0, added_channels))
    return output + x
