"""The driver's cost for each run, and whether it grows with the sweep."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks.watching import watch_sweep
from sweep.results import Results

SPEC = {
    "data": {"source": "digits", "tasks": 2, "samples_per_task": 10},
    "method": "trivial:Trivial",
    "space": {"threshold": {"low": -3.0, "high": 3.0}},
    "search": {"sampler": "random"},
}


def trivial_spec(folder: Path) -> Path:
    """Writes a spec whose runs cost nothing."""
    shutil.copy(Path(__file__).with_name("trivial.py"), folder)
    (folder / "spec.json").write_text(json.dumps(SPEC))
    return folder / "spec.json"


def measure(data: list[str], folder: Path) -> Iterator[str]:
    spec, totals = trivial_spec(folder), []
    for trials in (200, 2000):
        out, settings = folder / f"sweep-{trials}", [f"search.trials={trials}"]
        seen = watch_sweep(spec, out, settings)
        runs = len(Results.read(out).runs)
        totals.append((runs, seen.driver_cpu_seconds))
        yield (
            f"{runs} runs: {1e3 * seen.driver_cpu_seconds / runs:.0f} ms of the driver's CPU and "
            f"{1e3 * seen.wall_seconds / runs:.0f} ms of wall time a run, {seen.driver_bytes / 1e6:.0f} MB"
        )
        yield f"it is silent for at most {seen.longest_silence_seconds:.1f} s"
        again = watch_sweep(spec, out, settings, resume=True)
        yield f"resuming takes {again.wall_seconds:.0f} s, {again.longest_silence_seconds:.1f} s in silence"
    (few, short), (many, long) = totals
    each = (long - short) / (many - few)
    yield f"that is {short - few * each:.0f} s of CPU time to start and end, and {1e3 * each:.0f} ms a run"
