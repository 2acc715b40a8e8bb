"""A replay buffer."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor


class Reservoir:
    """A uniform sample of at most `size` of the images that were added, by reservoir sampling."""

    def __init__(self, size: int, image_shape: tuple[int, ...], device: torch.device) -> None:
        self.images = torch.zeros(size, *image_shape, device=device)
        self.labels = torch.zeros(size, dtype=torch.int64, device=device)
        self.seen = 0

    def add(self, x: Tensor, y: Tensor) -> None:
        for image, label in zip(x, y, strict=True):
            slot = self.seen if self.seen < len(self.labels) else int(torch.randint(self.seen + 1, ()))
            if slot < len(self.labels):
                self.images[slot], self.labels[slot] = image, label
            self.seen += 1

    def sample(self, count: int) -> tuple[Tensor, Tensor]:
        """That many images and their labels, without replacement, or all that it has."""
        slots = torch.randperm(min(self.seen, len(self.labels)))[:count]
        return self.images[slots], self.labels[slots]

    def state_dict(self) -> dict[str, Any]:
        return {"images": self.images, "labels": self.labels, "seen": self.seen}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.images.copy_(state["images"])
        self.labels.copy_(state["labels"])
        self.seen = state["seen"]
