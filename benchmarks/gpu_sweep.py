"""A sweep of small runs on one GPU, from the command to its result, against the last release's steps."""

import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import torch

from benchmarks.gpu import NO_GPU, WORK, steps_of
from benchmarks.release import RELEASE, ROOT
from benchmarks.release_on_a_gpu import release_on_a_gpu
from instaparam_core.data.sources import load_dataset
from sweep.spec import load_spec

RUNS = 64
SEARCH = [
    "space={graph_lr: {low: 5e-4, high: 5e-3, log: true}}",
    f"search={{trials: {RUNS}, sampler: random, pruner: none}}",
]
AT_ONCE = (1, 2, 4, 8, 16)
"""The release's processes on the card, as `resources.gpus` from 1 down to 1/16 would have them."""


def measure(data: list[str], folder: Path) -> Iterator[str]:
    if not torch.cuda.is_available():
        yield NO_GPU
        return
    settings = [*data, *WORK["compact"], *SEARCH]
    run = load_spec("cifar10", settings, searching=True).run()
    steps, seconds = RUNS * steps_of(run, load_dataset(run.data)), _seconds(settings, folder / "sweep")
    yield f"{RUNS} runs in {seconds:.0f} s: {steps / seconds:.0f} steps/s"
    with release_on_a_gpu(settings, folder, max(AT_ONCE)) as release:
        for count in AT_ONCE:
            rate = release(count)
            yield f"{RELEASE}, {count} at once: {rate:.0f} steps/s; ours {steps / seconds / rate:.1f} times"


def _seconds(settings: list[str], out: Path) -> float:
    shutil.rmtree(out, ignore_errors=True)
    command = [sys.executable, "-m", "sweep", "sweep", "cifar10", "--out", str(out)]
    started = time.perf_counter()
    with out.with_suffix(".log").open("a") as log:
        options = [f"--set={setting}" for setting in settings]
        subprocess.run([*command, *options], cwd=ROOT, stdout=log, stderr=log, check=True)
    return time.perf_counter() - started
