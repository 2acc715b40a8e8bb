"""Data that Python code holds or returns: arrays, tensors and torch Datasets."""

from collections.abc import Mapping, Sized
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from instaparam_core.config import HOW_TO_PASS_DATA, DataConfig
from instaparam_core.data.dataset import Dataset
from instaparam_core.data.sources.arrays import dataset_of, roles_of
from instaparam_core.data.sources.checks import listing, note, require_memory
from instaparam_core.data.sources.naming import find_splits, part_of
from instaparam_core.errors import InputError, users_line
from instaparam_core.global_state import seeded
from instaparam_core.project import Project

Arrays = dict[str, NDArray[Any]]
_FORMS = "Give (train, test), each a torch Dataset or (x, y), or a dict of x_train, y_train, x_test, y_test."

held: dict[str, Dataset] = {}
"""By fingerprint, the data that was passed to the latest call which was passed any."""


def load_held(config: DataConfig) -> Dataset:
    if config.path not in held:
        raise InputError(f"data: it was passed from Python, and is not stored. {HOW_TO_PASS_DATA}")
    return held[config.path]


def load_function(reference: str, path: str | None, project: Project, *, tasks: bool) -> Dataset:
    """Calls `module:function`, with `path` if there is one. It is seeded, as it may split at random."""
    module, _, name = reference.partition(":")
    try:
        if not callable(function := getattr(project.import_module(module), name, None)):
            raise InputError(f"{module} has no function named {name}.")
        with project.entered(), seeded(torch.device("cpu")):
            return dataset_of_object(function() if path is None else function(path), tasks=tasks)
    except InputError as error:
        raise InputError(f"data.source: {reference}: {error}") from error.__cause__
    except Exception as error:
        raise InputError(
            f"data.source: {reference} raised {type(error).__name__}: {error}{users_line(error)}"
        ) from error


def dataset_of_object(given: Any, *, tasks: bool = True) -> Dataset:
    """A Dataset is read once, and seeded, so that the same one always gives the same images."""
    with seeded(torch.device("cpu")):
        arrays = _arrays(given, tasks)
    return dataset_of({role: array for role, array in arrays.items() if tasks or not role.startswith("t_")})


def _arrays(given: Any, tasks: bool) -> Arrays:
    if isinstance(given, Mapping):
        if splits := find_splits(map(str, given)):
            return _arrays((given[splits[0]], given[splits[1][0]]), tasks)
        return {
            role: _array(given[name]) for role, name in roles_of(map(str, given), _FORMS, tasks=tasks).items()
        }
    if not isinstance(given, tuple | list) or len(given) not in (2, 4):
        size = f" of {len(given)}" if isinstance(given, tuple | list) else ""
        raise InputError(f"a {type(given).__name__}{size} is not training and test data. {_FORMS}")
    if len(given) == 4:
        a, b, c, d = map(_array, given)
        as_scikit_learn_splits = a.shape[1:] == b.shape[1:] and len(a) == len(c)
        given = ((a, c), (b, d)) if as_scikit_learn_splits else ((a, b), (c, d))
    train, test = map(_split, given)
    arrays = {
        f"{part}_{name}": array
        for name, own in (("train", train), ("test", test))
        for part, array in own.items()
    }
    classes = getattr(given[0], "classes", None)
    distinct = isinstance(classes, list) and len(set(classes)) == len(classes)
    # With names to spare, the labels may have been renumbered.
    if distinct and np.array_equal(np.unique(train["y"]), np.arange(len(classes or ()))):
        arrays["classes"] = np.array(classes)
    return arrays


def _split(given: Any) -> Arrays:
    """x, y and perhaps t."""
    if _is_array(given) or not isinstance(given, Sized | torch.utils.data.IterableDataset):
        raise InputError(f"a {type(given).__name__} is not a split with its labels. {_FORMS}")
    if isinstance(given, torch.utils.data.DataLoader):
        raise InputError("a DataLoader gives batches. Give its .dataset.")
    if isinstance(given, Mapping):
        return {part: _array(value) for part, value in _parts(given).items()}
    if _is_columns(given):
        return {part: _array(value) for part, value in zip("xyt", cast(Any, given), strict=False)}
    if isinstance(given, tuple | list) and given and _is_a_task(given[0]):
        each = [_split(task) for task in given]
        tasks = np.repeat(np.arange(len(each)), [len(own["y"]) for own in each])
        return {part: np.concatenate([own[part] for own in each]) for part in "xy"} | {"t": tasks}
    return _examples(given)


