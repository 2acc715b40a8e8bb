"""The one way in which a run, or a call of a user's code, gets a process of its own.

A fork starts in milliseconds, with torch imported and the data shared, and takes what it changes with it.
Its parent must never compute with torch, whose threads and CUDA context would not survive a fork.
"""

import codecs
import faulthandler
import gc
import importlib
import os
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice
from multiprocessing import Pipe
from multiprocessing.connection import Connection, wait
from typing import Any

from instaparam_core.ownership import is_ours
from sweep.process.keeper import begin_a_session, fork_under_a_keeper

_SLOW_IMPORTS = (
    "torch._dynamo",
    "torch.utils.serialization",
    "torchvision",
    "timm",
    "transformers.modeling_utils",
    "avalanche.training",
)
_inherited_modules = 0
"""In a fork, how many modules its parent had imported."""


def start_fork(work: Callable[[], None], *, output: int, lifeline: tuple[int, int], kept: bool = True) -> int:
    """Does the work in a fork that prints to the descriptor `output`, and gives the child's process id.

    `lifeline` is a pipe. Once it is written to, or this process is gone, the fork ends with all its children.
    A keeper sees to that even after a crash. It doubles the cost of a fork, so our own code goes without.
    """
    global _inherited_modules
    if child := os.fork():
        return child
    exit_code, _inherited_modules = 1, len(sys.modules)
    try:
        # Collecting the parent's objects would copy most of the shared memory, and a handle of Ray's
        # would tell the cluster that the parent has dropped it.
        gc.freeze()
        os.close(lifeline[1])
        (fork_under_a_keeper if kept else begin_a_session)(lifeline[0])
        for descriptor, target in enumerate((os.open(os.devnull, os.O_RDONLY), output, output)):
            os.dup2(target, descriptor)
        sys.stdout = sys.stderr = os.fdopen(1, "w", buffering=1, encoding="utf-8", errors="backslashreplace")
        work()
        exit_code = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(exit_code)


def worth_preloading() -> list[str]:
    """Modules that this fork has imported. If its parent imports them too, later forks are spared seconds."""
    # Only the latest are looked at. Touching the others would copy a page of the parent's memory for each.
    own = list(islice(reversed(sys.modules), max(0, len(sys.modules) - _inherited_modules)))
    return [name for name in reversed(own) if name in _SLOW_IMPORTS or is_ours(name)]


def preload(modules: Iterable[str]) -> None:
    """Imports them. The garbage collector would add a third to the time, and find nothing."""
    if missing := [name for name in modules if name not in sys.modules]:
        gc.disable()
        try:
            for name in missing:
                importlib.import_module(name)
        finally:
            gc.freeze()
            gc.enable()


class WatchedFork:
    """A fork whose output, stack and death can be seen. `serve` gets its end of a line to this process."""

    def __init__(self, serve: Callable[[Connection], None], *, kept: bool) -> None:
        self._line, theirs = Pipe()
        # Both ends stay open here. Otherwise the pipe would always be ready once the fork has closed it.
        self._output = os.pipe()
        os.set_blocking(self._output[0], False)
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._stack = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115 - `end` closes it
        self._lifeline = os.pipe()
        self._kept = kept
        self._return_code: int | None = None

        def work() -> None:
            faulthandler.disable()
            faulthandler.enable(self._stack, all_threads=False)
            faulthandler.register(signal.SIGUSR2, self._stack, all_threads=False)
            serve(theirs)

        with theirs:
            self.pid = start_fork(work, output=self._output[1], lifeline=self._lifeline, kept=kept)

    def wait(self, seconds: float) -> None:
        """Until it has sent, printed or ended, for so long at most."""
        wait([self._line, self._output[0]], seconds)

    def send(self, message: object) -> None:
        with suppress(OSError):  # it has died, which `return_code` will tell
            self._line.send(message)

    def received(self) -> Any:
        """Its next message, or None."""
        try:
            return self._line.recv() if self._line.poll() else None
        except (EOFError, OSError):
            time.sleep(0.01)  # it is dying, and `wait` returns at once meanwhile
            return None

    def printed(self) -> str:
        """Since the last call."""
        with suppress(BlockingIOError):
            return self._decoder.decode(os.read(self._output[0], 2**20))
        return ""

    def return_code(self) -> int | None:
        """As `subprocess` has it: None while it lives, and negative for a signal."""
        if self._return_code is None and (ended := os.waitpid(self.pid, os.WNOHANG))[0]:
            self._return_code = os.waitstatus_to_exitcode(ended[1])
        return self._return_code

    def stack(self) -> str | None:
        """Where it is, or where it crashed."""
        if self.return_code() is None:
            os.kill(self.pid, signal.SIGUSR2)
            time.sleep(0.3)
        self._stack.seek(0)
        return self._stack.read().partition(f'  File "{__file__}"')[0].strip() or None

    def end(self) -> None:
        """With all the processes that it has started."""
        os.write(self._lifeline[1], b".")
        if self._return_code is None:
            if not self._kept:  # its own thread cannot end it while compiled code holds the interpreter
                os.kill(self.pid, signal.SIGKILL)
            os.waitpid(self.pid, 0)
        self._line.close()
        self._stack.close()
        for descriptor in (*self._output, *self._lifeline):
            os.close(descriptor)
