"""Data that Python code holds or returns: arrays, tensors, texts, lists of image files and torch Datasets."""

import hashlib
from collections.abc import Mapping, Sequence, Sized
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self, cast

import numpy as np
import torch
from numpy.typing import NDArray

from instaparam_core.config import HOW_TO_PASS_DATA, DataConfig, Reading
from instaparam_core.data.dataset import Dataset
from instaparam_core.data.sources.arrays import (
    Arrays,
    arrays_in,
    by_split,
    dataset_of,
    roles_of,
    with_groups_of,
    with_tasks_of,
)
from instaparam_core.data.sources.checks import NO_IMAGE_SIZE, SPLIT_NAMES, listing
from instaparam_core.data.sources.class_names import is_dataset, parts_of
from instaparam_core.data.sources.examples import (
    THIRD,
    as_array,
    as_inputs,
    is_array,
    is_scalar,
    name_of_input,
    read_examples,
    values_of,
)
from instaparam_core.data.sources.image_files import ImageFiles
from instaparam_core.data.sources.labels import as_text
from instaparam_core.data.sources.numbering import Part, labels_of
from instaparam_core.data.sources.strings import are_paths, are_texts
from instaparam_core.data.sources.synonyms import (
    column_of,
    find_splits,
    groups_among,
    kind_named,
    validation_among,
)
from instaparam_core.data.sources.tables import Columns, is_table
from instaparam_core.data.sources.transforms import declared_normalisation
from instaparam_core.errors import InputError, users_line
from instaparam_core.global_state import seeded
from instaparam_core.project import Project

_FORMS = (
    "Give (train, test) or (train, val, test), each a torch Dataset or (x, y), "
    "or a dict of x_train, y_train, x_test, y_test."
)
_ORDER = {2: ("train", "test"), 3: ("train", "val", "test")}
"""Of the splits in a tuple, by their number."""


@dataclass(frozen=True, kw_only=True)
class PythonData:
    """What can be read of an object before the spec is known."""

    images: Dataset | ImageFiles
    divisions: Arrays
    """Each split's `t`, and `g_train`, as far as there are any."""
    tasks_are_third_values: bool
    of_either_kind: Arrays | None
    """The arrays, if `data.kind` may yet ask for another reading of them."""
    validation_error: str | None = None
    """Why its validation split cannot be used, which matters only if the spec asks for that."""

    @classmethod
    def of(cls, given: Any) -> Self:
        try:
            return cls.read(given, tasks=True, validation=True)
        except InputError as error:
            return replace(cls.read(given, tasks=True, validation=False), validation_error=str(error))

    @classmethod
    def read(cls, given: Any, *, tasks: bool, validation: bool, kind: Reading | None = None) -> Self:
        with seeded(torch.device("cpu")):
            arrays = _arrays(given, tasks, validation)
        source = "t" if "t_train" in arrays else THIRD
        divisions = {f"t_{split}": numbers for split, numbers in by_split(arrays, source).items()}
        divisions |= {"g_train": arrays["g_train"]} if "g_train" in arrays else {}
        listed = any(map(are_paths, by_split(arrays, "x").values()))
        return cls(
            images=ImageFiles.of(arrays) if listed else dataset_of(arrays, kind),
            divisions=divisions,
            tasks_are_third_values=source == THIRD,
            of_either_kind=arrays if kind is None and arrays["x_train"].ndim == 3 else None,
        )

    def name(self) -> str:
        """What a spec calls it."""
        if isinstance(self.images, ImageFiles):
            own = self.images.digest()
        else:
            dataset = self._with_possible_tasks(self.images)
            own = dataset.fingerprint("train")[:8] + dataset.fingerprint("test")[:8]
        if "g_train" not in self.divisions:
            return own
        return hashlib.sha256(repr((own, self.divisions["g_train"].tolist())).encode()).hexdigest()[:16]

    def dataset(self, config: DataConfig) -> Dataset:
        images = self.images
        if isinstance(images, Dataset) and config.image_size is not None:
            raise InputError(NO_IMAGE_SIZE)
        if self.validation_error and config.takes_given_validation:
            raise InputError(self.validation_error)
        if config.kind and self.of_either_kind:
            images = dataset_of(self.of_either_kind, config.kind)
        if not config.takes_given_validation:
            images = images.without_own_validation()
        dataset = images if isinstance(images, Dataset) else images.load(config)
        dataset = with_groups_of(dataset, self.divisions)
        if not config.takes_given_tasks:
            return dataset
        if config.scenario == "given" or not self.tasks_are_third_values:
            return with_tasks_of(dataset, self.divisions)
        if count := self._with_possible_tasks(dataset).task_count:
            raise InputError(
                f"each example has a third value, which could be one of {count} tasks. If it is the task, "
                "set data.scenario: given. If it is anything else, set data.scenario: split."
            )
        return dataset

    def _with_possible_tasks(self, dataset: Dataset) -> Dataset:
        """An index or a path is different for each example, and a weight is seldom a whole number."""
        with suppress(InputError):
            divided = with_tasks_of(dataset, self.divisions)
            if divided.task_count != dataset.training_rows:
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
            data = PythonData.read(
                function() if path is None else function(path),
                tasks=config.takes_given_tasks,
                validation=config.takes_given_validation,
                kind=config.kind,
            )
        return data.dataset(config)
    except InputError as error:
        raise InputError(f"data.source: {config.source}: {error}") from error.__cause__
    except Exception as error:
        raise InputError(
            f"data.source: {config.source} raised {type(error).__name__}: {error}{users_line(error)}"
        ) from error


