"""What the compact model is on features: residual layers whose modules are dense, and a dense controller."""

import math

import torch
from torch import Tensor, nn

from instaparam_core.models.blocks import Backbone, ImageShape, group_norm
from instaparam_core.models.fitted import FittedOnce
from instaparam_core.models.meta_graph import Architecture, MetaGraph, RoutedLayer, mean_picked

_LAYERS = 2
_CONTROLLER_UNITS = 32


class DenseLayer(RoutedLayer):
    """The features, plus the mean of the picked modules. Each module has one hidden layer."""

    def __init__(self, features: int, units: int, modules: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            nn.Sequential(nn.Linear(features, units), nn.GELU(), nn.Linear(units, features))
            for _ in range(modules)
        )

    def forward(self, x: Tensor, picked: Architecture) -> Tensor:
        return x + mean_picked(self.branches, picked, x)


class Rescaled(FittedOnce):
    """Flattens features, and divides them by the root mean square of the first training batch.

    One learning rate then suits every encoder. A norm would also discard the length of each row, which
    is much of what a row of few columns holds.
    """

    scale: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("scale", torch.ones(()))

    def forward(self, x: Tensor) -> Tensor:
        if torch.is_grad_enabled() and not self._is_fitted():
            scale = x.detach().double().square().mean().sqrt()
            self.scale.copy_(torch.where(scale > 0, scale, 1))
            self._mark_fitted()
        return x.flatten(1) / self.scale


def meta_graph(shape: ImageShape, width: int, modules: int) -> tuple[MetaGraph, int]:
    features = math.prod(shape)
    layers = [DenseLayer(features, width, modules) for _ in range(_LAYERS)]
    return MetaGraph(Rescaled(), layers, nn.Identity(), modules), features


def controller_body(shape: ImageShape) -> Backbone:
    hidden = nn.Linear(math.prod(shape), _CONTROLLER_UNITS)
    return nn.Sequential(nn.Flatten(), hidden, group_norm(_CONTROLLER_UNITS), nn.ReLU()), _CONTROLLER_UNITS
