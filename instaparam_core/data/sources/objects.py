"""Data that Python code holds or returns: arrays, tensors, lists of image files and torch Datasets."""

from collections.abc import Mapping, Sized
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import torch
from numpy.typing import NDArray

from instaparam_core.config import HOW_TO_PASS_DATA, DataConfig
from instaparam_core.data.dataset import Dataset
from instaparam_core.data.sources.arrays import dataset_of, roles_of, with_tasks_of
from instaparam_core.data.sources.checks import NO_IMAGE_SIZE, listing
from instaparam_core.data.sources.class_names import is_dataset, parts_of
from instaparam_core.data.sources.decoding import SUFFIXES
from instaparam_core.data.sources.examples import (
    THIRD,
    Arrays,
    as_array,
    is_array,
    is_scalar,
    read_examples,
    values_of,
)
from instaparam_core.data.sources.image_files import ImageFiles, are_paths
from instaparam_core.data.sources.labels import as_text
from instaparam_core.data.sources.numbering import Part, labels_of
from instaparam_core.data.sources.synonyms import column_of, find_splits
from instaparam_core.errors import InputError, users_line
from instaparam_core.global_state import seeded
from instaparam_core.project import Project

_FORMS = "Give (train, test), each a torch Dataset or (x, y), or a dict of x_train, y_train, x_test, y_test."


@dataclass(frozen=True, kw_only=True)
class PythonData:
    """What can be read of an object before the spec is known."""

    images: Dataset | ImageFiles
    tasks: Arrays
    """`t_train` and perhaps `t_test`, or nothing."""
    tasks_are_third_values: bool

    @classmethod
    def of(cls, given: Any, *, tasks: bool = True) -> Self:
        with seeded(torch.device("cpu")):
            arrays = _arrays(given, tasks)
        source = "t" if "t_train" in arrays else THIRD
        own = {f"t_{s}": arrays[f"{source}_{s}"] for s in ("train", "test") if f"{source}_{s}" in arrays}
        listed = are_paths(arrays["x_train"]) or are_paths(arrays["x_test"])
        images = ImageFiles.of(arrays) if listed else dataset_of(arrays)
        return cls(images=images, tasks=own, tasks_are_third_values=source == THIRD)

    def name(self) -> str:
        """What a spec calls it."""
        if isinstance(self.images, ImageFiles):
            return self.images.digest()
        dataset = self._with_possible_tasks(self.images)
        return dataset.fingerprint("train")[:8] + dataset.fingerprint("test")[:8]

    def dataset(self, config: DataConfig) -> Dataset:
        if isinstance(self.images, Dataset) and config.image_size is not None:
            raise InputError(NO_IMAGE_SIZE)
        dataset = self.images if isinstance(self.images, Dataset) else self.images.load(config)
        if not config.takes_given_tasks:
            return dataset
        if config.scenario == "given" or not self.tasks_are_third_values:
            return with_tasks_of(dataset, self.tasks)
        if count := self._with_possible_tasks(dataset).task_count:
            raise InputError(
                f"each example has a third value, which could be one of {count} tasks. If it is the task, "
                "set data.scenario: given. If it is anything else, set data.scenario: split."
            )
        return dataset

    def _with_possible_tasks(self, dataset: Dataset) -> Dataset:
        """An index or a path is different for each example, and a weight is seldom a whole number."""
        with suppress(InputError):
            divided = with_tasks_of(dataset, self.tasks)
            if divided.task_count != len(dataset.y_train):
                return divided
        return dataset


held: dict[str, PythonData] = {}
"""By name, the data that was passed to the latest call which was passed any."""


def load_held(config: DataConfig) -> Dataset:
    if config.path not in held:
        raise InputError(f"data: it was passed from Python, and is not stored. {HOW_TO_PASS_DATA}")
    try:
        return held[config.path].dataset(config)
    except InputError as error:
        raise InputError(f"data: {error}") from None


def load_function(config: DataConfig, path: str | None, project: Project) -> Dataset:
    """Calls `module:function`, with `path` if there is one. It is seeded, as it may split at random."""
    module, _, name = config.source.partition(":")
    try:
        if not callable(function := getattr(project.import_module(module), name, None)):
            raise InputError(f"{module} has no function named {name}.")
        with project.entered(), seeded(torch.device("cpu")):
            data = PythonData.of(
                function() if path is None else function(path), tasks=config.takes_given_tasks
            )
        return data.dataset(config)
    except InputError as error:
        raise InputError(f"data.source: {config.source}: {error}") from error.__cause__
    except Exception as error:
        raise InputError(
            f"data.source: {config.source} raised {type(error).__name__}: {error}{users_line(error)}"
        ) from error


