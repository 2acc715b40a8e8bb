"""Finds what the cache holds, and clears it. A file whose name is not one of ours is never touched."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from instaparam_core.data.sources.cache import ENTRY_NAME, cache_folder, description_of, unused

_ABOUT = "about.json"
_SHARD = r"[0-9a-f]+-(\d+)\.npz"
_LEFTOVER = r".+\.(partial|lock)"
_NAME_LENGTH = 8


@dataclass(frozen=True, kw_only=True)
class Entry:
    """One array, or the folder with one encoder's features."""

    name: str
    path: Path
    description: str
    bytes: int
    last_used: float

    def clear(self) -> bool:
        """Says whether it is gone. It stays if a process is filling or mapping it."""
        with suppress(FileNotFoundError), unused(self.path) as is_free:
            if not is_free:
                return False
            if not self.path.is_dir():
                self.path.unlink()
                return True
            for file in _files_of(self.path):
                file.unlink(missing_ok=True)
            with suppress(OSError):  # someone else's files keep the folder
                self.path.rmdir()
        return True


def entries() -> list[Entry]:
    """The most recently used come first."""
    found: list[Entry] = []
    for folder, read in ((cache_folder(), _array), (cache_folder() / "features", _features)):
        for path in folder.glob("*"):
            with suppress(FileNotFoundError):  # it has just been replaced or cleared
                found += [] if path.is_symlink() else read(path)
    return sorted(found, key=lambda entry: (-entry.last_used, entry.name))


def _array(file: Path) -> Iterator[Entry]:
    if re.fullmatch(ENTRY_NAME, file.name) and file.is_file():
        status, unknown = (
            file.stat(),
            "an unfinished array" if file.suffix == ".partial" else "an outdated array",
        )
        yield Entry(
            name=file.name[:_NAME_LENGTH],
            path=file,
            description=description_of(file) or unknown,
            bytes=status.st_size,
            last_used=status.st_mtime,
        )


def _features(folder: Path) -> Iterator[Entry]:
    try:
        description = json.loads((folder / _ABOUT).read_bytes())["description"]
    except (OSError, ValueError, KeyError, TypeError):
        return
    files = _files_of(folder)
    count = sum(int(shard[1]) for file in files if (shard := re.fullmatch(_SHARD, file.name)))
    yield Entry(
        name=folder.name,
        path=folder,
        description=f"{description}, for {count:,} example{'s' * (count != 1)}",
        bytes=sum(map(_size, files)),
        last_used=folder.stat().st_mtime,
    )


def _files_of(folder: Path) -> list[Path]:
    """The description comes last, so that a clearing which is interrupted can be repeated."""
    ours = [file for file in folder.iterdir() if re.fullmatch(f"{_SHARD}|{_LEFTOVER}", file.name)]
    return [*filter(Path.is_file, ours), folder / _ABOUT]


def _size(file: Path) -> int:
    with suppress(FileNotFoundError):  # a draft that has become a shard
        return file.stat().st_size
    return 0
