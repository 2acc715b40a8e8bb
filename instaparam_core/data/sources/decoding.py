"""Decodes image files of any usual format, mode and size into one array."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from instaparam_core.data.dataset import Images
from instaparam_core.data.mapping import Allocate, release
from instaparam_core.data.sources.checks import listing, track
from instaparam_core.data.sources.sixteen_bits import high_bytes, is_deep, low_bytes
from instaparam_core.errors import InputError

SUFFIXES = (".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
# Pillow goes by content, and would hand some other formats to outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
_RELEASED_EVERY = 64
_BROKEN = (EOFError, Image.DecompressionBombError, OSError, SyntaxError, TypeError, ValueError)
# By EXIF orientation. ImageOps.exif_transpose also rewrites every other tag, and fails on a malformed one.
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS_ORIENTATIONS = (5, 6, 7, 8)
_BYTE_TO_16_BITS = 257

Result = TypeVar("Result")


class Shape(NamedTuple):
    height: int
    width: int
    channels: int
    deep: bool = False
    """Whether pixels are kept as float32, on the scale of 16 bits."""

    @property
    def bytes(self) -> int:
        return self.height * self.width * self.channels * (4 if self.deep else 1)


def usual_shape(files: Sequence[Path]) -> Shape:
    """The commonest size (of several, the smallest), in colour if any image is. Only headers are read."""
    shapes = list(_read_each(files, "Measuring images", _upright_shape))
    counts = Counter((shape.height, shape.width) for shape in shapes)
    height, width = min(counts, key=lambda size: (-counts[size], size[0] * size[1], size))
    return Shape(height, width, max(shape.channels for shape in shapes), any(shape.deep for shape in shapes))


def decode(
    files: Sequence[Path], shape: Shape, allocate: Allocate = np.empty, *, high_byte: bool = False
) -> Images:
    """The images upright, scaled to cover `shape`, and cropped to it about their centres."""

    def read(image: Image.Image) -> tuple[bool, NDArray[Any]]:
        deep = is_deep(image)
        if deep and shape.deep:
            return deep, _deep_pixels(image, shape)
        return deep, _pixels(image, shape) * (np.float32(_BYTE_TO_16_BITS) if shape.deep else np.uint8(1))

    images = allocate((len(files), *shape[:3]), np.float32 if shape.deep else np.uint8)
    examples, brightest = {}, 0.0
    for index, (deep, pixels) in enumerate(_read_each(files, "Decoding images", read)):
        images[index], examples[deep] = pixels, files[index]
        if index % _RELEASED_EVERY == 0:
            release(images)
        brightest = max(brightest, float(pixels.max())) if deep else brightest
    if len(examples) == 2 and not high_byte and brightest < (2**12 if shape.deep else 2**4):
        raise InputError(
            f"{examples[False]} has 8 bits, and {examples[True]} has 16, of which none uses over 12. "
            "Their scales could be matched in several ways, so save all images with one depth."
        )
    if shape.deep and not any((image % _BYTE_TO_16_BITS).any() for image in images):
        as_bytes = allocate(images.shape, np.uint8)  # which they once were
        np.floor_divide(images, _BYTE_TO_16_BITS, out=as_bytes, casting="unsafe")
        return as_bytes
    return images


def fitted(image: Image.Image | str | os.PathLike[str], shape: Shape) -> NDArray[np.uint8]:
    """One image of 8 bits, as `decode` would store it."""
    if isinstance(image, Image.Image):
        return _pixels(image, shape)
    return np.asarray(decode([Path(image)], shape, high_byte=True)[0])


def _read_each(
    files: Sequence[Path], description: str, read: Callable[[Image.Image], Result]
) -> Iterator[Result]:
    """Goes on past a broken file and raises at the end, so that the user can fix several at once."""
    broken = []
    for file in track(files, description):
        try:
            # Given a path, Pillow maps the file, which scrambles a rotated greyscale TIFF.
            with file.open("rb") as stream, Image.open(stream, formats=_FORMATS) as image:
                yield read(image)
        except UnidentifiedImageError:
            broken.append(f"{file}: not an image")
        except _BROKEN as error:
            broken.append(f"{file}: {getattr(error, 'strerror', None) or error}")
    if broken:
        raise InputError("Replace or remove the images that cannot be read:\n  " + listing(broken, "\n  "))


def _orientation(image: Image.Image) -> int:
    # Pillow turns a TIFF upright by itself, and PNG's own getexif would decode the whole image.
    return 1 if image.format == "TIFF" else Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)


def _upright_shape(image: Image.Image) -> Shape:
    width, height = image.size
    if _orientation(image) in _SIDEWAYS_ORIENTATIONS:
        width, height = height, width
    return Shape(height, width, 1 if Image.getmodebase(image.mode) == "L" else 3, is_deep(image))


def _pixels(image: Image.Image, shape: Shape) -> NDArray[np.uint8]:
    # A large JPEG decodes several times faster at a fraction of its size. Twice the target keeps it sharp.
    image.draft(None, (2 * max(shape.height, shape.width),) * 2)
    return _fitted(_plain(high_bytes(image), _orientation(image), shape), shape).reshape(shape[:3])


def _deep_pixels(image: Image.Image, shape: Shape) -> NDArray[np.float32]:
    orientation, low, high = _orientation(image), low_bytes(image), high_bytes(image)
    if high.mode == "RGBA":
        low.putalpha(high.getchannel("A"))
    bands = zip(*(_plain(half, orientation, shape).split() for half in (high, low)), strict=True)
    planes = (
        Image.fromarray(np.float32(256) * np.asarray(upper) + np.asarray(lower)) for upper, lower in bands
    )
    return np.stack([_fitted(plane, shape) for plane in planes], axis=-1)


def _plain(image: Image.Image, orientation: int, shape: Shape) -> Image.Image:
    if orientation in _TO_UPRIGHT:
        image = image.transpose(_TO_UPRIGHT[orientation])
    return _opaque(image).convert("L" if shape.channels == 1 else "RGB")


def _fitted(image: Image.Image, shape: Shape) -> NDArray[Any]:
    if image.size != (shape.width, shape.height):
        image = ImageOps.fit(image, (shape.width, shape.height), Image.Resampling.BICUBIC)
    return np.asarray(image)


def _opaque(image: Image.Image) -> Image.Image:
    """Lays the image on white, since the colour under a transparent pixel is arbitrary."""
    if not image.has_transparency_data:
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
