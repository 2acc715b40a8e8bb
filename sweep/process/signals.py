"""Ctrl-C and SIGTERM both end a command in the same orderly way."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_received: list[int] = []


class Interrupted(KeyboardInterrupt):
    def __init__(self, signal_number: int) -> None:
        self.exit_code = 128 + signal_number


def raise_if_interrupted() -> None:
    """For loops inside a library that may have swallowed the exception."""
    if _received:
        raise Interrupted(_received[0])


@contextmanager
def interruptible() -> Iterator[None]:
    """The first signal raises Interrupted. Later ones are ignored, so that cleaning up can finish."""
    nested = signal.getsignal(signal.SIGTERM) is _handle
    if nested or threading.current_thread() is not threading.main_thread():
        yield
        return
    before = [signal.signal(number, _handle) for number in _SIGNALS]
    try:
        yield
    except BaseException:
        raise_if_interrupted()  # Ray's compiled code and Typer both turn Interrupted into other exceptions
        raise
    finally:
        _received.clear()
        for number, handler in zip(_SIGNALS, before, strict=True):
            signal.signal(number, handler)


def _handle(number: int, frame: FrameType | None) -> None:
    _received.append(number)
    if len(_received) == 1:
        raise Interrupted(number)