def _arrays(given: Any, tasks: bool) -> Arrays:
    if isinstance(given, Mapping):
        if splits := find_splits(map(str, given)):
            return _arrays((given[splits[0]], given[splits[1][0]]), tasks)
        roles = roles_of(map(str, given), _FORMS, tasks=tasks)
        return {role: as_array(given[name]) for role, name in roles.items()}
    if not isinstance(given, tuple | list) or len(given) not in (2, 4):
        size = f" of {len(given)}" if isinstance(given, tuple | list) else ""
        raise InputError(f"a {type(given).__name__}{size} is not training and test data. {_FORMS}")
    if len(given) == 4:
        given = _paired(*map(as_array, given))
    (train, train_parts), (test, test_parts) = _split(given[0], "y_train"), _split(given[1], "y_test")
    arrays = {
        f"{part}_{name}": array
        for name, own in (("train", train), ("test", test))
        for part, array in own.items()
    }
    return arrays | labels_of(train_parts, test_parts)


def _paired(a: NDArray[Any], b: NDArray[Any], c: NDArray[Any], d: NDArray[Any]) -> tuple[Any, Any]:
    """The training labels come second, or third as scikit-learn splits."""
    second, third = (len(y) == len(a) and _could_be_labels(y) for y in (b, c))
    like_the_first = a.shape[1:] == b.shape[1:] and len(a) == len(c)
    if second and third and like_the_first:
        raise InputError(
            "of its four arrays, both the second and the third could be the training labels. "
            "Give ((x_train, y_train), (x_test, y_test))."
        )
    return ((a, c), (b, d)) if like_the_first and not second else ((a, b), (c, d))


def _could_be_labels(array: NDArray[Any]) -> bool:
    try:
        return Path(as_text("y", array)[0]).suffix.lower() not in SUFFIXES
    except InputError:
        return False


def _split(given: Any, name: str, start: int = 0) -> tuple[Arrays, list[Part]]:
    """x and perhaps t or a third value, and the labels, whose rows are counted from `start`."""
    if hasattr(given, "iloc") and hasattr(given, "columns"):  # a pandas DataFrame
        columns = [str(column) for column in given.columns]
        places = {part: columns.index(key) for part in "xyt" if (key := column_of(columns, part))}
        if not places.keys() >= {"x", "y"}:
            raise InputError(f"a DataFrame needs the columns path and label, but has {listing(columns)}.")
        given = {part: given.iloc[:, place] for part, place in places.items()}
    if is_array(given) or not isinstance(given, Sized | torch.utils.data.IterableDataset):
        raise InputError(f"a {type(given).__name__} is not a split with its labels. {_FORMS}")
    if isinstance(given, torch.utils.data.DataLoader):
        raise InputError("a DataLoader gives batches. Give its .dataset.")
    if isinstance(given, Mapping):
        arrays = {part: as_array(value) for part, value in values_of(given).items()}
    elif _is_columns(given):
        arrays = dict(zip(("x", "y", THIRD), map(as_array, cast(Any, given)), strict=False))
    elif isinstance(given, tuple | list) and given and _is_a_task(given[0]):
        return _joined_tasks(given, name)
    else:
        arrays = read_examples(given)
    return arrays, parts_of(given, as_text(name, arrays.pop("y")), start)


def _joined_tasks(tasks: Any, name: str) -> tuple[Arrays, list[Part]]:
    images: list[NDArray[Any]] = []
    parts: list[Part] = []
    for number, task in enumerate(tasks, 1):
        arrays, own = _split(task, f"task {number}'s {name}", sum(map(len, images)))
        if len(arrays["x"]) != (count := sum(len(part.labels) for part in own)):
            raise InputError(f"task {number} has {len(arrays['x']):,} images, but {count:,} labels.")
        if images and (arrays["x"].shape[1:], arrays["x"].dtype.kind) != (
            images[0].shape[1:],
            images[0].dtype.kind,
        ):
            raise InputError(
                f"task {number} is {arrays['x'].dtype} of shape {arrays['x'].shape[1:]}, and task 1 "
                f"{images[0].dtype} of shape {images[0].shape[1:]}. Give all tasks one size and scale."
            )
        images.append(arrays["x"])
        parts += own
    return {"x": np.concatenate(images), "t": np.repeat(np.arange(len(images)), [*map(len, images)])}, parts


def _is_columns(given: Any) -> bool:
    """Whether it is (x, y), and not two examples or two tasks."""
    if not isinstance(given, tuple | list) or len(given) not in (2, 3):
        return False
    x, y = given[:2]
    if is_array(y):
        return np.ndim(y) > 0
    return isinstance(y, list | tuple) and isinstance(x, Sized) and bool(y) and all(map(is_scalar, y))


def _is_a_task(given: Any) -> bool:
    """As opposed to one example, whose label may be an array too."""
    if _is_columns(given):
        return len(given[1]) > 1 and np.shape(given[0])[:1] == (len(given[1]),)
    return is_dataset(given)
