"""Keeps decoded images on disk. The cache only saves time, so none of its failures is an error."""

import hashlib
import os
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from instaparam_core.data.dataset import Images
from instaparam_core.data.sources.checks import note

# Raise it whenever the same files would decode to other pixels.
_FORMAT_VERSION = 2


def cached(name: str, files: Sequence[Path], decode: Callable[[], Images]) -> Images:
    """What `decode` makes of `files`, mapped from disk if they are as they were when it last ran.

    One entry is kept for each `name`, so a folder that is often edited does not fill the disk.
    """
    entry = _folder() / f"{_digest(name)}-{_digest(str(_FORMAT_VERSION), *map(_stamp, files))}.npy"
    if (images := _load(entry)) is not None:
        return images
    decoded = decode()
    try:
        _store(entry, decoded)
    except OSError as error:
        note(f"Could not cache the images ({error}). Set XDG_CACHE_HOME to a folder that can take them.")
    images = _load(entry)
    return decoded if images is None else images


def _folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "instaparam"


def _stamp(file: Path) -> str:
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
        return np.asarray(np.lib.format.open_memmap(entry, mode="r"))
    except (OSError, ValueError):
        return None


def _store(entry: Path, images: Images) -> None:
    entry.parent.mkdir(parents=True, exist_ok=True)
    name, _, _ = entry.stem.partition("-")
    partial = entry.with_name(f"{name}-{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            np.save(file, images)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(entry)
    except FileNotFoundError:
        # Another process stored these images first, and cleared our partial file away.
        return
    finally:
        partial.unlink(missing_ok=True)
    for outdated in set(entry.parent.glob(f"{name}-*")) - {entry}:
        with suppress(OSError):
            outdated.unlink()
