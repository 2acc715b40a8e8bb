"""Lists the files in a user's folders, however many a data set there may have."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.machinery import EXTENSION_SUFFIXES
from itertools import islice
from pathlib import Path

from pathspec import GitIgnoreSpec

from instaparam_core.errors import InputError
from sweep.store.folder import COMPARISON_MANIFEST, SWEEP_MANIFEST
from sweep.user_code.code import IGNORE_FILE

_MARKS_OF_OTHER_FOLDERS = (SWEEP_MANIFEST, COMPARISON_MANIFEST, "pyvenv.cfg", "conda-meta")
"""A folder with one of these is a sweep, a comparison or a virtual environment."""


def ignored_in(folder: Path) -> GitIgnoreSpec:
    file = folder / IGNORE_FILE
    patterns = file.read_text(encoding="utf-8").splitlines() if file.is_file() else []
    return GitIgnoreSpec.from_lines([".*", "*.egg-info", *patterns])


def listed_files(folder: Path, name: str) -> list[Path]:
    """Those that an entry of the spec's `files` stands for."""
    if not (folder / name).exists():
        raise InputError(f"files: there is no {folder / name}.")
    return list(files_of(folder / name))


def python_files(root: Path) -> list[Path]:
    return [file for file in files_of(root) if file.suffix == ".py"]


def compiled_files(root: Path) -> list[Path]:
    return [file for file in files_of(root) if file.name.endswith(tuple(EXTENSION_SUFFIXES))]


def files_of(source: Path) -> Iterator[Path]:
    """A file, or those in a folder that are not hidden."""
    if source.is_file():
        yield source
    elif source.is_dir() and may_hold_code(source):
        for entry in sorted(source.iterdir()):
            if not entry.name.startswith("."):
                yield from files_of(entry)


def may_hold_code(folder: Path) -> bool:
    marked = any((folder / name).exists() for name in _MARKS_OF_OTHER_FOLDERS)
    return not marked and folder.name != "__pycache__"


def files_below(starts: Iterable[Path], ignored: GitIgnoreSpec, most: int = 1000) -> list[Path]:
    """The files among the nearest `most` files and folders, of which one folder gives at most a fifth.

    `ignored` applies to the path from each start.
    """
    entries = islice(_breadth_first(starts, ignored, most // 5), most)
    return [path for path, is_file in entries if is_file]


def _breadth_first(
    starts: Iterable[Path], ignored: GitIgnoreSpec, most_of_a_folder: int
) -> Iterator[tuple[Path, bool]]:
    seen = dict.fromkeys(starts)
    waiting = deque((start, start) for start in seen)
    while waiting:
        start, folder = waiting.popleft()
        with suppress(OSError), os.scandir(folder) as entries:  # it may be a file, or be closed to us
            for entry in islice(entries, most_of_a_folder if may_hold_code(folder) else 0):
                path, is_folder = Path(entry), entry.is_dir()
                if path in seen or ignored.match_file(f"{path.relative_to(start)}{'/' * is_folder}"):
                    continue
                if is_folder:
                    waiting.append((start, path))
                yield path, entry.is_file()
