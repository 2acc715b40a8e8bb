"""The paper's Table 2 at full size: its recipe on CIFAR-10, with and without exploration.

A fiftieth of the training images is held out, so that a choice among the models need not look at the test
images.
"""

from collections.abc import Iterator
from itertools import product
from pathlib import Path

import torch

from benchmarks.gpu import NO_GPU
from instaparam_core import gpu
from instaparam_core.data.dataset import Dataset
from instaparam_core.data.sources import load_dataset
from sweep.runner.training import build_trainer
from sweep.spec import RunSpec, load_spec

PUBLISHED = {0.25: "83.8 and -0.45", 0.0: "68.1 and 24.3"}
"""By γ, the accuracy and the forgetting."""
MODELS = [("paper", "batch"), ("paper", "group"), ("single", "group")]


def measure(data: list[str], folder: Path) -> Iterator[str]:
    if not torch.cuda.is_available():
        yield NO_GPU
        return
    dataset = load_dataset(load_spec("cifar10_paper", data, searching=False).data)
    for (model, norm), gamma in product(MODELS, PUBLISHED):
        own = [
            f"params.model={model}",
            f"params.norm={norm}",
            f"params.gamma={gamma}",
            "data.validation=0.02",
        ]
        run = load_spec("cifar10_paper", [*own, *data], searching=False).run().on_whole_stream()
        with gpu.in_use():
            yield from _lines(f"{model}, {norm} norm, γ = {gamma}", run, dataset)


def _lines(name: str, run: RunSpec, dataset: Dataset) -> Iterator[str]:
    """A row of the test matrix after each task, and the scores at the end."""
    trainer = build_trainer(run, dataset, device=gpu.DEVICE, splits=("validation", "test"))
    while not trainer.finished:
        trainer.step()
        yield f"{name}: " + " ".join(f"{100 * cell:.1f}" for cell in trainer.measurements.test[-1])
    for split in ("validation", "test"):
        scores = trainer.measurements.scores(split, 1)
        yield (
            f"{name}: {split} accuracy {100 * scores.average_accuracy:.1f} and forgetting "
            f"{100 * (scores.average_forgetting or 0):.2f}, against {PUBLISHED[run.params['gamma']]}"
        )
