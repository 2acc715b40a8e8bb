"""The controller: a small network that gives each image a probability for every module."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from instaparam_core.models.blocks import (
    Backbone,
    GridPool,
    ImageShape,
    Shortcut,
    channels_last,
    conv_norm,
    halved,
)


class Controller(nn.Module):
    """Maps images to probabilities of shape (batch, layers, modules).

    `penalty`, of shape (layers, modules), is the exploration penalty of the controller's task. It
    is held here so that a copy kept for testing routes as the original did.
    """

    penalty: Tensor

    def __init__(self, body: nn.Module, features: int, shape: tuple[int, int], bias: float) -> None:
        super().__init__()
        self.body = body
        self.output = nn.Linear(features, shape[0] * shape[1])
        nn.init.constant_(self.output.bias, bias)
        self.register_buffer("penalty", torch.zeros(shape))
        self.to(memory_format=torch.channels_last)

    @torch.no_grad()
    def favour_least_penalised(self, lead: float) -> None:
        """Adds `lead` to the bias of each layer's least penalised module.

        Otherwise a task's images scatter over many modules, and each module learns from too few.
        """
        favourites = F.one_hot(self.penalty.argmin(dim=1), self.penalty.shape[1])
        self.output.bias.add_(lead * favourites.flatten())

    def forward(self, x: Tensor) -> Tensor:
        features = self.body(channels_last(x))
        return torch.sigmoid(self.output(features)).view(-1, *self.penalty.shape)


def small_controller(image_shape: ImageShape) -> Backbone:
    channels, rows, columns = image_shape
    pool = GridPool(halved(rows, 2), halved(columns, 2), cells=2)
    first, second = conv_norm(channels, 16, stride=2), conv_norm(16, 32, stride=2)
    return nn.Sequential(*first, nn.ReLU(inplace=True), *second, nn.ReLU(inplace=True), pool), 32 * pool.cells


def resnet_controller(image_shape: ImageShape) -> Backbone:
    channels, rows, columns = image_shape
    widths = [16, 16, 32, 64] + ([128] if min(rows, columns) >= 64 else [])
    strides = len(widths) - 2
    body = nn.Sequential(
        *conv_norm(channels, 16),
        nn.ReLU(inplace=True),
        *(_ResidualBlock(inputs, outputs) for inputs, outputs in pairwise(widths)),
        GridPool(halved(rows, strides), halved(columns, strides), cells=1),
    )
    return body, widths[-1]


class _ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.residual = nn.Sequential(
            *conv_norm(inputs, outputs, stride=stride), nn.ReLU(inplace=True), *conv_norm(outputs, outputs)
        )
        self.shortcut = Shortcut(inputs, outputs)

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.residual(x) + self.shortcut(x), inplace=True)