def _arrays(given: Any, tasks: bool, validation: bool) -> Arrays:
    key = groups_among(map(str, given)) if isinstance(given, Mapping) else None
    groups = {"g_train": _groups(given[key])} if key else {}
    if not isinstance(given, Mapping):
        splits = _in_order(given)
    elif names := find_splits(map(str, given)):
        train, others = names
        own = validation_among(others, others[0]) if validation else None
        splits = {"train": given[train], "test": given[others[0]]} | ({"val": given[own]} if own else {})
    else:
        roles = roles_of(map(str, given), _FORMS, tasks=tasks, validation=validation)
        roles.pop("g_train", None)  # which may have blanks, unlike any other array
        inputs = {name for role, name in roles.items() if role.startswith("x_")}

        def read(name: str) -> Any:
            if is_table(given[name]):
                return given[name]
            return as_inputs(given[name], name) if name in inputs else as_array(given[name])

        return arrays_in(roles, read) | groups
    arrays, parts, columns = Arrays(), {}, Columns()
    for split in SPLIT_NAMES:
        if split in splits and (validation or split != "val"):
            found, parts[split] = _split(splits[split], f"y_{split}", columns)
            arrays |= {f"{part}_{split}": array for part, array in found.items()}
    named = kind_named(name_of_input(splits["train"]))
    described = {"columns": np.array(columns.names), "named_kind": np.array(named)}
    if (statistics := declared_normalisation(splits["train"])) is not None:
        described["normalised_with"] = statistics
    return arrays | labels_of(parts) | described | groups


def _in_order(given: Any) -> dict[str, Any]:
    if not isinstance(given, tuple | list) or len(given) not in (2, 3, 4, 6):
        size = f" of {len(given)}" if isinstance(given, tuple | list) else ""
        raise InputError(f"a {type(given).__name__}{size} is not training and test data. {_FORMS}")
    if len(given) == 3 and any(is_array(part) and not is_table(part) for part in given):
        raise InputError(f"a {type(given).__name__} of 3 is not training and test data. {_FORMS}")
    splits = _paired(given) if len(given) > 3 else given
    return dict(zip(_ORDER[len(splits)], splits, strict=True))


def _paired(given: Sequence[Any]) -> list[tuple[Any, Any]]:
    """Labels follow their inputs, or all inputs come first, as scikit-learn splits."""
    given = [part if is_table(part) else as_inputs(part) for part in given]
    half = len(given) // 2
    a, b, c = (np.asarray(given[place]) for place in (0, 1, half))
    second, third = (len(y) == len(a) and _could_be_labels(y) for y in (b, c))
    like_the_first = a.shape[1:] == b.shape[1:] and len(a) == len(c)
    if second and third and are_texts(a) and _is_repetitive(b) != _is_repetitive(c):
        second, third = _is_repetitive(b), _is_repetitive(c)
    if second and third and like_the_first:
        count, place = ("four", "third") if half == 2 else ("six", "fourth")
        raise InputError(
            f"of its {count} arrays, both the second and the {place} could be the training labels. "
            "Give ((x_train, y_train), (x_test, y_test))."
        )
    halves = (given[:half], given[half:]) if like_the_first and not second else (given[::2], given[1::2])
    return list(zip(*halves, strict=True))


def _groups(given: Any) -> NDArray[Any]:
    return as_array(given) if isinstance(given, torch.Tensor) else np.asarray(given)


def _could_be_labels(array: NDArray[Any]) -> bool:
    try:
        return are_texts(array) or (not are_paths(array) and bool(as_text("y", array)))
    except InputError:
        return False


def _is_repetitive(array: NDArray[Any]) -> bool:
    """As labels are, and texts are not."""
    return not are_texts(array) or 2 * len(set(array)) <= len(array)


