"""A sweep on images of 224 pixels that take several times the memory that its processes may have."""

import os
import resource
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

import sweep
from instaparam_core.data.sources import load_dataset
from sweep.spec import load_spec

CAP = 3 * 10**9
"""For each process, on all the memory that it can write to, apart from files and Ray's object store.

The libraries' imports alone reserve over 2 GB of that.
"""
SIDE = 224
SETTINGS = [
    f"data={{source: folder, image_size: {SIDE}, samples_per_task: 300, validation: 0.02}}",
    "params={width: 8}",
    "search={trials: 2, pruner: none}",
]


def measure(data: list[str], folder: Path) -> Iterator[str]:
    cifar10 = load_dataset(load_spec("cifar10", data, searching=False).data)
    splits = {"train": (cifar10.x_train, cifar10.y_train), "test": (cifar10.x_test, cifar10.y_test)}
    for split, (images, labels) in splits.items():
        for number, (image, label) in enumerate(zip(images, labels, strict=True)):
            (own := folder / "images" / split / str(label)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(np.asarray(image)).save(own / f"{number}.bmp")

    options = [f"--set={setting}" for setting in (*SETTINGS, f"data.path={folder / 'images'}")]
    for launch in ("with decoding", "from the cache"):
        out, started = folder / launch, time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "sweep", "sweep", "cifar10", "--out", out, *options],
            env=os.environ | {"XDG_CACHE_HOME": str(folder / "cache")},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP)),
            capture_output=True,
            check=True,
        )
        size = sum(file.stat().st_size for file in (folder / "cache").rglob("*.npy"))
        accuracies = [f"{trial.means['average_accuracy']:.1%}" for trial in sweep.status(out).trials]
        yield (
            f"{size / 1e9:.1f} GB of images under a cap of {CAP / 1e9:.1f} GB, {launch}: "
            f"{time.perf_counter() - started:.0f} s for trials that reach {' and '.join(accuracies)}"
        )
