"""Runs a sweep as a user does, and watches its processes from outside."""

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
            for child in driver.children(recursive=True):
                seen.child_cpu_seconds[child.pid] = sum(child.cpu_times()[:2])
                if "Trainable" in "".join(child.cmdline()):
                    seen.worker_bytes[child.pid] = max(
                        seen.worker_bytes.get(child.pid, 0), private_bytes(child)
                    )
        with suppress(psutil.TimeoutExpired):
            driver.wait(0.5)
    seen.wall_seconds = time.perf_counter() - started
    assert driver.returncode == 0, log_file.read_text()
    return seen
