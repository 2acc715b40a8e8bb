"""Ctrl-C, SIGTERM and a terminal that hangs up all end a command in the same orderly way."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_received: list[int] = []


class Interrupted(KeyboardInterrupt):
    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number
        self.exit_code = 128 + signal_number


def raise_if_interrupted() -> None:
    """For loops inside a library that may have swallowed the exception."""
    if _received:
        raise Interrupted(_received[0])


@contextmanager
def interruptible() -> Iterator[None]:
    """The first signal raises Interrupted. Later ones are ignored, so that cleaning up can finish.

    It may be nested. What leaves it after a signal is Interrupted, whatever that had been turned into.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    outermost = signal.getsignal(signal.SIGTERM) is not _handle
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    numbers = [signal.SIGINT, signal.SIGTERM, *[signal.SIGHUP] * (not under_nohup)]
    before = {number: signal.signal(number, _handle) for number in numbers}
    try:
        yield
    except BaseException:
        raise_if_interrupted()  # Ray's compiled code and Typer both turn Interrupted into other exceptions
        raise
    finally:
        if outermost:
            _received.clear()
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def children_spared_a_hangup() -> Iterator[None]:
    """A hangup goes to all of a terminal's job. Processes started meanwhile are left for us to end."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGHUP})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _handle(number: int, frame: FrameType | None) -> None:
    _received.append(number)
    if len(_received) == 1:
        raise Interrupted(number)
