"""Image files with their labels, and the one size that they are decoded to."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from instaparam_core.config import DataConfig
from instaparam_core.data.dataset import Dataset, Images, Labels
from instaparam_core.data.sources.arrays import labels_for
from instaparam_core.data.sources.cache import Allocate, cached, require_room
from instaparam_core.data.sources.checks import SMALLEST_SIDE
from instaparam_core.data.sources.decoding import Shape, decode, usual_shape
from instaparam_core.errors import InputError

_SMALLER = "Set data.image_size to a smaller side, or use fewer images."


def are_paths(x: NDArray[Any]) -> bool:
    return x.ndim == 1 and x.dtype.kind == "U"


@dataclass(frozen=True, kw_only=True)
class ImageFiles:
    """They are not decoded until the spec has said to which size."""

    train: list[Path]
    test: list[Path]
    y_train: Labels
    y_test: Labels
    class_names: tuple[str, ...]

    @classmethod
    def of(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        if not (are_paths(arrays["x_train"]) and are_paths(arrays["x_test"])):
            raise InputError("one split has paths, and the other has images. Give both in one form.")
        train, test = ([Path(file).absolute() for file in arrays[x]] for x in ("x_train", "x_test"))
        y_train, y_test, class_names = labels_for(arrays, len(train), len(test))
        return cls(train=train, test=test, y_train=y_train, y_test=y_test, class_names=class_names)

    @classmethod
    def by_class(cls, train: Mapping[str, list[Path]], test: Mapping[str, list[Path]]) -> Self:
        """Both splits have the same classes, and `train` gives their order."""
        files = [[file for name in train for file in split[name]] for split in (train, test)]
        labels = [
            np.repeat(range(len(train)), [len(split[name]) for name in train]) for split in (train, test)
        ]
        return cls(
            train=files[0], test=files[1], y_train=labels[0], y_test=labels[1], class_names=tuple(train)
        )

    def digest(self) -> str:
        listed = (self.train, self.test, self.y_train.tolist(), self.y_test.tolist())
        return hashlib.sha256(repr(listed).encode()).hexdigest()[:16]

    def load(self, config: DataConfig, shape: Shape | None = None) -> Dataset:
        """Decodes them, by default to the shape that `config` and the training images call for."""
        name = repr((self.train[0].parent, self.test[0].parent, config.image_size, config.high_byte, shape))
        # The first test image is named twice, so that an image which changes sides renews the entry.
        images, file = cached(
            name, [*self.train, self.test[0], *self.test], partial(self._decoded, config, shape)
        )
        return Dataset(
            x_train=images[: len(self.train)],
            y_train=self.y_train,
            x_test=images[len(self.train) :],
            y_test=self.y_test,
            class_names=self.class_names,
            file=file,
        )

    def _decoded(self, config: DataConfig, shape: Shape | None, allocate: Allocate) -> Images:
        """The training images and then the test images."""
        advice = "Free some memory." if shape else _SMALLER
        shape = shape or self._usual_shape(config)
        self._require_room(shape, advice)
        return decode(self.train + self.test, shape, allocate, high_byte=config.high_byte)

    def _usual_shape(self, config: DataConfig) -> Shape:
        """Test images have no say, so that the training data does not depend on them."""
        if side := config.image_size:
            self._require_room(Shape(side, side, 1), _SMALLER)  # before any file is opened
        usual = usual_shape(self.train)
        shape = Shape(
            side or usual.height, side or usual.width, usual.channels, usual.deep and not config.high_byte
        )
        if min(shape.height, shape.width) < SMALLEST_SIDE:
            raise InputError(
                f"{self._folder}: the commonest size of image is {shape.width}×{shape.height}, which is "
                f"smaller than {SMALLEST_SIDE}×{SMALLEST_SIDE}. Set data.image_size to scale the images up."
            )
        return shape

    def _require_room(self, shape: Shape, advice: str) -> None:
        count = len(self.train) + len(self.test)
        what = f"{self._folder}: {count:,} images of {shape.width}×{shape.height}"
        require_room(count * shape.bytes, what, advice)

    @cached_property
    def _folder(self) -> str:
        return os.path.commonpath(self.train + self.test)
