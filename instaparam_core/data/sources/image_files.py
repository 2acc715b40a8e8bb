"""Image files with their labels, and the one size that they are decoded to."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from instaparam_core.config import DataConfig
from instaparam_core.data.dataset import Dataset, Images, Labels
from instaparam_core.data.mapping import Allocate
from instaparam_core.data.sources.arrays import by_split, labels_for, with_validation_rows
from instaparam_core.data.sources.cache import cached, require_room, stamp_of
from instaparam_core.data.sources.checks import SMALLEST_SIDE
from instaparam_core.data.sources.decoding import Shape, decode, usual_shape
from instaparam_core.data.sources.strings import are_paths
from instaparam_core.errors import InputError

_SMALLER = "Set data.image_size to a smaller side, or use fewer images."


@dataclass(frozen=True, kw_only=True)
class ImageFiles:
    """They are not decoded until the spec has said to which size."""

    train: list[Path]
    test: list[Path]
    y_train: Labels
    y_test: Labels
    classes: dict[str, str]
    """Each one's name, by its label in the user's data."""
    own_validation: int = 0
    """As in a `Dataset`."""

    @classmethod
    def of(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        paths = by_split(arrays, "x")
        if not all(map(are_paths, paths.values())):
            raise InputError("one split has paths, and the other has images or texts. Give both in one form.")
        files = {split: [Path(file).absolute() for file in own] for split, own in paths.items()}
        return cls._joined(files, *labels_for(arrays, {split: len(own) for split, own in files.items()}))

    @classmethod
    def by_class(cls, splits: Mapping[str, Mapping[str, list[Path]]]) -> Self:
        """All splits have the same classes, and `train` gives their order."""
        names = tuple(splits["train"])
        files = {split: [file for name in names for file in own[name]] for split, own in splits.items()}
        labels = {s: np.repeat(range(len(names)), [len(own[n]) for n in names]) for s, own in splits.items()}
        return cls._joined(files, labels, {name: name for name in names})

    @classmethod
    def _joined(
        cls, files: Mapping[str, list[Path]], labels: Mapping[str, Labels], classes: dict[str, str]
    ) -> Self:
        validation = files.get("val", [])
        return cls(
            train=files["train"] + validation,
            test=files["test"],
            y_train=with_validation_rows(labels),
            y_test=labels["test"],
            classes=classes,
            own_validation=len(validation),
        )

    def without_own_validation(self) -> Self:
        rows = len(self.train) - self.own_validation
        return replace(self, train=self.train[:rows], y_train=self.y_train[:rows], own_validation=0)

    def digest(self) -> str:
        listed = (self.train, self.test, self.y_train.tolist(), self.y_test.tolist(), self.own_validation)
        return hashlib.sha256(repr(listed).encode()).hexdigest()[:16]

    def load(self, config: DataConfig, shape: Shape | None = None) -> Dataset:
        """Decodes them, by default to the shape that `config` and the training images call for."""
        options = (config.image_size, config.high_byte, shape, *[True] * bool(self.own_validation))
        name = repr((self.train[0].parent, self.test[0].parent, *options))
        # A held-out split's first image is named twice, so that one which changes sides renews the entry.
        first_held_out = [*self.train[len(self.train) - self.own_validation :][:1], self.test[0]]
        stamps = map(stamp_of, [*self.train, *first_held_out, *self.test])
        description = f"decoded images of {os.path.commonpath([self.train[0], self.train[-1], self.test[0]])}"
        description += f" at size {config.image_size}" * bool(config.image_size)
        images, file = cached(name, stamps, description, partial(self._decoded, config, shape))
        return Dataset(
            x_train=images[: len(self.train)],
            y_train=self.y_train,
            x_test=images[len(self.train) :],
            y_test=self.y_test,
            class_names=tuple(self.classes.values()),
            written_labels=tuple(self.classes),
            own_validation=self.own_validation,
            file=file,
        )

    def _decoded(self, config: DataConfig, shape: Shape | None, allocate: Allocate) -> Images:
        """The training images and then the test images."""
        advice = "Free some memory." if shape else _SMALLER
        shape = shape or self._usual_shape(config)
        self._require_room(shape, advice)
        return decode(self.train + self.test, shape, allocate, high_byte=config.high_byte)

    def _usual_shape(self, config: DataConfig) -> Shape:
        """Held-out images have no say, so that the training data does not depend on them."""
        if side := config.image_size:
            self._require_room(Shape(side, side, 1), _SMALLER)  # before any file is opened
        usual = usual_shape(self.without_own_validation().train)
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
