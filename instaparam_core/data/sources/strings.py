"""Tells texts from the paths of images. Texts are kept in an array of objects, and paths in one of `str_`.

An array of `str_` is as wide as its longest string in every row, and drops a string's trailing NULs.
"""

import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from instaparam_core.data.sources.decoding import SUFFIXES
from instaparam_core.errors import InputError


def are_paths(x: NDArray[Any]) -> bool:
    return x.ndim == 1 and x.dtype.kind == "U"


def are_texts(x: NDArray[Any]) -> bool:
    return x.ndim == 1 and x.dtype == object and x.size > 0 and isinstance(x[0], str)


def strings_in(given: Any, named: str) -> NDArray[Any] | None:
    """The texts or paths in a list, array or Series, or None if it holds something else.

    `named` is the kind that its name implies. Without one, the strings are paths if most of them are Path
    objects, end as an image file does, or name a file that exists.
    """
    if hasattr(given, "__array__") and getattr(given, "ndim", 1) == 1:
        array = np.asarray(given)
        given = array.tolist() if array.dtype.kind in "OSTU" else ()
    if not isinstance(given, Sequence) or isinstance(given, str):
        return None
    if not any(isinstance(item, str | bytes | os.PathLike) for item in given):
        return None
    strings = [_string(index, item) for index, item in enumerate(given)]
    paths = named == "images" or (named != "text" and 2 * sum(map(_is_path, given)) > len(strings))
    return np.array(strings, dtype=str if paths else object)


def as_texts(splits: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    for split, x in splits.items():
        if not are_texts(x):
            raise InputError(
                f"x_{split} holds {x.dtype} in shape {x.shape}, and another split holds texts. "
                "Give each split a list of texts."
            )
    return dict(splits)


def _string(index: int, item: Any) -> str:
    """pandas reads a cell such as 42 as a number, and an empty one as NaN."""
    if isinstance(item, str | os.PathLike | int) or (isinstance(item, float) and math.isfinite(item)):
        return str(item)
    advice = "Decode it to str." if isinstance(item, bytes) else "Drop the examples that lack a value."
    raise InputError(f"entry {index} of a column is {item!r:.40}. {advice}")


def _is_path(item: Any) -> bool:
    if isinstance(item, os.PathLike) or str(item).lower().endswith(SUFFIXES):
        return True
    return os.path.isfile(str(item))  # noqa: PTH113 - pathlib raises for a text that is too long for a name
