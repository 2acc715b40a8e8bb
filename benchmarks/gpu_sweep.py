"""A sweep of small runs on one GPU, from the command to its result, against the last release."""

import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import torch

from benchmarks.gpu import NO_GPU
from benchmarks.release import RELEASE, ROOT, checkout_of_the_release

RUNS = 64
SETTINGS = [
    "params={flip: true}",
    "space={graph_lr: {low: 5e-4, high: 5e-3, log: true}}",
    f"search={{trials: {RUNS}, sampler: random, pruner: none}}",
]
SHARES = (0.0625, 0.125, 0.25, 1)
"""What the release is given as `resources.gpus`."""


def measure(data: list[str], folder: Path) -> Iterator[str]:
    if not torch.cuda.is_available():
        yield NO_GPU
        return
    ours = _seconds(ROOT, data, folder / "sweep")
    yield f"{RUNS} runs in {ours:.0f} s"
    for share in SHARES:
        before = _seconds(
            checkout_of_the_release(folder), [*data, f"resources.gpus={share}"], folder / "sweep"
        )
        yield f"{RELEASE} with resources.gpus={share}: {before:.0f} s, or {before / ours:.1f} times ours"


def _seconds(code: Path, settings: list[str], out: Path) -> float:
    shutil.rmtree(out, ignore_errors=True)
    command = [sys.executable, "-m", "sweep", "sweep", "cifar10", "--out", str(out)]
    started = time.perf_counter()
    with out.with_suffix(".log").open("a") as log:
        options = [f"--set={setting}" for setting in (*SETTINGS, *settings)]
        subprocess.run([*command, *options], cwd=code, stdout=log, stderr=log, check=True)
    return time.perf_counter() - started
