"""Reads a Dataset's examples into arrays."""

import os
from collections.abc import Iterable, Mapping, Sized
from itertools import islice
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from instaparam_core.data.sources.arrays import Arrays
from instaparam_core.data.sources.checks import listing, require_memory
from instaparam_core.data.sources.strings import strings_in
from instaparam_core.data.sources.synonyms import kind_named, part_of
from instaparam_core.errors import InputError

THIRD = "third"
"""The key of an example's third value. Unlike `t`, nothing says that it is the task."""
_READ_TWICE = 200


def read_examples(dataset: Any) -> Arrays:
    """`x`, `y` and, if each example has one, `g`, and `t` or its third value. `x` may hold paths or texts."""
    if not isinstance(dataset, Sized) or not (count := len(dataset)):
        raise InputError(f"the {type(dataset).__name__} is empty, or has no length.")
    x, columns, name = np.empty(0), dict[str, list[Any]](), ""
    for index, example in enumerate(_every(dataset, 1)):
        parts = values_of(example)
        name = name_of_input(example)
        for part, value in parts.items():
            if part == "g":
                columns.setdefault(part, []).append(
                    str(value.tolist() if hasattr(value, "tolist") else value)
                )
            elif part == "x" and (value is None or is_scalar(value)):
                columns.setdefault(part, []).append(value)
            elif part == "y" or is_scalar(value):
                columns.setdefault(part, []).append(as_array(value))
        if "x" in columns:
            continue
        image = as_array(parts["x"])
        if index == 0:
            require_memory(2 * count * image.nbytes, f"its {count:,} examples", "Use fewer or smaller ones.")
            x = np.empty((count, *image.shape), image.dtype)
        if (image.shape, image.dtype) != (x.shape[1:], x.dtype):
            raise InputError(
                f"example {index} is {image.dtype} of shape {image.shape}, and example 0 {x.dtype} of shape "
                f"{x.shape[1:]}. Give all one size and mode, as a Resize transform does."
            )
        x[index] = image
    found = {part: np.array(values) for part, values in columns.items() if part != "x"}
    if "x" in columns:
        found["x"] = as_inputs(columns["x"], name)
    else:
        found["x"] = x[: len(found["y"])]
        _require_repeatable(dataset, found["x"])
    return found


def _every(dataset: Any, step: int) -> Iterable[Any]:
    """Every `step`th example. A Dataset that can only be iterated gives as many from its start."""
    indices = range(0, len(dataset), step)
    if isinstance(dataset, torch.utils.data.IterableDataset):
        return dataset if step == 1 else islice(dataset, len(indices))
    return (dataset[index] for index in indices)


def _require_repeatable(dataset: Any, images: NDArray[Any]) -> None:
    """Random augmentation would distort validation and test images, and hide which images are copies."""
    known = {hash(image.tobytes()) for image in images}
    for example in _every(dataset, max(1, len(images) // _READ_TWICE)):
        if hash(as_array(values_of(example)["x"]).tobytes()) not in known:
            raise InputError(
                f"the {type(dataset).__name__} gives other images each time that it is read. Validation and "
                "test images would be distorted too, so remove its random transforms, and leave augmentation "
                "to the method."
            )


def values_of(example: Any) -> dict[str, Any]:
    if isinstance(example, Mapping):
        parts = {part: example[key] for part in "xytg" if (key := part_of(example, part))}
    else:
        values = example if isinstance(example, tuple | list) else ()
        if len(values) > 2 and is_scalar(values[0]) and _is_input(values[1], after=values[0]):
            values = values[1:]  # it begins with its index or its path
        parts = dict(zip(("x", "y", THIRD), values, strict=False))
    if not parts.keys() >= {"x", "y"}:
        keys = f" This one has {listing(example)}." if isinstance(example, Mapping) else ""
        raise InputError(
            f"an example must be (x, y), (index, x, y), or a dict with label and image or text.{keys}"
        )
    return parts


def name_of_input(example: Any) -> str:
    """The key of x, if the example or the split is a dict."""
    return (part_of(example, "x") if isinstance(example, Mapping) else None) or ""


def _is_input(value: Any, after: Any) -> bool:
    """After a path, a row of numbers is a one-hot label."""
    if isinstance(after, str | os.PathLike):
        return as_array(value).ndim > 1
    return isinstance(value, str | os.PathLike) or not is_scalar(value)


def is_scalar(given: Any) -> bool:
    return isinstance(given, int | float | str | os.PathLike) or getattr(given, "ndim", None) == 0


def is_array(given: Any) -> bool:
    return hasattr(given, "__array__")


def as_inputs(given: Any, name: str = "") -> NDArray[Any]:
    """As `as_array`, for what may also be paths or texts. `name` is that of their key."""
    strings = None if isinstance(given, torch.Tensor) else strings_in(given, kind_named(name))
    return as_array(given) if strings is None else strings


def as_array(given: Any) -> NDArray[Any]:
    if isinstance(given, Image.Image) and given.mode in ("P", "CMYK"):  # whose numbers are not brightness
        given = given.convert("RGB")
    if isinstance(given, torch.Tensor):
        given = (given.float() if given.dtype == torch.bfloat16 else given).numpy(force=True)
    if isinstance(given, list | tuple) and given and is_array(given[0]):
        given = [as_array(item) for item in given]
        if len({item.shape for item in given}) > 1:
            raise InputError("its images differ in shape. Give all one size and mode.")
    array = np.asarray(given)
    if array.dtype != object or not any(isinstance(item, str | os.PathLike) for item in array.flat):
        return array
    for index, item in enumerate(array.flat):
        if item is None or (isinstance(item, float) and np.isnan(item)):
            raise InputError(f"entry {index} of a column is {item}. Drop the examples that lack a value.")
    return array.astype(str)
