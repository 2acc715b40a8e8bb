"""How long `instaparam ui` takes to print its address, for one sweep and for two."""

import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.driver import trivial_spec
from benchmarks.watching import watch_sweep

TRIALS = 50


def measure(data: list[str], folder: Path) -> Iterator[str]:
    for name in "AB":
        watch_sweep(trivial_spec(folder), folder / name, [f"search.trials={TRIALS}"])
    for names in (["A"], ["A", "B"]):
        command, started = [sys.executable, "-m", "sweep", "ui", *names], time.perf_counter()
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as ui:
            address, seconds = ui.stdout.readline(), time.perf_counter() - started
            ui.terminate()
        assert address.startswith(b"http://"), f"ui ended with code {ui.returncode}"
        yield f"ui {' '.join(names)}, with {TRIALS} trials in each: {seconds:.1f} s"
