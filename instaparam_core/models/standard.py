"""The networks of most papers: an MLP, and ResNet-18 for small images."""

import math
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from instaparam_core.models.blocks import Backbone, BatchNorm, ImageShape, Shortcut, conv_norm


def identity(shape: ImageShape, _: int) -> Backbone:
    return _FlatFloats(), math.prod(shape)


def mlp(shape: ImageShape, width: int) -> Backbone:
    hidden = [nn.Linear(math.prod(shape), width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()]
    return nn.Sequential(_FlatFloats(), *hidden), width


def resnet18(shape: ImageShape, width: int) -> Backbone:
    """With a 3×3 stem and no max pooling, as it is trained on CIFAR."""
    widths = [width * factor for factor in (1, 1, 1, 2, 2, 4, 4, 8, 8)]
    blocks = [_Block(inputs, outputs) for inputs, outputs in pairwise(widths)]
    return nn.Sequential(_conv_norm(shape[0], width), nn.ReLU(), *blocks, _MeanOfMap()), widths[-1]


class _FlatFloats(nn.Module):
    """Flattens the inputs. Integers become floats, since these networks have no embedding to look them up."""

    def forward(self, x: Tensor) -> Tensor:
        return x.flatten(1) if x.is_floating_point() else x.flatten(1).to(torch.get_default_dtype())


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first, self.second = _conv_norm(inputs, outputs, outputs // inputs), _conv_norm(outputs, outputs)
        self.shortcut = Shortcut(inputs, outputs, BatchNorm)

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.second(F.relu(self.first(x), inplace=True)) + self.shortcut(x), inplace=True)


def _conv_norm(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(*conv_norm(inputs, outputs, stride=stride, norm=BatchNorm))


class _MeanOfMap(nn.Module):
    """Adaptive pooling would do the same, but torch does not promise that it is deterministic on CUDA."""

    def forward(self, x: Tensor) -> Tensor:
        return x.mean(dim=(2, 3))
