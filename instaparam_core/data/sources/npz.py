"""A NumPy archive of `x_train`, `y_train`, `x_test`, `y_test` and, optionally, further arrays."""

import math
from functools import partial
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from instaparam_core.config import DataConfig
from instaparam_core.data.dataset import Dataset
from instaparam_core.data.sources.arrays import arrays_in, dataset_of, divided, roles_of
from instaparam_core.data.sources.checks import require_memory
from instaparam_core.errors import InputError

_HOW_TO_SAVE = "numpy.savez(path, x_train=…, y_train=…, x_test=…, y_test=…)"


def load_npz(path: Path, config: DataConfig) -> Dataset:
    try:
        arrays = _read_arrays(path, config)
        return divided(dataset_of(arrays, config.kind), arrays, config)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error.__cause__


def _read_arrays(path: Path, config: DataConfig) -> dict[str, NDArray[Any]]:
    try:
        with ZipFile(path) as archive:
            members = _find_members(archive, config)
            needed_bytes = sum(_bytes_to_load(archive, member) for member in members.values())
            require_memory(needed_bytes, "its arrays", "Save fewer or smaller images, as uint8.")
            return arrays_in(members, partial(_read_array, archive))
    except (InputError, MemoryError):
        raise
    except FileNotFoundError:
        raise InputError("no such file. Set data.path to an .npz file.") from None
    except IsADirectoryError:
        raise InputError("this is a folder. Name an .npz file, or set data.source to folder.") from None
    except PermissionError:
        raise InputError("permission denied. Make the file readable.") from None
    except Exception as error:  # each decompressor has an error of its own, and Python gains more of them
        raise InputError(f"not a readable .npz file ({error}). Save it with {_HOW_TO_SAVE}.") from error


def _find_members(archive: ZipFile, config: DataConfig) -> dict[str, str]:
    names = [Path(member).stem for member in archive.namelist()]
    roles = roles_of(
        names,
        f"Save it with {_HOW_TO_SAVE}.",
        tasks=config.takes_given_tasks,
        validation=config.takes_given_validation,
    )
    return {role: archive.namelist()[names.index(name)] for role, name in roles.items()}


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
    copy_itemsize = 1 if dtype == np.uint8 and len(shape) > 2 else np.dtype(np.float32).itemsize
    return math.prod(shape) * (dtype.itemsize + copy_itemsize)


def _read_array(archive: ZipFile, member: str) -> NDArray[Any]:
    with archive.open(member) as file:
        return npy.read_array(file, allow_pickle=False)
