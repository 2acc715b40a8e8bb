"""Decodes image files of any usual format, mode and size into one array of bytes."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from instaparam_core.data.sources.checks import listing, track
from instaparam_core.errors import InputError

SUFFIXES = (".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
# Pillow goes by content, and would hand some other formats to outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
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

Result = TypeVar("Result")


class Shape(NamedTuple):
    height: int
    width: int
    channels: int


def usual_shape(files: Sequence[Path]) -> Shape:
    """The commonest size (of several, the smallest), in colour if any image is. Only headers are read."""
    shapes = list(_read_each(files, "Measuring images", _upright_shape))
    counts = Counter((shape.height, shape.width) for shape in shapes)
    height, width = min(counts, key=lambda size: (-counts[size], size[0] * size[1], size))
    return Shape(height, width, max(shape.channels for shape in shapes))


def decode(files: Sequence[Path], shape: Shape) -> NDArray[np.uint8]:
    """The images upright, scaled to cover `shape`, and cropped to it about their centres."""
    images = np.empty((len(files), *shape), dtype=np.uint8)
    for index, pixels in enumerate(_read_each(files, "Decoding images", lambda image: _pixels(image, shape))):
        images[index] = pixels
    return images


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
    return Shape(height, width, 1 if Image.getmodebase(image.mode) == "L" else 3)


def _pixels(image: Image.Image, shape: Shape) -> NDArray[np.uint8]:
    # A large JPEG decodes several times faster at a fraction of its size. Twice the target keeps it sharp.
    image.draft(None, (2 * max(shape.height, shape.width),) * 2)
    if (orientation := _orientation(image)) in _TO_UPRIGHT:
        image = image.transpose(_TO_UPRIGHT[orientation])
    image = _opaque(_eight_bit(image)).convert("L" if shape.channels == 1 else "RGB")
    if image.size != (shape.width, shape.height):
        image = ImageOps.fit(image, (shape.width, shape.height), Image.Resampling.BICUBIC)
    return np.asarray(image).reshape(shape)


def _eight_bit(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep greyscale at 255, which turns most of an image white."""
    if not image.mode.startswith(("I", "F")):
        return image
    values = np.asarray(image)
    if image.mode == "F" or values.min() < 0 or values.max() >= 2**16:
        raise ValueError("its pixels are not unsigned 8-bit or 16-bit numbers (an npz file can hold others)")
    return Image.fromarray((values >> 8).astype(np.uint8))


def _opaque(image: Image.Image) -> Image.Image:
    """Lays the image on white, since the colour under a transparent pixel is arbitrary."""
    if not image.has_transparency_data:
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
