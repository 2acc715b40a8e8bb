"""The compact meta-graph: four residual layers of one-convolution modules."""

from itertools import pairwise

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from instaparam_core.learner import StreamInfo
from instaparam_core.models.blocks import GridPool, conv_norm, halved
from instaparam_core.models.meta_graph import Architecture, MetaGraph, RoutedLayer, sum_picked


class CompactLayer(RoutedLayer):
    """The ReLU of the picked modules' mean plus a shortcut that has no parameters."""

    def __init__(self, inputs: int, outputs: int, modules: int) -> None:
        super().__init__()
        self.added_channels = outputs - inputs
        stride = 2 if self.added_channels else 1
        self.branches = nn.ModuleList(
            nn.Sequential(*conv_norm(inputs, outputs, stride=stride), nn.ReLU(inplace=True))
            for _ in range(modules)
        )

    def forward(self, x: Tensor, picked: Architecture) -> Tensor:
        mean = sum_picked(lambda k, rows: self.branches[k](rows), picked, x)
        counts = picked.sum(axis=1, dtype=np.float32)
        if counts.max() > 1:
            mean = mean / torch.from_numpy(counts).to(x.device).view(-1, 1, 1, 1)
        if self.added_channels:
            x = F.pad(F.avg_pool2d(x, 2, ceil_mode=True), (0, 0, 0, 0, 0, self.added_channels))
        # Both terms come out of ReLUs, so the ReLU of their sum is the sum itself.
        return mean + x


def compact_graph(stream_info: StreamInfo, width: int, modules: int) -> MetaGraph:
    channels, rows, columns = stream_info.image_shape
    convolution, normalisation = conv_norm(channels, width)
    widths = [width, width, 2 * width, 4 * width, 8 * width]
    pool = GridPool(halved(rows, 4), halved(columns, 4), cells=2)
    return MetaGraph(
        stem=nn.Sequential(
            convolution, nn.MaxPool2d(2, ceil_mode=True), normalisation, nn.ReLU(inplace=True)
        ),
        layers=[CompactLayer(inputs, outputs, modules) for inputs, outputs in pairwise(widths)],
        modules=modules,
        pool=pool,
        features=widths[-1] * pool.cells,
        stream_info=stream_info,
    )
