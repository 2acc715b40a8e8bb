"""What the encoders of timm, of transformers and of users have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from instaparam_core import gpu
from instaparam_core.encoders.recipe import Recipe

_EXAMPLES_AT_ONCE = {"images": 8, "other": 32}
"""On a CPU, where a batch that fits the processor's cache is the fastest."""
_TIMES_MORE_ON_A_GPU = 16


class Batch(NamedTuple):
    rows: NDArray[Any] | slice
    """Its places among the examples."""
    inputs: Any
    cut: NDArray[Any] | bool = False
    """Marks the texts that are longer than the model takes."""


class Network(ABC):
    """A model with its preprocessing."""

    module: nn.Module
    preprocessing: object = None
    """Plain values that change whenever the model's own preprocessing does."""
    configuration: object = None
    """Whatever else in the model's files may act on its features."""
    libraries: tuple[str, ...] = ()

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe

    @abstractmethod
    def features(self, inputs: Any) -> Tensor:
        """Of a batch's inputs, in the shape (batch, features)."""

    def batches(self, examples: NDArray[Any], device: torch.device) -> Iterator[Batch]:
        """Images come as floats with their channels first, and texts as a list."""
        recipe = self.recipe
        size = on(device, _EXAMPLES_AT_ONCE["images" if recipe.kind == "images" else "other"])
        for start in range(0, len(examples), size):
            some = examples[rows := slice(start, start + size)]
            if recipe.kind == "text":
                yield Batch(rows, some.tolist())
                continue
            x = gpu.send(torch.tensor(some), device)
            if recipe.kind == "images":
                mean, std = torch.tensor([recipe.mean, recipe.std], device=device)[..., None, None]
                x = (x.movedim(-1, 1).float() - mean) / std
            yield Batch(rows, x.long() if recipe.kind == "tokens" else x.float())

    def plainly_resized(self, pixels: Tensor, channels: int, size: list[int]) -> Tensor:
        """As in the published tables: bicubic, with no crop, from 0 to 1. Bytes stay bytes, as in Pillow."""
        from torchvision.transforms.v2 import InterpolationMode  # here, since it takes seconds to import
        from torchvision.transforms.v2.functional import resize

        pixels = pixels.expand(-1, channels, -1, -1)
        if self.recipe.dtype == "uint8":
            return torch.div(resize((255 * pixels).round().byte(), size, InterpolationMode.BICUBIC), 255)
        return torch.clamp(resize(pixels, size, InterpolationMode.BICUBIC), 0, 1)


def on(device: torch.device, size_on_a_cpu: int) -> int:
    """The size of a batch on that device."""
    return size_on_a_cpu * (_TIMES_MORE_ON_A_GPU if gpu.is_gpu(device) else 1)
