"""A replay buffer."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor


class Reservoir:
    """A uniform sample of the images that were added, by reservoir sampling.

    Args:
        size: The most images that it keeps.
        image_shape: (channels, height, width).
        device: Where to keep them.

    Example:
        >>> buffer = Reservoir(3, (1, 8, 8), torch.device("cpu"))
        >>> buffer.add(torch.zeros(5, 1, 8, 8), torch.arange(5))
        >>> images, labels = buffer.sample(2)
        >>> len(buffer), len(labels)
        (3, 2)
    """

    def __init__(self, size: int, image_shape: tuple[int, ...], device: torch.device) -> None:
        self.images = torch.zeros(size, *image_shape, device=device)
        self.labels = torch.zeros(size, dtype=torch.int64, device=device)
        self._extras: list[Tensor] = []
        self._seen = 0

    def __len__(self) -> int:
        return min(self._seen, len(self.labels))

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in self._columns)

    def add(self, x: Tensor, y: Tensor, *extras: Tensor) -> None:
        """`extras` have a row for each image, such as its logits. `sample` returns them after the labels."""
        if not self._seen:
            self._extras = [extra.new_zeros(len(self.labels), *extra.shape[1:]) for extra in extras]
        for row in zip(x.detach(), y, *(extra.detach() for extra in extras), strict=True):
            slot = self._seen if self._seen < len(self.labels) else int(torch.randint(self._seen + 1, ()))
            if slot < len(self.labels):
                for column, value in zip(self._columns, row, strict=True):
                    column[slot] = value
            self._seen += 1

    def sample(self, count: int) -> tuple[Tensor, ...]:
        """That many images and their labels, without replacement, or all that it has."""
        slots = torch.randperm(len(self))[:count]
        return tuple(column[slots] for column in self._columns)

    def state_dict(self) -> dict[str, Any]:
        extras = {"extras": self._extras} if self._extras else {}
        return {"images": self.images, "labels": self.labels, "seen": self._seen} | extras

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.images.copy_(state["images"])
        self.labels.copy_(state["labels"])
        self._extras = [extra.to(self.labels.device, copy=True) for extra in state.get("extras", [])]
        self._seen = state["seen"]

    @property
    def _columns(self) -> list[Tensor]:
        return [self.images, self.labels, *self._extras]
