"""One signal ends a command, wherever it strikes, and never cuts short the cleaning up."""

import signal
import sys
import time
import weakref
from contextlib import suppress

import pytest

from sweep.process import signals
from sweep.process.signals import Interrupted, interruptible

REMINDER = 0.01


@pytest.fixture(autouse=True)
def _quick_reminders(monkeypatch):
    monkeypatch.setattr(signals, "_SECONDS_BETWEEN_REMINDERS", REMINDER)


def terminate():
    signal.raise_signal(signal.SIGTERM)


def in_a_finalizer():
    weakref.finalize(set(), terminate)


def under_a_bare_except():
    with suppress(BaseException):
        terminate()


def turned_into_an_error_that_is_outlasted():
    with suppress(ValueError):
        try:
            terminate()
        except Interrupted:
            raise ValueError("Invalid affine transformation matrix") from None


LOSSES = [in_a_finalizer, under_a_bare_except, turned_into_an_error_that_is_outlasted]


@pytest.mark.parametrize("lose", LOSSES)
def test_a_signal_whose_exception_is_lost_still_stops_the_work_without_a_traceback(lose, monkeypatch):
    dropped, went_on = [], []
    monkeypatch.setattr(sys, "unraisablehook", dropped.append)

    def work():
        with interruptible():
            lose()
            time.sleep(30)
            went_on.append(True)

    with pytest.raises(Interrupted) as stopped:
        work()
    assert (stopped.value.exit_code, went_on, dropped) == (143, [], [])


@pytest.mark.parametrize("lose", LOSSES)
def test_it_also_stops_the_caller_of_work_that_was_about_to_end(lose):
    with pytest.raises(Interrupted), interruptible():
        lose()


def test_cleaning_up_outlasts_reminders_and_further_signals_and_nothing_is_left_behind():
    def handlers():
        return [sys.unraisablehook, *map(signal.getsignal, (signal.SIGALRM, signal.SIGINT, signal.SIGTERM))]

    def work():
        with interruptible():
            try:
                with interruptible():
                    terminate()
            finally:
                signal.raise_signal(signal.SIGINT)
                time.sleep(10 * REMINDER)
                cleaned.append(True)

    before, cleaned = handlers(), []
    with pytest.raises(Interrupted) as stopped:
        work()
    assert (stopped.value.exit_code, cleaned) == (143, [True])
    assert (handlers(), signal.getitimer(signal.ITIMER_REAL)) == (before, (0, 0))
    with interruptible():
        pass
