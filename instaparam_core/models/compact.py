"""The compact meta-graph: four residual layers of one-convolution modules."""

from itertools import pairwise

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from instaparam_core.learner import StreamInfo
from instaparam_core.models.blocks import GridPool, conv_norm, halved, norm
from instaparam_core.models.meta_graph import Architecture, MetaGraph, RoutedLayer, sum_picked
from instaparam_core.models.whitening import WhitenedConvolution


class CompactLayer(RoutedLayer):
    """The mean of the picked modules, plus a shortcut that has no parameters.

    The modules see each pixel less its mean over the channels. On inputs that are nearly all positive,
    Adam moves the weights of a filter all one way, and little but its offset is learned.
    """

    def __init__(self, inputs: int, outputs: int, modules: int) -> None:
        super().__init__()
        self.added_channels = outputs - inputs
        stride = 2 if self.added_channels else 1
        self.branches = nn.ModuleList(
            nn.Sequential(*conv_norm(inputs, outputs, stride=stride), nn.GELU()) for _ in range(modules)
        )

    def forward(self, x: Tensor, picked: Architecture) -> Tensor:
        mean = sum_picked(lambda k, rows: self.branches[k](rows), picked, x - x.mean(dim=1, keepdim=True))
        counts = picked.sum(axis=1, dtype=np.float32)
        if counts.max() > 1:
            mean = mean / torch.from_numpy(counts).to(x.device).view(-1, 1, 1, 1)
        if self.added_channels:
            x = F.pad(F.avg_pool2d(x, 2, ceil_mode=True), (0, 0, 0, 0, 0, self.added_channels))
        return mean + x


def compact_graph(stream_info: StreamInfo, width: int, modules: int) -> MetaGraph:
    channels, rows, columns = stream_info.image_shape
    widths = [width, width, 2 * width, 4 * width, 8 * width]
    pool = GridPool(halved(rows, 4), halved(columns, 4), cells=2)
    return MetaGraph(
        stem=nn.Sequential(
            WhitenedConvolution(channels, width), nn.MaxPool2d(2, ceil_mode=True), norm(width), nn.GELU()
        ),
        layers=[CompactLayer(inputs, outputs, modules) for inputs, outputs in pairwise(widths)],
        modules=modules,
        pool=pool,
        features=widths[-1] * pool.cells,
        stream_info=stream_info,
    )
