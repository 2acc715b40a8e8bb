"""Keeps a rehearsal of a user's code from leaving anything behind, and from taking for ever."""

import os
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from functools import cache
from pathlib import Path
from typing import Any, TextIO, cast
from unittest import mock

from instaparam_core.project import WRITING

_CACHES = ("HF_HOME", "HF_HUB_CACHE", "TORCH_HOME", "XDG_CACHE_HOME")
_before_a_write: list[Callable[[Any], None]] = []


class OutOfTime(BaseException):
    """Not an Exception, which the user's code might catch."""


@contextmanager
def time_limit(seconds: float | None) -> Iterator[None]:
    """Only the main thread can have one."""
    if seconds is None or threading.current_thread() is not threading.main_thread():
        yield
        return

    def expire(*_: object) -> None:
        raise OutOfTime

    before = signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


class _Muted:
    """A logger that is set up meanwhile keeps this stream, so afterwards it passes everything on."""

    def __init__(self, stream: TextIO) -> None:
        self._stream, self.muted = stream, True

    def write(self, text: str) -> int:
        return len(text) if self.muted else self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def silence() -> Iterator[None]:
    out, err = _Muted(sys.stdout), _Muted(sys.stderr)
    try:
        with redirect_stdout(cast(TextIO, out)), redirect_stderr(cast(TextIO, err)):
            yield
    finally:
        out.muted = err.muted = False


@contextmanager
def writes_undone() -> Iterator[None]:
    """Puts back the files that Python or `torch.save` replaces, and deletes those that they create.

    A file that is appended to stays, as a logger may hold it open. So does what goes into a cache.
    """
    import torch

    copies: dict[Path, Path | None] = {}
    thread, save = threading.get_ident(), torch.save

    def keep(written: Any) -> None:
        if threading.get_ident() != thread or not isinstance(written, str | os.PathLike):
            return
        file = Path(written).resolve()
        if file not in copies and (file.is_file() or not file.exists()) and not _is_cached(file, scratch):
            copies[file] = Path(scratch, str(len(copies))) if file.exists() else None
            if copy := copies[file]:
                shutil.copy2(file, copy)

    def saving(obj: Any, f: Any, *more: Any, **options: Any) -> None:
        keep(f)  # torch opens the file in compiled code
        save(obj, f, *more, **options)

    _hook_into_writes()
    with tempfile.TemporaryDirectory() as folder, mock.patch.object(torch, "save", saving):
        scratch = Path(folder).resolve()
        _before_a_write.append(keep)
        try:
            yield
        finally:
            _before_a_write.pop()
            thread = 0  # `from torch import save` may have kept ours
            for file, copy in copies.items():
                with suppress(OSError):
                    shutil.copy2(copy, file) if copy else file.unlink()


def _is_cached(file: Path, *others: Path) -> bool:
    caches = [Path(os.environ[name]).resolve() for name in _CACHES if os.environ.get(name)]
    named_as_one = any(part.startswith((".", "__pycache__", "torchinductor")) for part in file.parent.parts)
    return named_as_one or any(map(file.is_relative_to, (*caches, *others)))


@cache
def _hook_into_writes() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if _before_a_write and event == "os.rename":
        for path in arguments[:2]:
            _before_a_write[-1](path)
    elif _before_a_write and event == "open" and arguments[2] & WRITING and not arguments[2] & os.O_APPEND:
        _before_a_write[-1](arguments[0])
