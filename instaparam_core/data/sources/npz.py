"""A NumPy archive of `x_train`, `y_train`, `x_test`, `y_test` and, optionally, further arrays."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from functools import partial
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from instaparam_core.config import DataConfig
from instaparam_core.data.dataset import Dataset, Images
from instaparam_core.data.mapping import Allocate, blocks, header_of, joined
from instaparam_core.data.sources import cache
from instaparam_core.data.sources.arrays import arrays_in, dataset_of, divided, roles_of
from instaparam_core.data.sources.checks import note, require_memory
from instaparam_core.data.sources.details import dataset_with, details_of
from instaparam_core.errors import InputError

_HOW_TO_SAVE = "numpy.savez(path, x_train=…, y_train=…, x_test=…, y_test=…)"
_FEWER = "Save fewer or smaller images, as uint8."


def load_npz(path: Path, config: DataConfig) -> Dataset:
    """A large file is read once, and from then on mapped from the cache."""
    try:
        with _opened(path) as archive:
            members = _find_members(archive, config)
            listed = [archive.getinfo(member) for member in members.values()]
        if sum(member.file_size for member in listed) < cache.SMALL_BYTES:
            return _read(path, members, config, on_disk=False)
        inputs, details = cache.cached_with_details(
            repr((path.resolve(), members, config.kind)),
            [cache.stamp_of(path.resolve()), *(str(member.CRC) for member in listed)],
            f"arrays of {path.resolve()}",
            partial(_read_for_the_cache, path, members, config),
        )
    except InputError as error:
        raise InputError(f"{path}: {error}") from error.__cause__
    if notes := str(details["notes"]):
        note(notes)
    return dataset_with(inputs, details)


def _read_for_the_cache(
    path: Path, members: dict[str, str], config: DataConfig, allocate: Allocate
) -> tuple[Images, cache.Details]:
    """The notes are kept, so that each reading gives them."""
    with redirect_stderr(io.StringIO()) as notes:
        dataset = _read(path, members, config, on_disk=True)
    details = {**details_of(dataset), "notes": np.array(notes.getvalue().strip())}
    cache.require_room(dataset.x_train.nbytes + dataset.x_test.nbytes, "its arrays", _FEWER)
    return joined([dataset.x_train, dataset.x_test], allocate), details


def _read(path: Path, members: dict[str, str], config: DataConfig, *, on_disk: bool) -> Dataset:
    with _opened(path) as archive:
        needed = {member: _bytes_to_load(archive, member) for member in members.values()}
        unpacked = {own for role, own in members.items() if on_disk and _can_be_unpacked(archive, role, own)}
        require_memory(sum(needed[member] for member in needed.keys() - unpacked), "its arrays", _FEWER)
        cache.require_room(sum(needed.values()), "its arrays", _FEWER)
        arrays = arrays_in(members, lambda own: (_unpack if own in unpacked else _read_array)(archive, own))
    return divided(dataset_of(arrays, config.kind, cache.scratch if on_disk else np.empty), arrays, config)


@contextmanager
def _opened(path: Path) -> Iterator[ZipFile]:
    try:
        with ZipFile(path) as archive:
            yield archive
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
        shape, _, dtype = header_of(file)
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


def _can_be_unpacked(archive: ZipFile, role: str, member: str) -> bool:
    """Whether it holds inputs whose examples lie one after another. A table is read by its columns."""
    with archive.open(member) as file:
        shape, in_fortran_order, dtype = header_of(file)
    return role.startswith("x_") and len(shape) > 1 and dtype.kind in "biuf" and not in_fortran_order


def _unpack(archive: ZipFile, member: str) -> NDArray[Any]:
    with archive.open(member) as file:
        shape, _, dtype = header_of(file)
        array = cache.scratch(shape, dtype)
        for block in blocks(array):
            array[block] = np.frombuffer(file.read(array[block].nbytes), dtype).reshape(array[block].shape)
    return array