def _split(given: Any, name: str, columns: Columns, start: int = 0) -> tuple[Arrays, list[Part]]:
    """x, perhaps g, and t or a third value, and the labels, whose rows are counted from `start`."""
    if hasattr(given, "iloc") and hasattr(given, "columns"):  # a pandas DataFrame
        given = _columns_of(given)
    if is_array(given) or not isinstance(given, Sized | torch.utils.data.IterableDataset):
        raise InputError(f"a {type(given).__name__} is not a split with its labels. {_FORMS}")
    if isinstance(given, torch.utils.data.DataLoader):
        raise InputError("a DataLoader gives batches. Give its .dataset.")
    if isinstance(given, Mapping):
        arrays = _read_parts(values_of(given), name, columns, name_of_input(given))
    elif _is_columns(given):
        arrays = _read_parts(dict(zip(("x", "y", THIRD), cast(Any, given), strict=False)), name, columns)
    elif isinstance(given, tuple | list) and given and _is_a_task(given[0]):
        return _joined_tasks(given, name, columns)
    else:
        arrays = read_examples(given)
    return arrays, parts_of(given, as_text(name, arrays.pop("y")), start)


def _columns_of(frame: Any) -> dict[str, Any]:
    """Of a DataFrame, under the keys of a split's dict. A column of texts counts for more than one of ids."""
    names = [str(column) for column in frame.columns]
    found = {part: frame.iloc[:, names.index(key)] for part in "xytg" if (key := column_of(names, part))}
    if ("x" not in found or _may_be_ids(found["x"])) and (key := column_of(names, "text")):
        found.pop("x", None)
        found["text"] = frame.iloc[:, names.index(key)]
    elif "x" in found and column_of(names, "x") not in ("x", "X"):
        found["image"] = found.pop("x")
    if "y" not in found or found.keys().isdisjoint({"x", "image", "text"}):
        raise InputError(
            f"a DataFrame needs the columns path and label, or text and label, but has {listing(names)}. "
            "For a table of features, give (features, labels)."
        )
    return found


def _may_be_ids(column: Any) -> bool:
    values = column.dropna()
    return all(isinstance(value, str | int | float) for value in values) and not are_paths(as_inputs(values))


def _read_parts(parts: dict[str, Any], name: str, columns: Columns, key: str = "") -> Arrays:
    x = parts.pop("x")
    inputs = columns.read(x, name.replace("y_", "x_")) if is_table(x) else {"x": as_inputs(x, key)}
    return inputs | {part: (_groups if part == "g" else as_array)(value) for part, value in parts.items()}


def _joined_tasks(tasks: Any, name: str, columns: Columns) -> tuple[Arrays, list[Part]]:
    images: list[NDArray[Any]] = []
    groups: list[NDArray[Any]] = []
    parts: list[Part] = []
    for number, task in enumerate(tasks, 1):
        arrays, own = _split(task, f"task {number}'s {name}", columns, sum(map(len, images)))
        if len(arrays["x"]) != (count := sum(len(part.labels) for part in own)):
            raise InputError(f"task {number} has {len(arrays['x']):,} examples, but {count:,} labels.")
        if images and (arrays["x"].shape[1:], arrays["x"].dtype.kind) != (
            images[0].shape[1:],
            images[0].dtype.kind,
        ):
            raise InputError(
                f"task {number} is {arrays['x'].dtype} of shape {arrays['x'].shape[1:]}, and task 1 "
                f"{images[0].dtype} of shape {images[0].shape[1:]}. Give all tasks one size and scale."
            )
        images.append(arrays["x"])
        groups.append(arrays.get("g", np.full(count, "")).astype(str).ravel())
        parts += own
    joined = {"x": np.concatenate(images), "t": np.repeat(np.arange(len(images)), [*map(len, images)])}
    named = np.concatenate(groups)
    return joined | ({"g": named} if (named != "").any() else {}), parts


def _is_columns(given: Any) -> bool:
    """Whether it is (x, y), and not two examples or two tasks."""
    if not isinstance(given, tuple | list) or len(given) not in (2, 3):
        return False
    x, y = given[:2]
    if is_array(y):
        return np.ndim(y) > 0
    is_list = isinstance(y, Sequence) and not isinstance(y, str | bytes)
    return is_list and isinstance(x, Sized) and bool(y) and all(map(is_scalar, y))


def _is_a_task(given: Any) -> bool:
    """As opposed to one example, whose label may be an array too."""
    if _is_columns(given):
        x, y = given[:2]
        return len(y) > 1 and ((len(x),) if isinstance(x, list | tuple) else np.shape(x)[:1]) == (len(y),)
    return is_dataset(given)