def _is_columns(given: Any) -> bool:
    """Whether it is (x, y), and not two examples or two tasks."""
    if not isinstance(given, tuple | list) or len(given) not in (2, 3):
        return False
    x, y = given[:2]
    if _is_array(y):
        return np.ndim(y) > 0
    return isinstance(y, list | tuple) and isinstance(x, Sized) and bool(y) and all(map(_is_scalar, y))


def _is_a_task(given: Any) -> bool:
    """As opposed to one example, whose label may be an array too."""
    if _is_columns(given):
        return len(given[1]) > 1 and np.shape(given[0])[:1] == (len(given[1]),)
    return isinstance(given, torch.utils.data.Dataset)


def _is_scalar(given: Any) -> bool:
    return isinstance(given, int | float | str) or getattr(given, "ndim", None) == 0


def _examples(dataset: Any) -> Arrays:
    if not isinstance(dataset, Sized) or not (count := len(dataset)):
        raise InputError(f"the {type(dataset).__name__} is empty, or has no length.")
    by_index = not isinstance(dataset, torch.utils.data.IterableDataset)
    examples = (dataset[index] for index in range(count)) if by_index else dataset  # type: ignore[index]
    x, columns, drawn_before = np.empty(0), dict[str, list[Any]](y=[], t=[]), _random_state()
    for index, example in enumerate(examples):  # type: ignore[arg-type]
        parts = _parts(example)
        image = _array(parts.pop("x"))
        if index == 0:
            require_memory(2 * count * image.nbytes, f"its {count:,} examples", "Use fewer or smaller ones.")
            x = np.empty((count, *image.shape), image.dtype)
        if (image.shape, image.dtype) != (x.shape[1:], x.dtype):
            raise InputError(
                f"example {index} is {image.dtype} of shape {image.shape}, and example 0 {x.dtype} of shape "
                f"{x.shape[1:]}. Give all one size and mode, as a Resize transform does."
            )
        x[index] = image
        for part, value in parts.items():
            if part == "y" or _is_scalar(value):
                columns[part].append(_array(value))
    if _random_state() != drawn_before:
        note("The Dataset draws random numbers. It is read once, so an augmentation is applied only once.")
    found = {part: np.array(values) for part, values in columns.items() if values}
    if "t" in found and len(np.unique(found["t"])) == count:  # each example's index, and not its task
        del found["t"]
    elif len(np.unique(found.get("t", []))) > 1:
        note("Each example's third value is taken for its task. If it is not, set data.scenario: split.")
    return {"x": x[: len(found["y"])], **found}


def _parts(example: Any) -> dict[str, Any]:
    if isinstance(example, Mapping):
        parts = {part: example[key] for part in "xyt" if (key := part_of(example, part))}
    else:
        parts = dict(zip("xyt", example if isinstance(example, tuple | list) else (), strict=False))
    if not parts.keys() >= {"x", "y"}:
        keys = f" This one has {listing(example)}." if isinstance(example, Mapping) else ""
        raise InputError(f"an example must be (x, y), (x, y, task), or a dict with image and label.{keys}")
    return parts


def _is_array(given: Any) -> bool:
    return hasattr(given, "__array__")


def _array(given: Any) -> NDArray[Any]:
    if isinstance(given, Image.Image) and given.mode in ("P", "CMYK"):  # whose numbers are not brightness
        given = given.convert("RGB")
    if isinstance(given, torch.Tensor):
        given = (given.float() if given.dtype == torch.bfloat16 else given).numpy(force=True)
    if isinstance(given, list | tuple) and given and _is_array(given[0]):
        given = [_array(item) for item in given]
        if len({item.shape for item in given}) > 1:
            raise InputError("its images differ in shape. Give all one size and mode.")
    array = np.asarray(given)
    return array.astype(str) if array.dtype == object and isinstance(array.flat[0], str) else array


def _random_state() -> bytes:
    return torch.get_rng_state().numpy().tobytes()
