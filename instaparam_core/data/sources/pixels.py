"""Brings arrays of images or features, in any usual layout and number type, to the form of a `Dataset`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from instaparam_core.config import Reading
from instaparam_core.data.dataset import Images
from instaparam_core.data.mapping import Allocate, blocks, extremes_of, joined, taken
from instaparam_core.data.sources.checks import SMALLEST_SIDE
from instaparam_core.errors import InputError

Splits = Mapping[str, NDArray[Any]]
_MOST_CHANNELS = 4
_SAMPLED_IMAGES = 200


def kind_of(x_train: NDArray[Any], named: str, allocate: Allocate) -> Reading:
    """Only (count, a, b) can be either. It holds images if they are square, or if its values are pixels.

    `named` is the kind that the array's name implies, if any.
    """
    if x_train.ndim != 3 or x_train.dtype.kind not in "biuf" or not x_train.size:
        return "features" if x_train.ndim == 2 else "images"
    _, height, width = x_train.shape
    if named == "images" or x_train.dtype in (bool, np.uint8) or (height == width and not named):
        return "images"
    if min(height, width) < SMALLEST_SIDE or _as_bytes(x_train, allocate) is None:
        return "features"
    # Small whole numbers are more likely ids, counts or one-hot rows than a dark image.
    are_pixels = any(x_train[block].max() > 127 or (x_train[block] % 1).any() for block in blocks(x_train))
    return "images" if are_pixels else "features"


def as_images(splits: Splits, allocate: Allocate = np.empty) -> dict[str, Images]:
    """Each split with channels last: as uint8 if that loses nothing, and otherwise as float32."""
    given = {split: _channels_last(f"x_{split}", images) for split, images in splits.items()}
    for split, images in given.items():
        if images.shape[1:] != given["train"].shape[1:]:
            raise InputError(
                f"(height, width, channels) is {given['train'].shape[1:]} in x_train, but {images.shape[1:]} "
                f"in x_{split}. Give both splits one shape."
            )
    as_bytes: dict[str, Images] = {
        split: own for split, x in given.items() if (own := _as_bytes(x, allocate)) is not None
    }
    if len(as_bytes) < len(given):
        return _on_one_scale({split: _as_floats(f"x_{split}", x, allocate) for split, x in given.items()})
    one_is_white = {extremes_of(images)[1] == 1 for images in as_bytes.values()}
    return _on_one_scale(as_bytes) if len(one_is_white) > 1 else as_bytes


def as_features(splits: Splits, allocate: Allocate) -> dict[str, Images]:
    """They keep their values: whole numbers as such, and any others as float32."""
    shape = splits["train"].shape
    if len(shape) not in (2, 3):
        raise InputError(
            f"x_train has shape {shape}. Features are (count, dimensions) or (count, steps, dimensions)."
        )
    for split, rows in splits.items():
        if rows.dtype.kind not in "biuf" or rows.size == 0 or rows.shape[1:] != shape[1:]:
            raise InputError(
                f"x_{split} holds {rows.dtype} in shape {rows.shape}. "
                f"Give both splits rows of {' × '.join(f'{size:,}' for size in shape[1:])} numbers."
            )
    if splits["train"].dtype.kind in "iu":  # the training data alone decides what a method is given
        return {split: _as_whole_numbers(f"x_{split}", rows, allocate) for split, rows in splits.items()}
    floats: dict[str, Images] = {
        split: _as_floats(f"x_{split}", rows, allocate) for split, rows in splits.items()
    }
    _on_one_scale(
        {s: x for s, x in floats.items() if s == "train" or _most_columns_differ(floats["train"], x)}
    )
    return floats


def _most_columns_differ(first: Images, second: Images) -> bool:
    """One column with a heavy tail can set the range of a whole split, so each has a vote."""

    def ranges(x: Images) -> list[list[float]]:
        rows = _sample(x).reshape(-1, x.shape[-1])
        return list(np.quantile(rows, [0.1, 0.9], axis=0).T.tolist())

    votes = [
        _differ(a, b) for a, b in zip(ranges(first), ranges(second), strict=True) if a[0] < a[1] or a != b
    ]
    return 2 * sum(votes) >= len(votes)


def _as_whole_numbers(name: str, rows: NDArray[Any], allocate: Allocate) -> Images:
    """In half the memory, where they fit into it."""
    if rows.dtype.kind == "f" and any((rows[block] != np.floor(rows[block])).any() for block in blocks(rows)):
        raise InputError(f"x_train holds whole numbers, but {name} does not. Scale both splits alike.")
    lowest, highest = extremes_of(rows)
    largest = max(float(highest), -float(lowest))
    if largest > 2**63 or (rows.dtype.kind == "u" and int(highest) >= 2**63):
        raise InputError(f"{name} holds {largest:.3g}, which is beyond int64. Number such values anew.")
    return _contiguous(rows, np.int32 if largest < 2**31 else np.int64, allocate)


def _contiguous(array: NDArray[Any], dtype: type[np.generic], allocate: Allocate) -> NDArray[Any]:
    return np.asarray(
        array if array.dtype == dtype and array.flags.c_contiguous else joined([array], allocate, dtype)
    )


def _channels_last(name: str, images: NDArray[Any]) -> NDArray[Any]:
    if images.dtype.kind not in "biuf":
        raise InputError(f"{name} holds {images.dtype}, not pixels. Save the images as uint8 or as floats.")
    if images.size == 0:
        raise InputError(f"{name} is empty. Each split needs images of every class.")
    if images.ndim not in (3, 4):
        raise InputError(
            f"{name} has shape {images.shape}. Reshape it to (count, height, width, channels); "
            "the channels may also come first, or be absent. Features are (count, dimensions)."
        )
    readings = [images[..., np.newaxis]] if images.ndim == 3 else [images, np.moveaxis(images, 1, -1)]
    readings = [reading for reading in readings if reading.shape[3] <= _MOST_CHANNELS]
    if not readings:
        raise InputError(
            f"{name} has shape {images.shape}. "
            f"Its second or its last axis must hold 1 to {_MOST_CHANNELS} channels."
        )
    readings = [reading for reading in readings if min(reading.shape[1:3]) >= SMALLEST_SIDE]
    if not readings:
        raise InputError(
            f"{name} has shape {images.shape}, so its images are smaller than "
            f"{SMALLEST_SIDE}×{SMALLEST_SIDE}. Check the order of the axes, or scale the images up."
            + " If they are sequences, set data.kind: features."
            * (images.ndim == 3)
        )
    if len(readings) > 1:
        raise InputError(
            f"{name} has shape {images.shape}, so its channels could be first or last. "
            "Drop a channel, or pad the images."
        )
    return readings[0]


def _as_bytes(images: NDArray[Any], allocate: Allocate) -> NDArray[np.uint8] | None:
    """The bytes k of which `images` holds k/255 or k itself, or None if there are none."""
    if images.dtype == np.uint8:
        return _contiguous(images, np.uint8, allocate)
    is_float = images.dtype.kind == "f"
    lowest, highest = extremes_of(images)
    if not 0 <= lowest <= highest <= 255:
        return None
    scale = 255 if images.dtype.kind in "bf" and highest <= 1 else 1
    # A float64 may once have been a float32. The error is relative, so that faint images are not made black.
    tolerance = float(max(np.finfo(np.float32).eps, np.finfo(images.dtype).eps)) if is_float else 0.0
    result = allocate(images.shape, np.uint8)
    for block in blocks(images, result):
        scaled = images[block].astype(np.float64) * scale
        whole = np.rint(scaled)
        if (np.abs(scaled - whole) > tolerance * whole).any():
            return None
        result[block] = whole
    return result


def _as_floats(name: str, images: NDArray[Any], allocate: Allocate) -> NDArray[np.float32]:
    with np.errstate(over="ignore"):
        floats = _contiguous(images, np.float32, allocate)
    for block in blocks(floats):
        is_finite = np.isfinite(floats[block]).all(axis=tuple(range(1, floats.ndim)))
        if not is_finite.all():
            raise InputError(
                f"{name}[{block.start + is_finite.argmin()}] holds NaN, infinity or a value beyond float32. "
                "Fix or drop such examples."
            )
    return floats


def _on_one_scale(splits: dict[str, Images]) -> dict[str, Images]:
    """Catches a script that normalised one split and forgot another.

    The extremes must differ, and so must the range that holds most values, which a few outliers do not move.
    """
    extremes = {split: [*map(float, extremes_of(x))] for split, x in splits.items()}

    def most_of(x: Images) -> list[float]:
        return list(np.quantile(_sample(x), [0.01, 0.99]))

    train = extremes["train"]
    for split, own in extremes.items():
        if _differ(train, own) and _differ(most_of(splits["train"]), most_of(splits[split])):
            raise InputError(
                f"x_train runs from {train[0]:.3g} to {train[1]:.3g}, "
                f"but x_{split} from {own[0]:.3g} to {own[1]:.3g}. Scale both splits alike."
            )
    return splits


def _sample(x: Images) -> Images:
    return taken(x, np.arange(0, len(x), max(1, len(x) // _SAMPLED_IMAGES)))


def _differ(first: Sequence[float], second: Sequence[float]) -> bool:
    """Whether two ranges have less than 60% in common. Those from -1 to 1 and from 0 to 1 have half."""
    lows, highs = zip(first, second, strict=True)
    return min(highs) - max(lows) < 0.6 * (max(highs) - min(lows))
