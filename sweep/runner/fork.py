"""A fork of a worker, which can be timed and listened to, and takes what it changes with it.

It starts with torch imported, and shares the data. The worker itself must never compute with torch, whose
threads and CUDA context would not survive a fork.
"""

import codecs
import faulthandler
import gc
import multiprocessing
import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from sweep.process.idleness import Idleness
from sweep.process.keeper import fork_under_a_keeper


class Fork:
    """Calls `serve` with its end of a line to this process."""

    def __init__(self, serve: Callable[[Connection], None], idle_seconds: float | None = None) -> None:
        self._line, theirs = multiprocessing.Pipe()
        self._printing, prints = os.pipe()
        os.set_blocking(self._printing, False)
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._stack = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115 - `end` closes it
        lifeline, self._lifeline = os.pipe()
        arguments = (serve, theirs, prints, self._stack.fileno(), lifeline, self._lifeline)
        self._process = multiprocessing.get_context("fork").Process(target=_begin, args=arguments)
        self._process.start()
        theirs.close()
        os.close(lifeline)
        self.idleness = Idleness(self._process.pid or 0, idle_seconds)
        self._prints = prints  # kept open, or the pipe would always be ready once the child has closed it

    @property
    def sources(self) -> list[Connection | int]:
        """To wait on. One of them is ready when it has sent, printed or ended."""
        return [self._line, self._printing]

    def send(self, message: object) -> None:
        with suppress(OSError):  # it has died, which `cause_of_death` will tell
            self._line.send(message)

    def received(self) -> list[Any]:
        messages = []
        try:
            while self._line.poll():
                messages.append(self._line.recv())
        except (EOFError, OSError):
            self._process.join(1)
        return messages

    def printed(self) -> str:
        with suppress(BlockingIOError):
            return self._decoder.decode(os.read(self._printing, 2**20))
        return ""

    @property
    def was_told_to_stop(self) -> bool:
        return self._process.exitcode == -signal.SIGTERM

    def cause_of_death(self) -> str | None:
        if (code := self._process.exitcode) is None:
            return None
        if code == -signal.SIGKILL:
            return "by SIGKILL, as when memory runs out"
        return f"with exit code {code}" if code >= 0 else f"by {signal.Signals(-code).name}"

    def stack(self) -> str | None:
        """Where it is, or where it crashed."""
        if self._process.is_alive():
            os.kill(self._process.pid or 0, signal.SIGUSR2)
            time.sleep(0.3)
        self._stack.seek(0)
        ours = f'  File "{__file__}"'
        return self._stack.read().partition(ours)[0].strip() or None

    def end(self) -> None:
        """With all the processes that it has started."""
        with suppress(BrokenPipeError):
            os.write(self._lifeline, b".")  # closing it is not enough, since later forks have it too
        os.close(self._lifeline)
        self._process.join()
        self._process.close()
        self._line.close()
        self._stack.close()
        os.close(self._printing)
        os.close(self._prints)


def _begin(
    serve: Callable[[Connection], None],
    line: Connection,
    prints: int,
    stack: int,
    lifeline: int,
    other_end: int,
) -> None:
    gc.freeze()  # collecting one of Ray's objects here would speak for the worker
    os.close(other_end)
    fork_under_a_keeper(lifeline)
    for descriptor in (1, 2):
        os.dup2(prints, descriptor)
    sys.stdout = sys.stderr = os.fdopen(1, "w", buffering=1, encoding="utf-8", errors="backslashreplace")
    faulthandler.disable()
    faulthandler.enable(stack, all_threads=False)
    faulthandler.register(signal.SIGUSR2, stack, all_threads=False)
    serve(line)
