"""The paper's model: the shape of ResNet-18, with five modules a layer and no shortcuts."""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import TypeVar

import torch.nn.functional as F
from torch import Tensor, nn

from instaparam_core.models import side_by_side
from instaparam_core.models.blocks import (
    Backbone,
    BatchNorm,
    GridPool,
    ImageShape,
    Norm,
    conv_norm,
    group_norm,
    halved,
    plain_network,
)
from instaparam_core.models.meta_graph import Architecture, MetaGraph, RoutedLayer, sum_picked
from instaparam_core.models.small_maps import SmallMapConvolution

_GROUPS = (1, 2, 8, 1, 2)

Layer = TypeVar("Layer", bound=nn.Module)


class PaperLayer(RoutedLayer):
    """The sum of the picked modules, which differ in the groups of their second convolution."""

    def __init__(self, inputs: int, outputs: int, modules: int, norm: Norm) -> None:
        super().__init__()
        self.branches = nn.ModuleList(_module(inputs, outputs, groups, norm) for groups in _GROUPS[:modules])
        self._batch_norm = norm is BatchNorm

    def forward(self, x: Tensor, picked: Architecture) -> Tensor:
        if isinstance(picked, Tensor):
            return side_by_side.weighted_sum(self._all_modules(x, picked), picked)
        batch_norms = list(self.branches) if self._batch_norm and self.training else []
        return sum_picked(lambda k, rows: self.branches[k](rows), picked, x, batch_norms=batch_norms)

    def _all_modules(self, x: Tensor, picked: Tensor) -> Tensor:
        firsts, first_norms, _, seconds, second_norms, _ = zip(*self.branches, strict=True)
        x = F.relu(side_by_side.normed(first_norms, side_by_side.convolved(firsts, x), picked), inplace=True)
        x = side_by_side.convolved_apart(seconds, x)
        return F.relu(side_by_side.normed(second_norms, x, picked), inplace=True)


def backbone(shape: ImageShape, width: int) -> Backbone:
    return plain_network(*resnet_shaped(_module, shape, width)), 8 * width


def meta_graph(shape: ImageShape, width: int, modules: int, norm: Norm = group_norm) -> tuple[MetaGraph, int]:
    layer = partial(PaperLayer, modules=modules, norm=norm)
    return MetaGraph(*resnet_shaped(layer, shape, width, norm), modules), 8 * width


def resnet_shaped(
    layer: Callable[[int, int], Layer], shape: ImageShape, width: int, norm: Norm = group_norm
) -> tuple[nn.Module, list[Layer], nn.Module]:
    """A stem, eight layers and a pool. The 3rd, 5th and 7th layers double the channels and halve the map."""
    channels, rows, columns = shape
    stem = nn.Sequential(*conv_norm(channels, width, norm=norm), nn.ReLU(inplace=True))
    layers = [layer(width * a, width * b) for a, b in pairwise((1, 1, 1, 2, 2, 4, 4, 8, 8))]
    return stem, layers, GridPool(halved(rows, 3), halved(columns, 3), cells=1)


def _module(inputs: int, outputs: int, groups: int = 1, norm: Norm = group_norm) -> nn.Module:
    return nn.Sequential(
        SmallMapConvolution(inputs, outputs, 3, outputs // inputs),
        norm(outputs),
        nn.ReLU(inplace=True),
        SmallMapConvolution(outputs, outputs, 3, 1, math.gcd(groups, outputs)),
        norm(outputs),
        nn.ReLU(inplace=True),
    )
