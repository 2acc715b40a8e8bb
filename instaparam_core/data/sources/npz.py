"""A NumPy archive of `x_train`, `y_train`, `x_test`, `y_test` and, optionally, `classes`."""

import math
import zlib
from pathlib import Path
from tokenize import TokenError
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from instaparam_core.data.dataset import Dataset
from instaparam_core.data.sources.checks import listing, require_memory
from instaparam_core.data.sources.labels import as_labels
from instaparam_core.data.sources.pixels import as_images
from instaparam_core.errors import InputError

_REQUIRED = ("x_train", "y_train", "x_test", "y_test")
_HOW_TO_SAVE = "numpy.savez(path, x_train=…, y_train=…, x_test=…, y_test=…)"
# zipfile raises RuntimeError for encryption and unknown compression; NumPy tokenizes a garbled header.
_UNREADABLE = (BadZipFile, EOFError, OSError, RuntimeError, TokenError, ValueError, zlib.error)


def load_npz(path: Path) -> Dataset:
    """Reads the archive at `path`. Files that differ only in notation give the same images and labels."""
    try:
        arrays = _read_arrays(path)
        x_train, x_test = as_images(arrays["x_train"], arrays["x_test"])
        y_train, y_test, class_names = as_labels(arrays["y_train"], arrays["y_test"], arrays.get("classes"))
        for split, images, labels in (("train", x_train, y_train), ("test", x_test, y_test)):
            if len(images) != len(labels):
                raise InputError(
                    f"x_{split} has {len(images):,} images, but y_{split} has {len(labels):,} labels. "
                    "Give one label for each image, with the images along the first axis."
                )
    except InputError as error:
        raise InputError(f"{path}: {error}") from error.__cause__
    return Dataset(x_train=x_train, y_train=y_train, x_test=x_test, y_test=y_test, class_names=class_names)


def _read_arrays(path: Path) -> dict[str, NDArray[Any]]:
    try:
        with ZipFile(path) as archive:
            members = _find_members(archive)
            needed_bytes = sum(_bytes_to_load(archive, member) for member in members.values())
            require_memory(needed_bytes, "its arrays", "Save fewer or smaller images, as uint8.")
            return {key: _read_array(archive, member) for key, member in members.items()}
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError("no such file. Set data.path to an .npz file.") from None
    except IsADirectoryError:
        raise InputError("this is a folder. Name an .npz file, or set data.source to folder.") from None
    except PermissionError:
        raise InputError("permission denied. Make the file readable.") from None
    except _UNREADABLE as error:
        raise InputError(f"not a readable .npz file ({error}). Save it with {_HOW_TO_SAVE}.") from error


def _find_members(archive: ZipFile) -> dict[str, str]:
    """Letter case is ignored, since `X_train` is as usual as `x_train`."""
    members: dict[str, str] = {}
    for member in archive.namelist():
        key = Path(member).stem.lower()
        if key in members:
            raise InputError(f"both {members[key]} and {member} could be {key}. Keep one of them.")
        if key in (*_REQUIRED, "classes"):
            members[key] = member
    if missing := [key for key in _REQUIRED if key not in members]:
        found = listing(Path(member).stem for member in archive.namelist()) or "nothing"
        raise InputError(f"it lacks {listing(missing)}; it holds {found}. Save it with {_HOW_TO_SAVE}.")
    return members


def _bytes_to_load(archive: ZipFile, member: str) -> int:
    """The size of an array and of its converted copy, from the header alone."""
    with archive.open(member) as file:
        first_format = npy.read_magic(file) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if first_format else npy.read_array_header_2_0)(file)
    if dtype.hasobject:
        raise InputError(
            f"{Path(member).stem} holds Python objects, which are never loaded, since a pickle can run code. "
            "Save plain arrays: .astype(str) for names, numpy.stack for images of one size."
        )
    copy_itemsize = 1 if dtype == np.uint8 else np.dtype(np.float32).itemsize
    return math.prod(shape) * (dtype.itemsize + copy_itemsize)


def _read_array(archive: ZipFile, member: str) -> NDArray[Any]:
    with archive.open(member) as file:
        return npy.read_array(file, allow_pickle=False)
