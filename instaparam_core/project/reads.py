"""Hears which files a user's code opens, through Python's audit events."""

import os
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from instaparam_core.project.modules import LIBRARIES

WRITING = os.O_WRONLY | os.O_RDWR


class Read(NamedTuple):
    """A file that was opened for reading."""

    written: Path
    path: Path
    """The same, from the root."""


_read_on_import: dict[str, set[Read]] = defaultdict(set)
"""By the file of the module that was being imported."""
_listeners: list[set[Read]] = []


def read_on_import(file: Path) -> set[Read]:
    return _read_on_import.get(str(file), set())


def forget_import(file: str | None) -> None:
    _read_on_import.pop(file or "", None)


@contextmanager
def listening() -> Iterator[set[Read]]:
    """Gives the files that are read, other than by a module that is being imported."""
    _hook_into_open()
    _listeners.append(read := set[Read]())
    try:
        yield read
    finally:
        _listeners.pop()


@cache
def _hook_into_open() -> None:
    sys.addaudithook(_on_event)  # which cannot be taken back


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or not _listeners or isinstance(arguments[0], int) or arguments[2] & WRITING:
        return
    written = os.fsdecode(arguments[0])
    if written.startswith((*LIBRARIES, "/proc/", "/sys/", "/dev/")) or written.endswith(".pyc"):
        return
    read, frame = Read(Path(written), Path(os.path.abspath(written))), sys._getframe(1)  # noqa: PTH100, SLF001
    if (
        frame.f_code.co_filename.startswith("<frozen importlib")
        or frame.f_globals.get("__name__") == "tokenize"
    ):
        return  # a module is being imported, or shown in a traceback
    while frame.f_back is not None and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    importing = getattr(frame.f_globals.get("__spec__"), "_initializing", False)
    (_read_on_import[frame.f_code.co_filename] if importing else _listeners[-1]).add(read)
