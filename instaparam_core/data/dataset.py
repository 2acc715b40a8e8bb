"""A decoded data set."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from instaparam_core.config import Kind
from instaparam_core.data.mapping import blocks, mapped
from instaparam_core.data.normalisation import Normalisation

Images = NDArray[np.uint8] | NDArray[np.float32] | NDArray[np.int32] | NDArray[np.int64]
Labels = NDArray[np.int64]
Digests = NDArray[np.uint64]


def digests_of(images: Images) -> Digests:
    """A number for each example, which its exact copies share."""
    examples = (example for block in blocks(images) for example in images[block])
    digests = (hashlib.sha256(_bytes_of(example)).digest()[:8] for example in examples)
    return np.frombuffer(b"".join(digests), dtype="<u8")


def _bytes_of(example: Any) -> bytes | memoryview:
    if isinstance(example, str):
        return example.encode(errors="surrogatepass")
    # Adding 0 turns -0.0 into 0.0, and gives the contiguous array that hashlib needs.
    return memoryview(np.add(example, 0, order="C").data)


@dataclass(frozen=True, kw_only=True)
class Dataset:
    """Labelled examples of one `kind`.

    Images have the shape (count, height, width, channels). Features and tokens have (count, dimensions) or
    (count, steps, dimensions). Texts are `str` in an array of objects, of shape (count,). Labels index
    `class_names`. The arrays may be read-only, since the trials on one node share them.
    """

    x_train: Images
    y_train: Labels
    x_test: Images
    y_test: Labels
    class_names: tuple[str, ...]
    kind: Kind = "images"
    t_train: Labels | None = None
    t_test: Labels | None = None
    """Each example's task, counted from 0 without gaps, if the data has tasks of its own."""
    written_labels: tuple[str, ...] = ()
    """Each class's label in the user's data: a number or a name. Empty if they count from 0."""
    own_validation: int = 0
    """So many of the last "training" examples are the data's own validation split, and are never learned."""
    g_train: Labels | None = None
    """For each example, a number that those of its group share. A group is held out whole or not at all."""
    columns: tuple[str, ...] = ()
    """The names of the features, if they came in a table."""
    normalisation: Normalisation | None = None
    """If the images came normalised."""
    file: Path | None = None
    """For images that are too large to be copied: the .npy file that has those of both splits.

    Such a data set is pickled without its images, and maps them again where it is unpickled.
    """

    def __post_init__(self) -> None:
        if self.x_train.ndim not in {"images": (4,), "text": (1,)}.get(self.kind, (2, 3)):
            raise ValueError(f"{self.kind} cannot have the shape {self.x_train.shape}")

    @classmethod
    def empty(cls) -> Self:
        x, y = np.zeros((0, 1), np.uint8), np.zeros(0, np.int64)
        return cls(x_train=x, y_train=y, x_test=x, y_test=y, class_names=(), kind="features")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | ({"x_train": None, "x_test": None} if self.file else {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self.file:
            x_train, rest = np.split(mapped(self.file), [len(self.y_train)])
            vars(self).update(x_train=x_train, x_test=rest[: len(self.y_test)])

    @property
    def class_labels(self) -> tuple[str, ...]:
        return self.written_labels or tuple(map(str, range(len(self.class_names))))

    @property
    def has_images(self) -> bool:
        return self.kind == "images"

    @property
    def noun(self) -> str:
        """What a message calls one example."""
        return {"images": "image", "text": "text"}.get(self.kind, "example")

    @property
    def training_rows(self) -> int:
        return len(self.y_train) - self.own_validation

    @property
    def task_count(self) -> int | None:
        return None if self.t_train is None else int(self.t_train.max()) + 1

    @cached_property
    def train_digests(self) -> Digests:
        """Computed once. It is pickled with the data set, so that workers need not read every image."""
        return digests_of(self.x_train)

    @cached_property
    def test_digests(self) -> Digests:
        return digests_of(self.x_test)

    def without_own_validation(self) -> Self:
        """For a data set that has no tasks yet, and no file."""
        rows = self.training_rows
        return replace(self, x_train=self.x_train[:rows], y_train=self.y_train[:rows], own_validation=0)

    def without_test(self) -> Self:
        """What a sweep is given, so that test data cannot choose anything."""
        none = self.y_test[:0].copy()
        t_test = None if self.t_test is None else none
        training = replace(self, x_test=self.x_test[:0].copy(), y_test=none, t_test=t_test)
        # `replace` drops cached properties.
        vars(training)["train_digests"] = self.train_digests
        if "train_fingerprint" in vars(self):
            vars(training)["train_fingerprint"] = self.train_fingerprint
        return training

    def fingerprint(self, split: Literal["train", "test"] = "train") -> str:
        """Identifies a split's images and labels, and how they are divided, whatever file they came from."""
        return self.train_fingerprint if split == "train" else self.test_fingerprint

    @cached_property
    def train_fingerprint(self) -> str:
        return self._fingerprint("train")

    @cached_property
    def test_fingerprint(self) -> str:
        return self._fingerprint("test")

    def _fingerprint(self, split: str) -> str:
        arrays = [array for part in "xyt" if (array := getattr(self, f"{part}_{split}")) is not None]
        if split == "train" and (self.own_validation or self.g_train is not None):
            arrays.append(np.array([self.own_validation], np.int64) if self.g_train is None else self.g_train)
        digest = hashlib.sha256(repr(arrays[0].shape).encode())
        for array in arrays:
            values = digests_of(array) if array.dtype == object else array
            for block in blocks(values):
                digest.update(np.ascontiguousarray(values[block]).data)
        return digest.hexdigest()[:16]
