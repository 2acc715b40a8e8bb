"""Runs another program to its end, so that neither it nor its children outlive us."""

import io
import os
import resource
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from sweep.process import keeper
from sweep.process.idleness import Idleness, hung

_LAST_LINES, _LONGEST_LINE = 20, 1000


class ProgramError(Exception):
    """Its first line goes on from the program's name. The others are the end of what it printed."""

    def __init__(self, message: str, signal_number: int | None = None) -> None:
        super().__init__(message)
        self.signal_number = signal_number
        """The signal that ended it from outside, if one did."""


def run_program(
    arguments: Sequence[str], folder: Path, environment: Mapping[str, str], idle_seconds: float | None
) -> float:
    """Gives its CPU time. What it prints goes to our own output, and it has no input."""
    before, (lifeline, our_end) = _cpu_seconds_of_children(), os.pipe()
    try:
        process = subprocess.Popen(
            [sys.executable, "-IS", keeper.__file__, str(lifeline), *arguments],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=[lifeline],
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        os.close(our_end)
        raise ProgramError(f"could not be started: {error}") from None
    finally:
        os.close(lifeline)
    try:
        output = _Output(process, idleness := Idleness(process.pid, idle_seconds))
        while process.returncode is None and not idleness.has_hung():
            with suppress(subprocess.TimeoutExpired):
                process.wait(idleness.pause)
        has_hung = process.returncode is None
    finally:
        os.close(our_end)
        code = process.wait()
    output.join(1)  # a process that could not be ended may hold the pipe open
    if not code:
        return _cpu_seconds_of_children() - before
    if has_hung:
        raise ProgramError("\n".join([hung(idle_seconds, "method.idle_seconds"), *output.lines]))
    if code < 0:
        cause = f"was ended by signal {-code} ({signal.strsignal(-code)})."
    else:
        cause = ": ".join([f"ended with exit code {code}", *list(output.lines)[-1:]])
    # A shell adds 128 to the signal that ended its command.
    from_outside = (number for number in (signal.SIGKILL, signal.SIGTERM) if code in (-number, 128 + number))
    raise ProgramError("\n".join([cause, *output.lines]), next(from_outside, None))


class _Output(threading.Thread):
    def __init__(self, process: "subprocess.Popen[bytes]", idleness: Idleness) -> None:
        super().__init__(daemon=True)
        assert process.stdout is not None
        self._text = io.TextIOWrapper(process.stdout, encoding="utf-8", errors="replace")
        self._idleness = idleness
        self.lines: deque[str] = deque(maxlen=_LAST_LINES)
        self.start()

    def run(self) -> None:
        with self._text:
            while line := self._text.readline(_LONGEST_LINE):
                self._idleness.reset()
                self.lines.extend(filter(None, [line.rstrip()]))
                sys.stdout.write(line)


def _cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
