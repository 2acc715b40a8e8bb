"""Whether the driver's cost for each trial grows with the sweep."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks.watching import watch_sweep

SPEC = {
    "data": {"source": "digits", "tasks": 2, "samples_per_task": 10},
    "method": "trivial:Trivial",
    "space": {"threshold": {"low": -3.0, "high": 3.0}},
    "search": {"sampler": "random"},
}


def measure(data: list[str], folder: Path) -> Iterator[str]:
    shutil.copy(Path(__file__).with_name("trivial.py"), folder)
    (folder / "spec.json").write_text(json.dumps(SPEC))
    seen = {
        n: watch_sweep(folder / "spec.json", folder / f"sweep-{n}", [f"search.trials={n}"])
        for n in (200, 2000)
    }
    for trials, run in seen.items():
        yield (
            f"{trials} trials: {1e3 * run.driver_cpu_seconds / trials:.0f} ms of the driver's CPU and "
            f"{1e3 * run.wall_seconds / trials:.0f} ms of wall time a trial, {run.driver_bytes / 1e6:.0f} MB"
        )
        yield (f"it is silent for at most {run.longest_silence_seconds:.1f} s")
        again = watch_sweep(
            folder / "spec.json", folder / f"sweep-{trials}", [f"search.trials={trials}"], resume=True
        )
        yield f"resuming takes {again.wall_seconds:.0f} s, {again.longest_silence_seconds:.1f} s in silence"
    short, long = seen.values()
    yield (
        f"{long.driver_cpu_seconds / short.driver_cpu_seconds / 10:.2f} times the CPU time a trial, "
        f"{long.driver_bytes / short.driver_bytes:.2f} times the memory"
    )
