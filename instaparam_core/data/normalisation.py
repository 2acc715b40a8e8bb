"""Tells whether images come normalised, and which of their values are black and white."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from instaparam_core.data.mapping import blocks

_OVERSHOOT = 0.25
"""Bicubic resizing leaves pixels from 0 to 1 by less than this."""
_LARGEST = 20
"""No normalised pixel is further from 0. Larger values are on a scale of their own, as a CT scan's are."""
_SAMPLED_PIXELS = 50_000
_USUAL = (
    ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),  # ImageNet
    ((0.5,), (0.5,)),
    ((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)),  # CLIP
    ((0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)),  # CIFAR-10, in its two usual forms
    ((0.4914, 0.4822, 0.4465), (0.2470, 0.2435, 0.2616)),
    ((0.5071, 0.4867, 0.4408), (0.2675, 0.2565, 0.2761)),  # CIFAR-100
    ((0.1307,), (0.3081,)),  # MNIST
)
"""Means and standard deviations."""


class Normalisation(NamedTuple):
    """What a user's normalisation has made of black and white, in each channel."""

    black: tuple[float, ...]
    white: tuple[float, ...]
    known: bool
    """If not, they are only the extremes of the images."""


def normalisation_of(images: NDArray[Any], declared: NDArray[Any] | None = None) -> Normalisation | None:
    """For (count, height, width, channels). None unless someone has normalised the pixels.

    `declared` has the mean and the standard deviation that a Dataset's transform names. Any other
    normalisation is known only if undoing it gives bytes. It is one of the usual ones, or the one that the
    extremes imply, since nearly every set of photographs has both black and white.
    """
    if images.dtype.kind != "f":
        return None
    channels = images.shape[-1]
    sample, extremes = _sample_and_extremes(images.reshape(-1, channels))
    is_small = np.abs(extremes).max() <= _LARGEST
    if not is_small and declared is None:
        return None
    extremes[1] += extremes[0] == extremes[1]
    centred = bool(is_small and extremes.min() < -_OVERSHOOT)

    def ends_under(statistics: Iterable[Any]) -> list[NDArray[np.float64]]:
        fitting = (np.broadcast_to(own, (2, channels)) for own in statistics if len(own[0]) in (1, channels))
        return [(np.array([[0.0], [1.0]]) - mean) / std for mean, std in fitting]

    def undone(values: NDArray[Any], ends: NDArray[Any]) -> NDArray[Any]:
        return np.asarray((values - ends[0]) / (ends[1] - ends[0]))

    def found(ends: NDArray[Any], *, known: bool) -> Normalisation:
        return Normalisation(tuple(ends[0].tolist()), tuple(ends[1].tolist()), known)

    own = ends_under([] if declared is None else [declared, declared / 255])  # of pixels up to 1, or to 255
    for ends in [*own, *ends_under(_USUAL), *[extremes] * (centred and not own)]:
        levels = 255 * undone(sample, ends)
        if np.abs(levels - levels.round().clip(0, 255)).max() < 0.01:
            return found(ends, known=True)
    if centred and own and np.abs(undone(extremes, own[0]) - 0.5).max() < 0.5 + _OVERSHOOT:
        return found(own[0], known=True)  # they were resized as floats
    return found(extremes, known=False) if centred else None


def _sample_and_extremes(pixels: NDArray[Any]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Some of the rows of (count, channels), and each channel's least and greatest value, in one pass."""
    rows = np.sort(np.random.RandomState(0).randint(len(pixels), size=_SAMPLED_PIXELS))
    samples, ends = [], []
    for block in blocks(pixels):
        samples.append(pixels[rows[slice(*np.searchsorted(rows, [block.start, block.stop]))]])
        ends += [[f(column) for column in pixels[block].T] for f in (np.min, np.max)]
    return np.concatenate(samples, dtype=np.float64), np.array([np.min(ends, 0), np.max(ends, 0)], np.float64)
