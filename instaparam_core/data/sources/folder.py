"""A folder of `train/<class>/` and `test/<class>/`, or one such folder for each task."""

from functools import partial
from pathlib import Path

import numpy as np

from instaparam_core.config import DataConfig
from instaparam_core.data.dataset import Dataset, Images
from instaparam_core.data.sources.checks import (
    SMALLEST_SIDE,
    listing,
    note,
    require_memory,
    require_same_classes,
)
from instaparam_core.data.sources.decoding import Shape, decode, usual_shape
from instaparam_core.data.sources.naming import find_splits
from instaparam_core.data.sources.tasks import in_counting_order, with_tasks
from instaparam_core.data.sources.tree import ImageFiles, images_by_class, subfolders
from instaparam_core.errors import InputError

_Splits = tuple[Path, Path]


def load_folder(root: Path, config: DataConfig) -> Dataset:
    """Reads the images as squares of side `image_size` or, without one, at their commonest size."""
    root = root.absolute()
    files, tasks = ImageFiles(train={}, test={}), dict[Path, int]()
    for number, folders in enumerate(_tasks(root, config)):
        splits = {str(folder): images_by_class(folder) for folder in folders}
        require_same_classes(splits)
        for merged, classes in zip((files.train, files.test), splits.values(), strict=True):
            for name, own in classes.items():
                merged.setdefault(name, []).extend(own)
                tasks |= dict.fromkeys(own, number)
    dataset = files.load(
        f"folder {root} {config.image_size}{' high byte' * config.high_byte}", partial(_decode, root, config)
    )
    t_train, t_test = (
        np.array([tasks[file] for name in files.train for file in split[name]])
        for split in (files.train, files.test)
    )
    return with_tasks(dataset, t_train, t_test)


def _tasks(root: Path, config: DataConfig) -> list[_Splits]:
    """Unless tasks are asked for, train/a/b/ holds images of class a."""
    found = subfolders(root)
    if (splits := _find_splits(root)) and config.scenario != "given":
        return [splits]
    if splits:
        train, test = map(subfolders, splits)
        if unmatched := train.keys() ^ test.keys():
            raise InputError(
                f"{root}: task {listing(sorted(unmatched))} is in one split only. Add it to both."
            )
        return [(train[name], test[name]) for name in sorted(train, key=in_counting_order)]
    tasks = {name: _find_splits(found[name]) for name in sorted(found, key=in_counting_order)}
    if len(tasks) < 2 or not any(tasks.values()):
        raise InputError(
            f"{root}: expected the folders train and test (or val), but found {listing(found) or 'none'}. "
            "Set data.path to the folder that holds train/<class>/ and test/<class>/."
        )
    if lacking := [name for name, splits in tasks.items() if splits is None]:
        raise InputError(f"{root}: each folder is a task, but {listing(lacking)} lacks train/ or test/.")
    return [splits for splits in tasks.values() if splits]


def _find_splits(root: Path) -> _Splits | None:
    found = subfolders(root)
    try:
        names = find_splits(found)
    except InputError as error:
        raise InputError(f"{root}: {error}") from None
    if names is None:
        return None
    tests = [found[name] for name in names[1]]
    test = next(
        (folder for folder in tests if subfolders(folder)), tests[0]
    )  # a contest's test/ has no labels
    for other in tests:
        if other != test:
            note(f"{other} is not read: {test.name} is the test data, and validation comes from train.")
    return found[names[0]], test


def _decode(root: Path, config: DataConfig, train: list[Path], test: list[Path]) -> Images:
    image_size = config.image_size
    files = train + test
    if image_size is not None:
        # What would not fit even in grey is refused before any file is opened.
        _require_room(root, len(files), Shape(image_size, image_size, 1))
    # Test images have no say, so that the training data does not depend on them.
    shape = usual_shape(train)
    shape = shape._replace(deep=shape.deep and not config.high_byte)
    if image_size is not None:
        shape = shape._replace(height=image_size, width=image_size)
    if min(shape.height, shape.width) < SMALLEST_SIDE:
        raise InputError(
            f"{root}: the commonest size of image is {shape.width}×{shape.height}, which is smaller than "
            f"{SMALLEST_SIDE}×{SMALLEST_SIDE}. Set data.image_size to scale the images up."
        )
    _require_room(root, len(files), shape)
    return decode(files, shape, high_byte=config.high_byte)


def _require_room(root: Path, count: int, shape: Shape) -> None:
    require_memory(
        count * shape.bytes,
        f"{root}: {count:,} images of {shape.width}×{shape.height}",
        "Set data.image_size to a smaller side, or use fewer images.",
    )
