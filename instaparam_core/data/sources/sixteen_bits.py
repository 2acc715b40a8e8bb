"""Takes a 16-bit image apart into two of 8 bits. Of a colour image, Pillow keeps only the high bytes."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile

_OTHER_BYTE = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def is_deep(image: Image.Image) -> bool:
    """Ask before its pixels are read."""
    return image.mode.startswith(("I", "F")) or _raw_mode(image)[-4:] in (";16B", ";16L", ";16N")


def high_bytes(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep greyscale at 255, which turns most of an image white."""
    return (
        Image.fromarray((_grey(image) >> 8).astype(np.uint8)) if image.mode.startswith(("I", "F")) else image
    )


def low_bytes(image: Image.Image) -> Image.Image:
    """Ask before its pixels are read. A colour image is decoded again, with its byte order swapped."""
    if image.mode.startswith(("I", "F")):
        return Image.fromarray(_grey(image).astype(np.uint8))
    assert isinstance(image, ImageFile.ImageFile)
    assert image.fp is not None
    raw, twin = _raw_mode(image), Image.open(image.fp, formats=[str(image.format)])
    other = "RGBA" if raw == "LA;16B" else raw[:-1] + _OTHER_BYTE[raw[-1]]
    twin.tile = [
        t._replace(args=(other, *t.args[1:]) if isinstance(t.args, tuple) else other) for t in twin.tile
    ]
    twin.load()
    return twin.getchannel("G").convert("RGBA") if raw == "LA;16B" else twin.copy()


def _raw_mode(image: Image.Image) -> str:
    arguments = next((tile.args for tile in getattr(image, "tile", ())), "")
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def _grey(image: Image.Image) -> NDArray[Any]:
    values = np.asarray(image)
    if image.mode == "F" or values.min() < 0 or values.max() >= 2**16:
        raise ValueError("its pixels are not unsigned 8-bit or 16-bit numbers (an npz file can hold others)")
    return values
