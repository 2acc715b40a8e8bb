"""A small default sweep whose runs share a card by fractions, against one that gives each run a card."""

from collections.abc import Iterator
from pathlib import Path

import torch

from benchmarks.gpu import GENERATED, NO_GPU, generated_data
from benchmarks.watching import watch_sweep
from sweep.results import Results

SMALL = ["data.samples_per_task=2000", "search.budget=8"]
PLACEMENTS = {"by fractions": [], "with resources.gpus: 1": ["resources.gpus=1"]}


def measure(data: list[str], folder: Path) -> Iterator[str]:
    if not torch.cuda.device_count():
        yield NO_GPU
        return
    if not data:
        yield GENERATED
        data = generated_data(folder)
    seconds = []
    for number, (name, placement) in enumerate(PLACEMENTS.items()):
        out = folder / f"sweep-{number}"
        seen = watch_sweep("cifar10", out, [*SMALL, *data, *placement])
        seconds.append(seen.wall_seconds)
        runs = [run.measurements for run in Results.read(out).runs if run.state == "complete"]
        if faults := [
            run.not_captured or "it ran on a CPU" for run in runs if run.not_captured or not run.gpu
        ]:
            raise RuntimeError(f"{len(faults)} of {len(runs)} runs were not captured: {faults[0]}")
        most_bytes = max(run.gpu_memory_bytes or 0 for run in runs)
        yield f"{name}: {len(runs)} complete runs of up to {most_bytes:,} bytes, in {seconds[-1]:.0f} s"
    yield f"fractions are {seconds[1] / seconds[0]:.1f} times as fast"
