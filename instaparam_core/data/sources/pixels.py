"""Brings arrays of images or features, in any usual layout and number type, to the form of a `Dataset`."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from instaparam_core.data.dataset import Images
from instaparam_core.data.sources.checks import SMALLEST_SIDE
from instaparam_core.errors import InputError

_MOST_CHANNELS = 4
_BLOCK_VALUES = 2**18
_SAMPLED_IMAGES = 200


def as_images(x_train: NDArray[Any], x_test: NDArray[Any]) -> tuple[Images, Images]:
    """Both splits with channels last: as uint8 if that loses nothing, and otherwise as float32."""
    if x_train.ndim == 2:
        return _as_features(x_train, x_test)
    x_train, x_test = _channels_last("x_train", x_train), _channels_last("x_test", x_test)
    if x_train.shape[1:] != x_test.shape[1:]:
        raise InputError(
            f"(height, width, channels) is {x_train.shape[1:]} in x_train, but {x_test.shape[1:]} in x_test. "
            "Give both splits one shape."
        )
    train_bytes, test_bytes = _as_bytes(x_train), _as_bytes(x_test)
    if train_bytes is not None and test_bytes is not None:
        if (train_bytes.max() == 1) != (test_bytes.max() == 1):  # only one split has 1 for white
            _require_one_scale(train_bytes, test_bytes)
        return train_bytes, test_bytes
    train_floats, test_floats = _as_floats("x_train", x_train), _as_floats("x_test", x_test)
    _require_one_scale(train_floats, test_floats)
    return train_floats, test_floats


def _as_features(x_train: NDArray[Any], x_test: NDArray[Any]) -> tuple[Images, Images]:
    """They keep their values."""
    for name, rows in (("x_train", x_train), ("x_test", x_test)):
        if rows.dtype.kind not in "biuf" or rows.size == 0 or rows.shape[1:] != x_train.shape[1:]:
            raise InputError(
                f"{name} holds {rows.dtype} in shape {rows.shape}. "
                f"Give both splits rows of {x_train.shape[1]:,} numbers."
            )
    train, test = _as_floats("x_train", x_train), _as_floats("x_test", x_test)
    _require_one_scale(train, test)
    return train, test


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
        )
    if len(readings) > 1:
        raise InputError(
            f"{name} has shape {images.shape}, so its channels could be first or last. "
            "Drop a channel, or pad the images."
        )
    return readings[0]


def _as_bytes(images: NDArray[Any]) -> NDArray[np.uint8] | None:
    """The bytes k of which `images` holds k/255 or k itself, or None if there are none."""
    if images.dtype == np.uint8:
        return np.ascontiguousarray(images)
    is_float = images.dtype.kind == "f"
    lowest, highest = images.min(), images.max()
    if not 0 <= lowest <= highest <= 255:
        return None
    scale = 255 if images.dtype.kind in "bf" and highest <= 1 else 1
    # A float64 may once have been a float32. The error is relative, so that faint images are not made black.
    tolerance = float(max(np.finfo(np.float32).eps, np.finfo(images.dtype).eps)) if is_float else 0.0
    result = np.empty(images.shape, dtype=np.uint8)
    for block in _blocks(images):
        scaled = images[block].astype(np.float64) * scale
        whole = np.rint(scaled)
        if (np.abs(scaled - whole) > tolerance * whole).any():
            return None
        result[block] = whole
    return result


def _as_floats(name: str, images: NDArray[Any]) -> NDArray[np.float32]:
    with np.errstate(over="ignore"):
        floats = np.ascontiguousarray(images, dtype=np.float32)
    for block in _blocks(floats):
        is_finite = np.isfinite(floats[block]).all(axis=tuple(range(1, floats.ndim)))
        if not is_finite.all():
            raise InputError(
                f"{name}[{block.start + is_finite.argmin()}] holds NaN, infinity or a value beyond float32. "
                "Fix or drop such images."
            )
    return floats


def _require_one_scale(x_train: Images, x_test: Images) -> None:
    """Catches a script that normalised one split and forgot the other.

    The extremes must differ, and so must the range that holds most values, which a few outliers do not move.
    """
    extremes = [(float(x.min()), float(x.max())) for x in (x_train, x_test)]
    samples = (x[:: max(1, len(x) // _SAMPLED_IMAGES)] for x in (x_train, x_test))
    if _differ(*extremes) and _differ(*(np.quantile(x, [0.01, 0.99]).tolist() for x in samples)):
        raise InputError(
            f"x_train runs from {x_train.min():.3g} to {x_train.max():.3g}, "
            f"but x_test from {x_test.min():.3g} to {x_test.max():.3g}. Scale both splits alike."
        )


def _differ(first: Sequence[float], second: Sequence[float]) -> bool:
    """Whether two ranges have less than 60% in common. Those from -1 to 1 and from 0 to 1 have half."""
    lows, highs = zip(first, second, strict=True)
    return min(highs) - max(lows) < 0.6 * (max(highs) - min(lows))


def _blocks(images: NDArray[Any]) -> Iterator[slice]:
    """A few images at a time, to keep temporary arrays small."""
    step = max(1, _BLOCK_VALUES // images[0].size)
    return (slice(start, start + step) for start in range(0, len(images), step))
