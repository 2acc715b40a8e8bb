"""Finds the normalisation in a Dataset's transform."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from instaparam_core.data.sources.class_names import is_dataset

_HOLDERS = ("transform", "transforms", "dataset", "datasets")
"""Where torch and torchvision keep a Dataset's transforms, and the Datasets inside it."""
_DEEPEST = 10


def declared_normalisation(dataset: Any) -> NDArray[np.float64] | None:
    """The mean and the standard deviation of its `Normalize`, unless it has none, or several that differ."""
    found = set(_statistics_in(dataset, _DEEPEST))
    return np.array(found.pop()) if len(found) == 1 else None


def _statistics_in(held: Any, depth: int) -> Iterator[tuple[tuple[float, ...], ...]]:
    if type(held).__name__ == "Normalize" and hasattr(held, "mean") and hasattr(held, "std"):
        statistics = np.broadcast_arrays(*(np.asarray(own, float).ravel() for own in (held.mean, held.std)))
        yield tuple(tuple(own.tolist()) for own in statistics)
    elif depth:
        if isinstance(held, list | tuple) or type(held).__name__ == "Sequential":
            inside = [each for each in held if callable(each) or is_dataset(each)]  # and no examples
        else:
            inside = [own for name in _HOLDERS if (own := getattr(held, name, None)) is not None]
        for each in inside:
            yield from _statistics_in(each, depth - 1)
