"""A network of L layers of K modules, in which each image passes through its own modules only."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

Architecture = NDArray[np.bool_]
"""Which modules each image passes through: (batch, layers, modules), or (batch, modules) for one layer.

It is a numpy array on every device, since it decides which operations are launched.
"""


def sum_picked(
    module: Callable[..., Tensor], picked: Architecture, *inputs: Tensor, whole_batch: bool = False
) -> Tensor:
    """For each image, the sum of `module(k, *inputs)` over the modules k that it picked.

    A module that no image picked is never called, so its gradient stays None. Under `whole_batch`, the
    others are given every image, as BatchNorm needs for its statistics.
    """
    counts = picked.sum(axis=0).tolist()
    terms = [module(k, *inputs) for k, count in enumerate(counts) if count == len(picked)]
    if partly := {k: picked[:, k] for k, count in enumerate(counts) if 0 < count < len(picked)}:
        # Gathering saves arithmetic, which is what limits a CPU. Masking saves calls, which limit a GPU.
        gather = inputs[0].is_cpu and not whole_batch
        terms.append((_sum_gathered if gather else _sum_masked)(module, partly, inputs))
    return sum(terms[1:], terms[0])


def _sum_gathered(
    module: Callable[..., Tensor], images_of: dict[int, NDArray[np.bool_]], inputs: Sequence[Tensor]
) -> Tensor:
    """Runs each module on its own images. Rows are moved as (height, width, channels): channels-last."""
    total: Tensor | None = None
    for k, picked in images_of.items():
        rows = torch.from_numpy(np.flatnonzero(picked)).to(inputs[0].device)
        own = (x.permute(0, 2, 3, 1).index_select(0, rows).permute(0, 3, 1, 2) for x in inputs)
        output = module(k, *own).permute(0, 2, 3, 1)
        if total is None:
            total = output.new_zeros(len(picked), *output.shape[1:])
        total.index_add_(0, rows, output)
    return cast(Tensor, total).permute(0, 3, 1, 2)


def _sum_masked(
    module: Callable[..., Tensor], images_of: dict[int, NDArray[np.bool_]], inputs: Sequence[Tensor]
) -> Tensor:
    """Runs each module on all images, and keeps the outputs of its own."""
    masks = torch.from_numpy(np.stack(list(images_of.values()))[..., None, None, None]).to(inputs[0])
    terms: list[Tensor] = [mask * module(k, *inputs) for k, mask in zip(images_of, masks, strict=True)]
    return sum(terms[1:], terms[0])


class RoutedLayer(nn.Module, ABC):
    """K modules, of which some image picks at least one."""

    @abstractmethod
    def forward(self, x: Tensor, picked: Architecture) -> Tensor: ...

    def unused_taps(self, picked: Architecture) -> dict[Tensor, Tensor]:
        """Where modules share a parameter: a mask of its entries that no picked module uses."""
        return {}


class MetaGraph(nn.Module):
    """A backbone whose layers are routed. An image skips a layer in which it has no module."""

    def __init__(self, stem: nn.Module, layers: Sequence[RoutedLayer], pool: nn.Module, modules: int) -> None:
        super().__init__()
        self.stem = stem
        self.layers = nn.ModuleList(layers)
        self.pool = pool
        self.shape = (len(layers), modules)
        # A module gets few images, so converting its kernel to their layout at each call would be costly.
        self.to(memory_format=torch.channels_last)

    def forward(self, x: Tensor, architecture: Architecture) -> Tensor:
        return self.from_stem(self.stem(x.contiguous(memory_format=torch.channels_last)), architecture)

    def from_stem(self, x: Tensor, architecture: Architecture) -> Tensor:
        entering = np.asarray(architecture.any(axis=2))
        for index, (layer, count) in enumerate(zip(self.layers, entering.sum(axis=0).tolist(), strict=True)):
            if count == len(x):
                x = layer(x, architecture[:, index])
            elif count:
                mask = torch.from_numpy(entering[:, index, None, None, None]).to(x.device)
                x = torch.where(mask, layer(x, architecture[:, index]), x)
        features: Tensor = self.pool(x)
        return features

    def all_modules(self, batch: int) -> Architecture:
        return np.ones((batch, *self.shape), dtype=np.bool_)

    def unused_taps(self, architecture: Architecture) -> dict[Tensor, Tensor]:
        return {
            parameter: mask
            for index, layer in enumerate(self.layers)
            for parameter, mask in cast(RoutedLayer, layer).unused_taps(architecture[:, index]).items()
        }
