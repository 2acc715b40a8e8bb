"""A decoded data set."""

import hashlib
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

Images = NDArray[np.uint8] | NDArray[np.float32]
Labels = NDArray[np.int64]


@dataclass(frozen=True, kw_only=True)
class Dataset:
    """Images of shape (count, height, width, channels), or features of shape (count, dimensions).

    Labels index `class_names`. The arrays may be read-only, since the trials on one node share them.
    """

    x_train: Images
    y_train: Labels
    x_test: Images
    y_test: Labels
    class_names: tuple[str, ...]
    t_train: Labels | None = None
    t_test: Labels | None = None
    """Each example's task, counted from 0 without gaps, if the data has tasks of its own."""

    @property
    def task_count(self) -> int | None:
        return None if self.t_train is None else int(self.t_train.max()) + 1

    def without_test(self) -> Self:
        """What a sweep is given, so that test data cannot choose anything."""
        none = self.y_test[:0].copy()
        t_test = None if self.t_test is None else none
        return replace(self, x_test=self.x_test[:0].copy(), y_test=none, t_test=t_test)

    def fingerprint(self, split: Literal["train", "test"] = "train") -> str:
        """Identifies a split's images, labels and tasks, whatever file they came from."""
        arrays = [array for part in "xyt" if (array := getattr(self, f"{part}_{split}")) is not None]
        digest = hashlib.sha256(repr(arrays[0].shape).encode())
        for array in arrays:
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:16]
