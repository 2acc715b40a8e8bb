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
    """Images of shape (count, height, width, channels), and labels that index `class_names`.

    The arrays may be read-only, since the trials on one node share them.
    """

    x_train: Images
    y_train: Labels
    x_test: Images
    y_test: Labels
    class_names: tuple[str, ...]

    def without_test(self) -> Self:
        """What a sweep is given, so that test data cannot choose anything."""
        return replace(self, x_test=self.x_test[:0].copy(), y_test=self.y_test[:0].copy())

    def fingerprint(self, split: Literal["train", "test"] = "train") -> str:
        """Identifies a split's images and labels, whatever file they came from."""
        arrays = (self.x_train, self.y_train) if split == "train" else (self.x_test, self.y_test)
        digest = hashlib.sha256(repr(arrays[0].shape).encode())
        for array in arrays:
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:16]
