"""A network of L layers of K modules, in which each image passes through its own modules only."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from instaparam_core.models.blocks import channels_last
from instaparam_core.models.small_maps import SmallMapConvolution

Routed = NDArray[np.bool_]
Architecture = Routed | Tensor
"""Which modules each image passes through: (batch, layers, modules), or (batch, modules) for one layer.

A numpy array routes: it decides which operations are launched, and a module that no image picked is not
called. A tensor masks: every module runs on every image, so the step is static. The outputs are the same.
"""


def sum_picked(
    module: Callable[..., Tensor],
    picked: Architecture,
    *inputs: Tensor,
    batch_norms: Sequence[nn.Module] = (),
) -> Tensor:
    """For each image, the sum of `module(k, *inputs)` over the modules k that it picked.

    `batch_norms` has, for each k, what holds the statistics that it updates. Modules are then given every
    image, and one that no image picked leaves its statistics as they are.
    """
    if isinstance(picked, Tensor):
        return _sum_all(module, picked, inputs, batch_norms)
    counts = [sum(images) for images in picked.T.tolist()]
    if batch_norms:
        return _sum_masked(module, {k: picked[:, k] for k, count in enumerate(counts) if count}, inputs)
    terms = [module(k, *inputs) for k, count in enumerate(counts) if count == len(picked)]
    if partly := {k: picked[:, k] for k, count in enumerate(counts) if 0 < count < len(picked)}:
        # Gathering saves arithmetic, which is what limits a CPU. Masking saves calls, which limit a GPU.
        terms.append((_sum_gathered if inputs[0].is_cpu else _sum_masked)(module, partly, inputs))
    return sum(terms[1:], terms[0])


def mean_picked(branches: nn.ModuleList, picked: Architecture, x: Tensor) -> Tensor:
    """For each image, the mean output of the modules that it picked."""
    total = sum_picked(lambda k, rows: branches[k](rows), picked, x)
    if isinstance(picked, Tensor):
        return total / _broadcast(picked.sum(dim=1).clamp(min=1), x)
    counts = [max(1, sum(modules)) for modules in picked.tolist()]
    if max(counts) == 1:
        return total
    return total / _broadcast(torch.tensor(counts, dtype=torch.float32, device=x.device), x)


def _broadcast(values: Tensor, x: Tensor) -> Tensor:
    """Adds an axis of length 1 for each axis of one image of `x`, be that a map or a row of features."""
    return values.view(*values.shape, *[1] * (x.ndim - 1))


def _sum_all(
    module: Callable[..., Tensor], picked: Tensor, inputs: Sequence[Tensor], batch_norms: Sequence[nn.Module]
) -> Tensor:
    terms: list[Tensor] = []
    for k, (mask, used) in enumerate(zip(_broadcast(picked.T, inputs[0]), picked.any(dim=0), strict=True)):
        # Through `data`, since autograd has saved the statistics, and would refuse a change to them.
        before = [(held.data, held.clone()) for held in batch_norms[k].buffers()] if batch_norms else []
        terms.append(mask * module(k, *inputs))
        for held, values in before:
            torch.where(used, held, values, out=held)
    return sum(terms[1:], terms[0])


def _sum_gathered(
    module: Callable[..., Tensor], images_of: dict[int, Routed], inputs: Sequence[Tensor]
) -> Tensor:
    """Runs each module on its own images. Rows are moved as (height, width, channels): channels-last."""
    total: Tensor | None = None
    for k, picked in images_of.items():
        rows = torch.from_numpy(np.flatnonzero(picked)).to(inputs[0].device)
        own = (x.movedim(1, -1).index_select(0, rows).movedim(-1, 1) for x in inputs)
        output = module(k, *own).movedim(1, -1)
        if total is None:
            total = output.new_zeros(len(picked), *output.shape[1:])
        total.index_add_(0, rows, output)
    return cast(Tensor, total).movedim(-1, 1)


def _sum_masked(
    module: Callable[..., Tensor], images_of: dict[int, Routed], inputs: Sequence[Tensor]
) -> Tensor:
    """Runs each module on all images, and keeps the outputs of its own."""
    masks = _broadcast(torch.from_numpy(np.stack(list(images_of.values()))).to(inputs[0]), inputs[0])
    terms: list[Tensor] = [mask * module(k, *inputs) for k, mask in zip(images_of, masks, strict=True)]
    return sum(terms[1:], terms[0])


class RoutedLayer(nn.Module, ABC):
    """K modules, of which some image picks at least one."""

    @abstractmethod
    def forward(self, x: Tensor, picked: Architecture) -> Tensor: ...

    def unused_taps(self, picked: Architecture) -> dict[Tensor, Tensor]:
        """Where modules share a parameter: a mask of its entries that no picked module uses."""
        return {}

    def idle_parts(self, idle: Tensor) -> dict[nn.Module, Tensor]:
        """By the part that holds their weights, whether modules are idle. `idle` has a 0 or 1 for each."""
        return dict(zip(cast(nn.ModuleList, self.branches), idle, strict=True))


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
        for part in self.layers.modules():
            if isinstance(part, SmallMapConvolution):
                part.routed = True

    def forward(self, x: Tensor, architecture: Architecture) -> Tensor:
        return self.from_stem(self.stem(channels_last(x)), architecture)

    def from_stem(self, x: Tensor, architecture: Architecture) -> Tensor:
        walk = self._masked if isinstance(architecture, Tensor) else self._routed
        features: Tensor = self.pool(walk(x, architecture))  # type: ignore[arg-type]
        return features

    def _routed(self, x: Tensor, architecture: Routed) -> Tensor:
        for layer, picked in zip(self.layers, architecture.swapaxes(0, 1), strict=True):
            entering = list(map(any, picked.tolist()))  # on so few values, Python is faster than numpy
            if all(entering):
                x = layer(x, picked)
            elif any(entering):
                mask = _broadcast(torch.tensor(entering, device=x.device), x)
                x = torch.where(mask, layer(x, picked), x)
        return x

    def _masked(self, x: Tensor, architecture: Tensor) -> Tensor:
        entering = _broadcast(architecture.any(dim=2), x)
        for index, layer in enumerate(self.layers):
            output = layer(x, architecture[:, index])
            # No image can skip a layer that changes the shape of its map.
            x = torch.where(entering[:, index], output, x) if output.shape == x.shape else output
        return x

    def idle_parts(self, architecture: Tensor) -> dict[nn.Module, Tensor]:
        """For the optimiser of a static step."""
        layers = zip(self.layers, (~architecture.any(dim=0)).float(), strict=True)
        return {
            part: flag
            for layer, idle in layers
            for part, flag in cast(RoutedLayer, layer).idle_parts(idle).items()
        }

    def unused_taps(self, architecture: Architecture) -> dict[Tensor, Tensor]:
        return {
            parameter: mask
            for index, layer in enumerate(self.layers)
            for parameter, mask in cast(RoutedLayer, layer).unused_taps(architecture[:, index]).items()
        }
