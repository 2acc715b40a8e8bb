"""Turns stored images and features into a learner's input."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from instaparam_core import gpu
from instaparam_core.data.dataset import Images
from instaparam_core.data.normalisation import Normalisation

_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Normaliser:
    """Makes tensors of stored images (count, height, width, channels), with their channels first.

    Features have no `mean` and `std`, and keep their values and their layout.
    """

    mean: Tensor | None = None
    std: Tensor | None = None

    @classmethod
    def of(cls, first: Images, own: Normalisation | None, wanted: bool | None) -> Self:
        """`first` are images of the first task, `own` is how they came, and `wanted` is `data.normalise`."""
        channels = first.shape[-1]
        if wanted or (wanted is None and own is None):
            mean, std = _statistics(first)
        else:
            mean, std = np.zeros(channels), np.full(channels, 255.0 if first.dtype == np.uint8 else 1.0)
        return cls(*(torch.tensor(values, dtype=torch.float32).view(-1, 1, 1) for values in (mean, std)))

    def __call__(self, images: Images, device: torch.device = _CPU) -> Tensor:
        """Bytes are sent as they are, and become floats on the device."""
        if self.mean is None or self.std is None:
            rows = np.array(images, dtype=np.int64 if images.dtype.kind in "iu" else np.float32, order="C")
            return gpu.send(torch.from_numpy(rows), device)
        stored = np.array(images, dtype=np.uint8 if images.dtype == np.uint8 else np.float32)
        x = gpu.send(torch.from_numpy(stored), device).movedim(-1, 1)
        x = x.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
        return x.sub_(gpu.send(self.mean, device)).div_(gpu.send(self.std, device))

    def on_the_scale_of(self, black: Tensor, white: Tensor) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """The mean and the standard deviation, if pixels ran from 0 to 1."""
        if self.mean is None or self.std is None:
            return (0.0,), (1.0,)
        mean, std = (self.mean.flatten() - black) / (white - black), self.std.flatten() / (white - black)
        return tuple(mean.tolist()), tuple(std.tolist())


def black_and_white(first: Images, own: Normalisation | None, wanted: bool | None) -> Tensor:
    """Floats may be on any scale. Unless that is known, or they fit into 0 to 1, it is taken from them."""
    if own and (own.known or not wanted):
        return torch.tensor([own.black, own.white], dtype=torch.float32)
    ends = (0, 255) if first.dtype == np.uint8 else (min(first.min(), 0), max(first.max(), 1))
    return torch.tensor([[float(end)] for end in ends], dtype=torch.float32)


@dataclass(frozen=True)
class Standardiser:
    """Gives each column of features the mean 0 and the variance 1. It comes before a task's permutation."""

    mean: Tensor
    std: Tensor

    @classmethod
    def fit(cls, rows: Images) -> Self:
        return cls(*map(torch.from_numpy, _statistics(rows)))

    def __call__(self, rows: Images) -> NDArray[np.float32]:
        standardised: NDArray[np.float32] = ((rows - self.mean.numpy()) / self.std.numpy()).astype(np.float32)
        return standardised


def _statistics(values: Images) -> tuple[NDArray[Any], NDArray[Any]]:
    """The mean and the standard deviation for each place on the last axis. A constant is only shifted."""
    columns = values.reshape(-1, values.shape[-1])
    mean, std = (statistic(columns, axis=0, dtype=np.float64) for statistic in (np.mean, np.std))
    return np.asarray(mean), np.where(std == 0, 1.0, std)
