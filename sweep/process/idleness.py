"""Tells that a process has hung: for a long time, it has neither printed nor computed."""

import math
import time
from contextlib import suppress

import psutil

_BUSY = 0.01
"""Of a core. Threads that only wait take less."""
_MOST_SECONDS_BETWEEN_LOOKS = 5.0


class Idleness:
    """Of a process and its descendants. Without `limit`, in seconds, it never counts as hung."""

    def __init__(self, pid: int, limit: float | None) -> None:
        self._pid, self._limit = pid, limit or math.inf
        self.pause = min(self._limit / 4, _MOST_SECONDS_BETWEEN_LOOKS)
        """`has_hung` should be asked at least so often."""
        self._looked_at, self._cpu_seconds, self._idle_seconds = time.monotonic(), 0.0, 0.0

    def reset(self) -> None:
        """It has printed, or has another reason not to count as idle."""
        self._idle_seconds = 0.0

    def has_hung(self) -> bool:
        if (elapsed := time.monotonic() - self._looked_at) >= self.pause:
            before, self._cpu_seconds = self._cpu_seconds, _cpu_seconds_of(self._pid)
            self._looked_at += elapsed
            # After a long gap, the whole job may have been suspended, which is no fault of this process.
            elapsed = min(elapsed, 2 * self.pause)
            is_busy = abs(self._cpu_seconds - before) > _BUSY * elapsed
            self._idle_seconds = 0.0 if is_busy else self._idle_seconds + elapsed
        return self._idle_seconds > self._limit


def hung(seconds: float | None, key: str) -> str:
    """The cause, to follow a method's name. `key` is the one in the spec that sets the limit."""
    return f"has hung: it neither printed nor computed for {seconds:g} s ({key})."


def _cpu_seconds_of(pid: int) -> float:
    seconds = 0.0
    with suppress(psutil.Error):
        for process in (root := psutil.Process(pid), *root.children(recursive=True)):
            seconds += sum(process.cpu_times()[:4])
    return seconds
