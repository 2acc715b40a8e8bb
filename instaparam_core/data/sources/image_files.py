"""A data set whose images are still files."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from instaparam_core.data.dataset import Dataset, Labels
from instaparam_core.data.sources.cache import cached


@dataclass(frozen=True, kw_only=True)
class ImageFiles:
    """Each split's files by class. Both splits have the same classes, and `train` gives their order."""

    train: dict[str, list[Path]]
    test: dict[str, list[Path]]

    def load(self, cache_name: str, decode: Callable[[list[Path], list[Path]], NDArray[np.uint8]]) -> Dataset:
        """`decode` takes the training and the test files, and returns all their images in that order."""
        train_files, y_train = self._flatten(self.train)
        test_files, y_test = self._flatten(self.test)
        images = cached(cache_name, train_files + test_files, lambda: decode(train_files, test_files))
        return Dataset(
            x_train=images[: len(train_files)],
            y_train=y_train,
            x_test=images[len(train_files) :],
            y_test=y_test,
            class_names=tuple(self.train),
        )

    def _flatten(self, split: dict[str, list[Path]]) -> tuple[list[Path], Labels]:
        classes = [split[name] for name in self.train]
        labels = np.repeat(np.arange(len(classes), dtype=np.int64), [len(files) for files in classes])
        return [file for files in classes for file in files], labels
