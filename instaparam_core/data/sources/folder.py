"""A folder of `train/<class>/` and `test/<class>/`."""

import math
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from instaparam_core.data.dataset import Dataset
from instaparam_core.data.sources.checks import (
    SMALLEST_SIDE,
    listing,
    note,
    require_memory,
    require_same_classes,
)
from instaparam_core.data.sources.decoding import Shape, decode, usual_shape
from instaparam_core.data.sources.tree import ImageFiles, images_by_class, subfolders
from instaparam_core.errors import InputError


def load_folder(root: Path, image_size: int | None) -> Dataset:
    """Reads the images as squares of side `image_size` or, without one, at their commonest size."""
    train_folder, test_folder = _find_splits(root.absolute())
    train, test = images_by_class(train_folder), images_by_class(test_folder)
    require_same_classes({str(train_folder): train, str(test_folder): test})
    return ImageFiles(train=train, test=test).load(
        f"folder {root.absolute()} {image_size}", partial(_decode, root, image_size)
    )


def _find_splits(root: Path) -> tuple[Path, Path]:
    found = subfolders(root)
    splits = {name.lower(): folder for name, folder in found.items()}
    test = splits.get("test") or splits.get("val")
    if "train" not in splits or test is None:
        raise InputError(
            f"{root}: expected the folders train and test (or val), but found {listing(found) or 'none'}. "
            "Set data.path to the folder that holds train/<class>/ and test/<class>/."
        )
    if "test" in splits and "val" in splits:
        note(f"{splits['val']} is not read, since data.validation is held out of train.")
    return splits["train"], test


def _decode(root: Path, image_size: int | None, train: list[Path], test: list[Path]) -> NDArray[np.uint8]:
    files = train + test
    if image_size is not None:
        # What would not fit even in grey is refused before any file is opened.
        _require_room(root, len(files), Shape(image_size, image_size, 1))
    # Test images have no say, so that the training data does not depend on them.
    shape = usual_shape(train)
    if image_size is not None:
        shape = Shape(image_size, image_size, shape.channels)
    if min(shape.height, shape.width) < SMALLEST_SIDE:
        raise InputError(
            f"{root}: the commonest size of image is {shape.width}×{shape.height}, which is smaller than "
            f"{SMALLEST_SIDE}×{SMALLEST_SIDE}. Set data.image_size to scale the images up."
        )
    _require_room(root, len(files), shape)
    return decode(files, shape)


def _require_room(root: Path, count: int, shape: Shape) -> None:
    require_memory(
        count * math.prod(shape),
        f"{root}: {count:,} images of {shape.width}×{shape.height}",
        "Set data.image_size to a smaller side, or use fewer images.",
    )
