"""Maps arrays from disk, and goes through them without holding on to what has been read.

A mapped page counts as a process's memory from its first use until it is released, though the system may
take it back at any time.
"""

import fcntl
import math
import mmap
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Allocate = Callable[[tuple[int, ...], DTypeLike], NDArray[Any]]
"""As `numpy.empty`, but perhaps on disk."""
_BLOCK_VALUES = 2**18
_ROWS_AT_ONCE = 16
"""Reading one row may map megabytes around it."""


@contextmanager
def claimed(path: Path) -> Iterator[int]:
    """Opens a file or a folder under a shared lock, which tells a clearing of the cache that it is in use."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        with suppress(OSError):  # some network file systems have no locks
            fcntl.flock(descriptor, fcntl.LOCK_SH)
        if not os.path.samestat(os.fstat(descriptor), path.stat()):
            raise FileNotFoundError(f"{path} has been replaced")
        yield descriptor
    finally:
        os.close(descriptor)


def mapped(file: Path) -> NDArray[Any]:
    """The array of an .npy file, read-only. The file stays claimed for as long as the array lives."""
    with claimed(file) as descriptor, open(descriptor, "rb", closefd=False) as stream:
        shape, _, dtype = header_of(stream)
        return np.asarray(np.memmap(stream, dtype, "r", stream.tell(), shape))


def header_of(stream: Any) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """An .npy file's shape, whether it is in Fortran's order, and its type."""
    npy = np.lib.format
    return (npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0)(
        stream
    )


def release(array: NDArray[Any]) -> None:
    """If it is mapped, its pages stop counting as ours. Nothing is lost, and they are mapped again on use."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    # In the mode "c", changed pages are private, and would be lost.
    if isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap) and array.mode != "c":
        array.base.madvise(mmap.MADV_DONTNEED)


def blocks(*arrays: NDArray[Any]) -> Iterator[slice]:
    """A few rows of the first at a time, so that temporary arrays are small. All are released in between."""
    step = max(1, _BLOCK_VALUES // max(1, math.prod(arrays[0].shape[1:])))
    for start in range(0, len(arrays[0]), step):
        yield slice(start, start + step)
        for array in arrays:
            release(array)


def taken(array: NDArray[Any], rows: NDArray[np.integer[Any]]) -> NDArray[Any]:
    """`array[rows]`, released as it is read."""
    result = np.empty((len(rows), *array.shape[1:]), array.dtype)
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        result[start : start + _ROWS_AT_ONCE] = array[rows[start : start + _ROWS_AT_ONCE]]
        release(array)
    return result


def extremes_of(array: NDArray[Any]) -> tuple[Any, Any]:
    """Its least and its greatest value."""
    found = np.array([(array[block].min(), array[block].max()) for block in blocks(array)])
    return found.min(), found.max()


def joined(
    arrays: Sequence[NDArray[Any]], allocate: Allocate, dtype: DTypeLike | None = None
) -> NDArray[Any]:
    """As `numpy.concatenate`, in a new contiguous array."""
    shape = (sum(map(len, arrays)), *arrays[0].shape[1:])
    result = rest = allocate(shape, np.result_type(*arrays) if dtype is None else dtype)
    for array in arrays:
        own, rest = np.split(rest, [len(array)])
        for block in blocks(array, own):
            own[block] = array[block]
    return result
