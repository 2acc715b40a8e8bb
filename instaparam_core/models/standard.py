"""The networks of most papers: an MLP, and ResNet-18 for small images."""

import math
from itertools import pairwise

import torch.nn.functional as F
from torch import Tensor, nn

from instaparam_core.models.blocks import Backbone, BatchNorm, ImageShape


def identity(shape: ImageShape, _: int) -> Backbone:
    return nn.Flatten(), math.prod(shape)


def mlp(shape: ImageShape, width: int) -> Backbone:
    hidden = [nn.Linear(math.prod(shape), width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()]
    return nn.Sequential(nn.Flatten(), *hidden), width


def resnet18(shape: ImageShape, width: int) -> Backbone:
    """With a 3×3 stem and no max pooling, as it is trained on CIFAR."""
    widths = [width * factor for factor in (1, 1, 1, 2, 2, 4, 4, 8, 8)]
    blocks = [_Block(inputs, outputs) for inputs, outputs in pairwise(widths)]
    return nn.Sequential(_conv_norm(shape[0], width), nn.ReLU(), *blocks, _MeanOfMap()), widths[-1]


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.stride = outputs // inputs
        self.first, self.second = _conv_norm(inputs, outputs, self.stride), _conv_norm(outputs, outputs)
        self.shortcut = _conv_norm(inputs, outputs, size=1) if self.stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        # Sliced, since oneDNN's strided 1×1 convolution corrupts memory when it has few channels.
        shortcut = self.shortcut(x[:, :, :: self.stride, :: self.stride])
        return F.relu(self.second(F.relu(self.first(x), inplace=True)) + shortcut, inplace=True)


def _conv_norm(inputs: int, outputs: int, stride: int = 1, size: int = 3) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), BatchNorm(outputs))


class _MeanOfMap(nn.Module):
    """Adaptive pooling would do the same, but torch does not promise that it is deterministic on CUDA."""

    def forward(self, x: Tensor) -> Tensor:
        return x.mean(dim=(2, 3))
