"""How runs share GPUs. A share is given as a number of runs to a card: 4 stands for a quarter."""

import math
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil

_MOST_RUNS_PER_GPU = 16
_USABLE = 0.8  # of the free memory, since a run may grow after it was measured
_BYTES_OF_A_PROCESS = 2**30  # a CUDA context with its libraries' kernels, which torch does not count
_SECONDS_BETWEEN_COUNTS = 0.5


class GpuMemory(NamedTuple):
    run_bytes: int
    """The most that the run has taken so far."""
    free_bytes: int
    """What its card had free when it began."""


def runs_that_fit(run_bytes: int, free_bytes: int) -> int:
    return max(1, min(_MOST_RUNS_PER_GPU, int(_USABLE * free_bytes / (run_bytes + _BYTES_OF_A_PROCESS))))


def fraction(runs_per_gpu: int) -> float:
    """Rounded down to the ten-thousandths in which Ray counts, so that so many runs do fit."""
    return 10_000 // runs_per_gpu / 10_000


@dataclass
class GpuShares:
    """For a launch that leaves `resources.gpus` open. Until a run has been measured, each takes a card."""

    _largest_run_bytes: int = 0
    _smallest_card_bytes: int = 0
    _most_runs_at_once: int = 0

    def note(self, memory: GpuMemory, *, had_the_whole_card: bool) -> None:
        self._largest_run_bytes = max(self._largest_run_bytes, memory.run_bytes)
        if had_the_whole_card:
            self._smallest_card_bytes = min(self._smallest_card_bytes or memory.free_bytes, memory.free_bytes)

    @property
    def most_runs_per_gpu(self) -> int:
        return runs_that_fit(self._largest_run_bytes, self._smallest_card_bytes)

    def runs_per_gpu(self, runs: int, cards: int) -> int:
        """Ray fills one card before the next, so shares are no smaller than it takes to place all runs.

        They do not grow again when fewer runs are left, since a worker serves only shares of one size.
        """
        self._most_runs_at_once = max(self._most_runs_at_once, runs)
        needed = math.ceil(self._most_runs_at_once / cards) if cards > 1 else _MOST_RUNS_PER_GPU
        return max(1, min(self.most_runs_per_gpu, needed))


class GpuClock:
    """A run's share of its card's time. The processes on a card take turns, so each gets an equal part.

    Each has a file in the card's folder, which is named by its process id.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._lock = folder, threading.Lock()
        self._seconds, self._read_at, self._runs = 0.0, time.perf_counter(), 1
        self._counted_at = -math.inf

    def __call__(self) -> float:
        with self._lock:
            now = time.perf_counter()
            self._seconds += (now - self._read_at) / self._runs
            self._read_at = now
            if now >= self._counted_at + _SECONDS_BETWEEN_COUNTS:
                live = sum(psutil.pid_exists(int(file.name)) for file in self._folder.iterdir())
                self._runs, self._counted_at = max(1, live), now
            return self._seconds

    def keep_counting(self) -> None:
        """In a thread, for a process that may not read the clock for long."""

        def count() -> None:
            while True:
                self()
                time.sleep(_SECONDS_BETWEEN_COUNTS)

        threading.Thread(target=count, daemon=True).start()


@contextmanager
def on_the_card(scratch: Path) -> Iterator[Path]:
    """Meanwhile this process counts as a run on the card that Ray gave it. Gives that card's folder."""
    card = os.environ.get("CUDA_VISIBLE_DEVICES", "") + os.environ.get("HIP_VISIBLE_DEVICES", "")
    folder = scratch / f"gpu-{card.replace('/', '-')}"
    folder.mkdir(parents=True, exist_ok=True)
    (own := folder / str(os.getpid())).touch()
    try:
        yield folder
    finally:
        own.unlink(missing_ok=True)
