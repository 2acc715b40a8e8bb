"""The paper's meta-graph: the shape of ResNet-18, with five modules a layer and no shortcuts."""

import math
from collections.abc import Callable
from itertools import pairwise

from torch import Tensor, nn

from instaparam_core.learner import StreamInfo
from instaparam_core.models.blocks import GridPool, conv_norm, halved
from instaparam_core.models.meta_graph import Architecture, MetaGraph, RoutedLayer, sum_picked

_GROUPS = (1, 2, 8, 1, 2)


class PaperLayer(RoutedLayer):
    """The sum of the picked modules, which differ in the groups of their second convolution."""

    def __init__(self, inputs: int, outputs: int, modules: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            nn.Sequential(
                *conv_norm(inputs, outputs, stride=outputs // inputs),
                nn.ReLU(inplace=True),
                *conv_norm(outputs, outputs, groups=math.gcd(groups, outputs)),
                nn.ReLU(inplace=True),
            )
            for groups in _GROUPS[:modules]
        )

    def forward(self, x: Tensor, picked: Architecture) -> Tensor:
        return sum_picked(lambda k, rows: self.branches[k](rows), picked, x)


def resnet_shaped(
    layer: Callable[[int, int, int], RoutedLayer], stream_info: StreamInfo, width: int, modules: int
) -> MetaGraph:
    """Eight layers, of which the 3rd, 5th and 7th double the channels and halve the map."""
    channels, rows, columns = stream_info.image_shape
    widths = [width * factor for factor in (1, 1, 1, 2, 2, 4, 4, 8, 8)]
    return MetaGraph(
        stem=nn.Sequential(*conv_norm(channels, width), nn.ReLU(inplace=True)),
        layers=[layer(inputs, outputs, modules) for inputs, outputs in pairwise(widths)],
        modules=modules,
        pool=GridPool(halved(rows, 3), halved(columns, 3), cells=1),
        features=widths[-1],
        stream_info=stream_info,
    )


def paper_graph(stream_info: StreamInfo, width: int, modules: int) -> MetaGraph:
    return resnet_shaped(PaperLayer, stream_info, width, modules)
