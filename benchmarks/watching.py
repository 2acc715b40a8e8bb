"""Runs a sweep as a user does, and watches its processes from outside."""

import re
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil


@dataclass
class Watched:
    wall_seconds: float = 0.0
    driver_cpu_seconds: float = 0.0
    driver_bytes: int = 0
    longest_silence_seconds: float = 0.0
    worker_bytes: dict[int, int] = field(default_factory=dict)
    """The most memory that each worker had to itself, by its process id."""
    child_cpu_seconds: dict[int, float] = field(default_factory=dict)
    """Of the workers and Ray's daemons, by process id."""

    @property
    def cpu_seconds(self) -> float:
        return self.driver_cpu_seconds + sum(self.child_cpu_seconds.values())


def private_bytes(process: psutil.Process) -> int:
    """Leaves out what is mapped from files: libraries, and the data set in Ray's object store."""
    memory = process.memory_info()
    return int(memory.rss - getattr(memory, "shared", 0))


def watch_sweep(spec: str | Path, out: Path, settings: list[str], *, resume: bool = False) -> Watched:
    if not resume:
        shutil.rmtree(out, ignore_errors=True)
    command = [sys.executable, "-m", "sweep", "sweep", spec, "--out", out, *(f"--set={s}" for s in settings)]
    return watch(command, out.with_suffix(".log"))


def watch(command: list[str | Path], log_file: Path) -> Watched:
    seen, started = Watched(), time.perf_counter()
    with log_file.open("w") as log:
        driver = psutil.Popen(command, stdout=log, stderr=subprocess.STDOUT)
    printed, since = 0, started
    while driver.poll() is None:
        seen.longest_silence_seconds = max(seen.longest_silence_seconds, time.perf_counter() - since)
        if (size := log_file.stat().st_size) > printed:
            printed, since = size, time.perf_counter()
        with suppress(psutil.Error):
            seen.driver_cpu_seconds = sum(driver.cpu_times()[:2])
            seen.driver_bytes = max(seen.driver_bytes, private_bytes(driver))
            _note_children(driver, seen)
        with suppress(psutil.TimeoutExpired):
            driver.wait(0.5)
    seen.wall_seconds = time.perf_counter() - started
    assert driver.returncode == 0, log_file.read_text()
    return seen


def _note_children(driver: psutil.Process, seen: Watched) -> None:
    """A run's process may come and go between two looks, so its time is counted with its worker's."""
    of_runs: set[int] = set()
    for child in driver.children(recursive=True):  # each parent comes before its children
        if child.pid in of_runs:
            continue
        # During a step, Ray names a worker after the class that `tune.with_parameters` wraps it in.
        if not (child.pid in seen.worker_bytes or re.search("Trainable|::_Inner", "".join(child.cmdline()))):
            seen.child_cpu_seconds[child.pid] = sum(child.cpu_times()[:2])
            continue
        runs = child.children(recursive=True)
        of_runs |= {run.pid for run in runs}
        seen.child_cpu_seconds[child.pid] = sum(sum(each.cpu_times()[:4]) for each in (child, *runs))
        # A fork's memory includes all that it shares with its worker.
        seen.worker_bytes[child.pid] = max(
            seen.worker_bytes.get(child.pid, 0), *map(private_bytes, (child, *runs))
        )
