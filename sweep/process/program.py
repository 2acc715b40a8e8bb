"""Runs another program to its end, so that neither it nor its children outlive us."""

import io
import os
import resource
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

_LAST_LINES, _LONGEST_LINE = 20, 1000
_BUSY = 0.01
"""Of a core. Threads that only wait take less."""
_KILLED = {-signal.SIGKILL, -signal.SIGTERM, 128 + signal.SIGKILL, 128 + signal.SIGTERM}
"""Return codes. A shell adds 128 to the signal that ended its command."""
# It outlives a SIGKILL of this process, which closes its input, and then ends the program's process group.
_WATCHDOG = ["/bin/sh", "-c", 'read -r _; kill -s KILL -- "-$0"']


class ProgramError(Exception):
    """Its first line goes on from the program's name. The others are the end of what it printed."""

    def __init__(self, message: str, *, killed: bool = False) -> None:
        super().__init__(message)
        self.killed = killed
        """Whether it was ended from outside, as by a scheduler or when memory runs out."""


def run_program(
    arguments: Sequence[str], folder: Path, environment: Mapping[str, str], idle_seconds: float | None
) -> float:
    """Gives its CPU time. What it prints goes to our own output, and it has no input."""
    before, null = _cpu_seconds_of_children(), subprocess.DEVNULL
    try:
        process = subprocess.Popen(
            arguments,
            cwd=folder,
            env=environment,
            stdin=null,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        raise ProgramError(f"could not be started: {error}") from None
    guard = [*_WATCHDOG, str(process.pid)]
    with subprocess.Popen(guard, stdin=subprocess.PIPE, stdout=null, stderr=null, start_new_session=True):
        output = _Output(process)
        try:
            has_hung = not _has_ended(process, output, idle_seconds)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    output.join(1)  # a daemon that it has started may hold the pipe open
    if has_hung:
        cause = f"has hung: it neither printed nor computed for {idle_seconds:g} s (method.idle_seconds)."
    elif process.returncode < 0:
        cause = f"was ended by signal {-process.returncode} ({signal.strsignal(-process.returncode)})."
    elif process.returncode:
        cause = ": ".join([f"ended with exit code {process.returncode}", *list(output.lines)[-1:]])
    else:
        return _cpu_seconds_of_children() - before
    killed = process.returncode in _KILLED and not has_hung
    raise ProgramError("\n".join([cause, *output.lines]), killed=killed)


class _Output(threading.Thread):
    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        super().__init__(daemon=True)
        assert process.stdout is not None
        self._text = io.TextIOWrapper(process.stdout, encoding="utf-8", errors="replace")
        self.lines: deque[str] = deque(maxlen=_LAST_LINES)
        self.printed_at = time.monotonic()
        self.start()

    def run(self) -> None:
        with self._text:
            while line := self._text.readline(_LONGEST_LINE):
                self.printed_at = time.monotonic()
                self.lines.extend(filter(None, [line.rstrip()]))
                sys.stdout.write(line)


def _has_ended(process: "subprocess.Popen[bytes]", output: _Output, idle_seconds: float | None) -> bool:
    """False once it has been idle for that long."""
    pause, used, busy_at = idle_seconds and min(idle_seconds / 4, 5), 0.0, time.monotonic()
    while True:
        with suppress(subprocess.TimeoutExpired):
            process.wait(pause)
            return True
        assert pause is not None
        assert idle_seconds is not None
        before, used = used, _cpu_seconds_of(process.pid)
        if abs(used - before) > _BUSY * pause:
            busy_at = time.monotonic()
        if time.monotonic() - max(busy_at, output.printed_at) > idle_seconds:
            return False


def _cpu_seconds_of(pid: int) -> float:
    """With that of its descendants."""
    seconds = 0.0
    with suppress(psutil.Error):
        for process in (root := psutil.Process(pid), *root.children(recursive=True)):
            seconds += sum(process.cpu_times()[:4])
    return seconds


def _cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
