"""What a sweep costs beyond its trials' training, in wall time and in a worker's memory.

`python -m benchmarks.overhead` times only the comparisons of quick runs, which need no download.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import sweep
from benchmarks.watching import watch, watch_sweep
from sweep.results.compared import Compared
from sweep.runner.machine import check_this_machine

SETTINGS = ["data.samples_per_task=1000", "search.trials=20", "search.pruner=none", "search.max_concurrent=2"]
CLOSED_FORM = {
    "data": {"source": "digits", "tasks": 5, "validation": 0.2},
    "protocol": {"task_known": False},
    "methods": ["ncm", "slda", "ridge", "fecam"],
    "params": {"backbone": "identity", "flip": False},
    "objective": {"maximize": "average_accuracy"},
    "search": {"budget": 30},
    "seeds": 10,
}


def measure(data: list[str], folder: Path) -> Iterator[str]:
    yield from _quick_comparisons(folder)
    yield from _full_runs(data, folder)


def _quick_comparisons(folder: Path) -> Iterator[str]:
    (closed_form := folder / "closed_form.json").write_text(json.dumps(CLOSED_FORM))
    for spec in (Path("baselines"), closed_form):
        yield from timed_comparison(spec, folder / spec.stem)


def timed_comparison(spec: Path, out: Path) -> Iterator[str]:
    """The runs' time is the CPU time that their records give."""
    shutil.rmtree(out, ignore_errors=True)
    began = time.time()
    seen = watch([sys.executable, "-m", "sweep", "compare", spec, "--out", out], out.with_suffix(".log"))
    sweeps = Compared.read(out).sweeps
    runs = {run.name: run for own in sweeps for run in (*own.runs, *own.fresh_runs.values())}.values()
    wall, training = seen.wall_seconds, sum(run.measurements.cpu_seconds for run in runs)
    ends = [run.ended_at - began for run in runs if run.ended_at]
    at_once = check_this_machine(sweeps[0].spec.resources)
    overhead = wall - training / at_once
    yield (
        f"{spec.stem}: {wall:.1f} s go by for {training:.1f} s of runs ({len(runs)} of "
        f"{1e3 * training / len(runs):.0f} ms, {at_once} at a time). The overhead is {overhead:.1f} s, "
        f"{overhead / training:.2f} times the runs' time"
    )
    fixed = min(ends) + wall - max(ends)
    yield (
        f"{spec.stem}: {min(ends):.1f} s of that come before the first result and {wall - max(ends):.1f} s "
        f"after the last. The rest is {1e3 * (overhead - fixed) / len(runs):.0f} ms a run"
    )


def _full_runs(data: list[str], folder: Path) -> Iterator[str]:
    seen = watch_sweep("cifar10", folder / "sweep", [*data, "params={flip: true}", *SETTINGS])
    seconds = [trial.cpu_seconds for trial in sweep.status(folder / "sweep").trials]
    half = sum(seconds) / 2
    yield (
        f"20 trials in {seen.wall_seconds:.0f} s; half their training time is {half:.0f} s and the "
        f"longest took {max(seconds):.0f} s"
    )
    children = sum(seen.child_cpu_seconds.values())
    workers = sum(seen.child_cpu_seconds[pid] for pid in seen.worker_bytes)
    yield (
        f"beyond training, the two cores spent {seen.driver_cpu_seconds:.0f} s in the driver, "
        f"{workers - 2 * half:.0f} s in workers, {children - workers:.0f} s in Ray's daemons, and "
        f"{2 * seen.wall_seconds - children - seen.driver_cpu_seconds:.0f} s idle or elsewhere"
    )
    probe = "import psutil, torch, benchmarks.watching as w; print(w.private_bytes(psutil.Process()))"
    torch_alone = int(subprocess.check_output([sys.executable, "-c", probe]))
    most = max(seen.worker_bytes.values())
    yield (
        f"{len(seen.worker_bytes)} workers, of at most {most / 1e6:.0f} MB: "
        f"{(most - torch_alone) / 1e6:.0f} MB more than importing torch"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for line in _quick_comparisons(Path(scratch)):
            print(line, flush=True)
