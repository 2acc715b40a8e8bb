"""The paper's Table 2 at full size: its recipe on CIFAR-10, with and without exploration, on test data."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path

import torch

import sweep
from benchmarks.gpu import NO_GPU

PUBLISHED = {0.25: "83.8 and -0.45", 0.0: "68.1 and 24.3"}
"""By γ, the accuracy and the forgetting."""
MODELS = [("paper", "group"), ("paper", "batch"), ("single", "group")]


def measure(data: list[str], folder: Path) -> Iterator[str]:
    if not torch.cuda.is_available():
        yield NO_GPU
        return
    for (model, norm), gamma in product(MODELS, PUBLISHED):
        settings = [
            f"params.model={model}",
            f"params.norm={norm}",
            f"params.gamma={gamma}",
            "data.validation=0",
        ]
        run = sweep.train("cifar10_paper", overrides=[*data, *settings], quiet=True)
        accuracy, forgetting = 100 * run.test.average_accuracy, 100 * (run.test.average_forgetting or 0)
        yield (
            f"{model}, {norm} norm, γ = {gamma}: accuracy {accuracy:.1f} and forgetting {forgetting:.2f}, "
            f"against {PUBLISHED[gamma]}; {run.cpu_seconds:.0f} s"
        )
        yield from ("  " + " ".join(f"{100 * cell:.1f}" for cell in row) for row in run.test.accuracy_matrix)
