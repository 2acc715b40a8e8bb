"""Keeps decoded images on disk. For images that fit in memory it only saves time, and may fail."""

import fcntl
import hashlib
import math
import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from instaparam_core.data.dataset import Images, mapped
from instaparam_core.data.sources.checks import note, require_memory
from instaparam_core.data.sources.memory import free_bytes

# Raise it whenever the same files would decode to other pixels.
_FORMAT_VERSION = 2
_SHARE_OF_MEMORY = 0.25
"""Larger images than this, of the free memory, stay on disk. A sweep would hold several copies of them."""

Allocate = Callable[[tuple[int, ...], DTypeLike], NDArray[Any]]


class Cached(NamedTuple):
    images: Images
    file: Path | None
    """Where they lie, if they are too large to be copied."""


def cached(
    name: str, stamps: Iterable[str], description: str, decode: Callable[[Allocate], Images]
) -> Cached:
    """What `decode` makes, mapped from disk if `stamps` are as they were when it last ran.

    `decode` gets its arrays from the function that it is given. One entry is kept for each `name`, so a
    folder that is often edited does not fill the disk.
    """
    entry = cache_folder() / f"{_digest(name)}-{_digest(str(_FORMAT_VERSION), *stamps)}.npy"
    if (images := _load(entry)) is None:
        decoded = _decoded_into(entry, decode)
        if (images := _load(entry)) is None:
            return Cached(decoded, None)
    return Cached(images, entry if _is_large(images.nbytes) else None)


@contextmanager
def in_use(folder: Path) -> Iterator[None]:
    """Makes a folder of the cache, notes the time of its use, and keeps a clearing away from it."""
    while True:
        folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            try:
                descriptor = os.open(folder, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                with suppress(OSError):  # some network file systems have no locks
                    fcntl.flock(descriptor, fcntl.LOCK_SH)
                if not os.path.samestat(os.fstat(descriptor), folder.stat()):
                    continue
            except FileNotFoundError:  # it was cleared before we had the lock
                continue
            with suppress(OSError):
                os.utime(folder)
            yield
            return


def require_room(size: int, what: str, advice: str) -> None:
    """In the cache or in memory."""
    if not _fits_on_disk(size):
        require_memory(size, what, f"{advice} Or set XDG_CACHE_HOME to a disk that has room for them.")


def _is_large(size: int) -> bool:
    return size > _SHARE_OF_MEMORY * free_bytes()


def _fits_on_disk(size: int) -> bool:
    nearest = next(filter(os.path.exists, (cache_folder(), *cache_folder().parents)))
    return nearest.is_dir() and os.access(nearest, os.W_OK) and size < shutil.disk_usage(nearest).free


def _decoded_into(entry: Path, decode: Callable[[Allocate], Images]) -> Images:
    name, drafts = entry.stem.partition("-")[0], list[Path]()

    def new_draft() -> Path:
        drafts.append(entry.with_name(f"{name}-{uuid.uuid4().hex}.partial"))
        return drafts[-1]

    def allocate(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if _is_large(size) and _fits_on_disk(size):
            entry.parent.mkdir(parents=True, exist_ok=True)
            return np.lib.format.open_memmap(new_draft(), "w+", dtype, shape)
        return np.empty(shape, dtype)

    try:
        images = decode(allocate)
        try:
            _store(images, drafts[-1] if isinstance(images, np.memmap) else new_draft(), entry)
        except OSError as error:
            note(f"Could not cache the images ({error}). Set XDG_CACHE_HOME to a folder that can take them.")
    finally:
        for draft in drafts:
            with suppress(OSError):
                draft.unlink()
    return images


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "instaparam"


def stamp_of(file: Path) -> str:
    try:
        status = file.stat()
    except OSError:
        return f"{file} is unreadable"
    # Copying and unpacking can keep a file's size and modification time, but not its change time.
    return f"{file} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _digest(*lines: str) -> str:
    return hashlib.sha256(os.fsencode("\n".join(lines))).hexdigest()[:16]


def _load(entry: Path) -> Images | None:
    try:
        return mapped(entry)
    except (OSError, ValueError):
        return None


def _store(images: Images, draft: Path, entry: Path) -> None:
    """Images that are mapped lie in the draft already."""
    entry.parent.mkdir(parents=True, exist_ok=True)
    try:
        if isinstance(images, np.memmap):
            images.flush()
        else:
            with draft.open("wb") as file:
                np.save(file, images)
                file.flush()
                os.fsync(file.fileno())
        draft.replace(entry)
    except FileNotFoundError:
        # Another process stored these images first, and cleared our draft away.
        return
    for outdated in set(entry.parent.glob(f"{entry.stem.partition('-')[0]}-*")) - {entry}:
        with suppress(OSError):
            outdated.unlink()
