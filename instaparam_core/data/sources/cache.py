"""Keeps decoded examples on disk. For those that fit in memory it only saves time, and may fail.

An entry is an .npy file with an .npz archive appended, which describes it. Being one file, it is replaced or
cleared in one step.
"""

import fcntl
import hashlib
import math
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np
from numpy.lib.npyio import NpzFile
from numpy.typing import DTypeLike, NDArray

from instaparam_core.data.dataset import Images
from instaparam_core.data.mapping import Allocate, claimed, mapped
from instaparam_core.data.sources.checks import note, require_memory
from instaparam_core.data.sources.memory import free_bytes

# Raise it whenever the same files would give other examples or other details, or would be refused.
_FORMAT_VERSION = 3
_SHARE_OF_MEMORY = 0.25
"""Larger arrays than this, of the free memory, stay on disk. A sweep would hold several copies of them."""
SMALL_BYTES = 2**26
"""An array of this size or more is put together on disk."""
ENTRY_NAME = r"([0-9a-f]{16})-(?:[0-9a-f]{16}\.npy|[0-9a-f]{32}\.partial)"
"""Of an entry or its draft. The first part is the digest of its `name`."""
_UNREADABLE = (OSError, ValueError, KeyError, BadZipFile)

Details = Mapping[str, NDArray[Any]]


class Cached(NamedTuple):
    images: Images
    file: Path | None
    """Where they lie, if they are too large to be copied."""


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "instaparam"


def cached(
    name: str, stamps: Iterable[str], description: str, decode: Callable[[Allocate], Images]
) -> Cached:
    """What `decode` makes, mapped from disk if `stamps` are as they were when it last ran.

    `decode` gets its arrays from the function that it is given. One entry is kept for each `name`, so a
    folder that is often edited does not fill the disk.
    """
    return cached_with_details(name, stamps, description, lambda allocate: (decode(allocate), {}))[0]


def cached_with_details(
    name: str, stamps: Iterable[str], description: str, decode: Callable[[Allocate], tuple[Images, Details]]
) -> tuple[Cached, Details]:
    """As `cached`, with small arrays that are kept beside the large one."""
    entry = cache_folder() / f"{_digest(name)}-{_digest(str(_FORMAT_VERSION), *stamps)}.npy"
    if found := _load(entry):
        return found
    with ExitStack() as stack:
        drafts = _Drafts(entry, stack)
        images, details = decode(drafts.allocate)
        if found := _load(entry):  # another process was quicker
            return found
        try:
            drafts.store(images, {"description": np.array(description), **details})
        except OSError as error:
            note(
                f"Could not cache the {description} ({error}). Set XDG_CACHE_HOME to a folder that has room."
            )
        return _load(entry) or (Cached(images, None), details)


def scratch(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """As `numpy.empty`. A large array lies in a file without a name, which ends with it."""
    if not _belongs_on_disk(shape, dtype):
        return np.empty(shape, dtype)
    cache_folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=cache_folder()) as file:
        return np.asarray(np.memmap(file, dtype, "w+", shape=shape))


@contextmanager
def in_use(folder: Path) -> Iterator[None]:
    """Makes a folder of the cache, notes the time of its use, and keeps a clearing away from it."""
    with ExitStack() as stack:
        while True:
            folder.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError):  # it was cleared before we had claimed it
                stack.enter_context(claimed(folder))
                break
        with suppress(OSError):
            os.utime(folder)
        yield


@contextmanager
def unused(path: Path) -> Iterator[bool]:
    """Whether no process has claimed a file or a folder. If so, none can until the end of the block."""
    # NFS gives an exclusive lock only on a file that is open for writing.
    descriptor = os.open(path, os.O_RDWR if path.is_file() and os.access(path, os.W_OK) else os.O_RDONLY)
    try:
        is_free = True
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:  # any other error means that the file system has no locks
            is_free = not isinstance(error, BlockingIOError)
        yield is_free
    finally:
        os.close(descriptor)


def description_of(entry: Path) -> str | None:
    with suppress(*_UNREADABLE), entry.open("rb") as file, NpzFile(file) as details:
        return str(details["description"])
    return None


def require_room(size: int, what: str, advice: str) -> None:
    """In the cache or in memory."""
    if not _fits_on_disk(size):
        require_memory(size, what, f"{advice} Or set XDG_CACHE_HOME to a disk that has room for them.")


def stamp_of(file: Path) -> str:
    try:
        status = file.stat()
    except OSError:
        return f"{file} is unreadable"
    # Copying and unpacking can keep a file's size and modification time, but not its change time.
    return f"{file} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


class _Drafts:
    """The files that may become an entry. They are claimed until `stack` closes, and then removed."""

    def __init__(self, entry: Path, stack: ExitStack) -> None:
        self._entry, self._stack = entry, stack
        self._name = entry.stem.partition("-")[0]
        self._mapped: dict[Path, np.memmap[Any, Any]] = {}

    def allocate(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        if _belongs_on_disk(shape, dtype):
            draft = self._new()
            self._mapped[draft] = np.lib.format.open_memmap(draft, "w+", dtype, shape)
            return self._mapped[draft]
        return np.empty(shape, dtype)

    def store(self, images: Images, details: Details) -> None:
        """Images that are mapped lie in a draft already."""
        if draft := next((file for file, own in self._mapped.items() if own is images), None):
            self._mapped[draft].flush()
        else:
            with (draft := self._new()).open("wb") as new:
                np.save(new, np.ascontiguousarray(images))
        with draft.open("r+b") as file:
            file.seek(0, os.SEEK_END)
            np.savez(file, **details)  # type: ignore[arg-type]
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self._entry)
        for outdated in set(self._entry.parent.glob(f"{self._name}-*")) - {self._entry}:
            with suppress(OSError), unused(outdated) as is_free:
                if is_free:
                    outdated.unlink()

    def _new(self) -> Path:
        self._entry.parent.mkdir(parents=True, exist_ok=True)
        while True:
            (draft := self._entry.with_name(f"{self._name}-{uuid.uuid4().hex}.partial")).touch()
            with suppress(FileNotFoundError):  # it was cleared before we had claimed it
                self._stack.enter_context(claimed(draft))
                self._stack.callback(draft.unlink, missing_ok=True)
                return draft


def _is_large(size: int) -> bool:
    return size > _SHARE_OF_MEMORY * free_bytes()


def _belongs_on_disk(shape: tuple[int, ...], dtype: DTypeLike) -> bool:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    return (size >= SMALL_BYTES or _is_large(size)) and _fits_on_disk(size)


def _fits_on_disk(size: int) -> bool:
    nearest = next(filter(os.path.exists, (cache_folder(), *cache_folder().parents)))
    return nearest.is_dir() and os.access(nearest, os.W_OK) and size < shutil.disk_usage(nearest).free


def _digest(*lines: str) -> str:
    return hashlib.sha256(os.fsencode("\n".join(lines))).hexdigest()[:16]


def _load(entry: Path) -> tuple[Cached, Details] | None:
    try:
        images = mapped(entry)
        with entry.open("rb") as file, NpzFile(file) as archive:
            details = dict(archive)
        del details["description"]
    except _UNREADABLE:
        return None
    with suppress(OSError):
        os.utime(entry)  # the time of its last use
    return Cached(images, entry if _is_large(images.nbytes) else None), details
