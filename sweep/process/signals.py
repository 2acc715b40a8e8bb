"""Ctrl-C, SIGTERM and a terminal that hangs up all end a command in the same orderly way."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from types import FrameType

_SECONDS_BETWEEN_REMINDERS = 1.0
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
    with _handling_signals() if outermost else nullcontext():
        try:
            yield
        finally:
            raise_if_interrupted()  # Ray's compiled code and Typer both turn it into other exceptions


@contextmanager
def _handling_signals() -> Iterator[None]:
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    numbers = [signal.SIGINT, signal.SIGTERM, *[signal.SIGHUP] * (not under_nohup)]
    on_alarm, on_unraisable = signal.getsignal(signal.SIGALRM), sys.unraisablehook
    before = {number: signal.signal(number, _handle) for number in numbers}
    sys.unraisablehook = lambda lost: lost.exc_type is Interrupted or on_unraisable(lost)
    try:
        yield
    finally:
        sys.unraisablehook = on_unraisable
        for number, handler in before.items():
            signal.signal(number, handler)
        if _received:
            _received.clear()
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, on_alarm)


@contextmanager
def children_spared_signals() -> Iterator[None]:
    """Processes that are started meanwhile, and those that they start, are left for us to end.

    A terminal's hangup and a scheduler's SIGTERM go to all of a job's processes. If Ray's daemons stopped
    before the driver, Ray would end that on the spot.
    """
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGHUP, signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _handle(number: int, frame: FrameType | None) -> None:
    _received.append(number)
    if len(_received) == 1:
        signal.signal(signal.SIGALRM, _remind)
        signal.setitimer(signal.ITIMER_REAL, _SECONDS_BETWEEN_REMINDERS, _SECONDS_BETWEEN_REMINDERS)
        raise Interrupted(number)


def _remind(number: int, frame: FrameType | None) -> None:
    """Raises Interrupted again if it was lost, which it is unless some exception is still on its way out.

    Python drops an exception that is raised in a finalizer, of which SQLAlchemy and matplotlib have many.
    A library may also turn it into an error of its own, which our code may outlast.
    """
    if sys.exception() is None:
        raise_if_interrupted()
