"""Stored loss curves catch a change in what the trainer learns. Run this module to store them again."""

import json
from pathlib import Path

import pytest
import torch

from tests.core.builders import digit_stream, finish, trainer

FILE = Path(__file__).with_name("learning_curves.json")
PAPER_RECIPE = {"iterations": 2, "lr": 0.002, "ewc_lambda": 5}
RUNS = {
    "compact": ("instaparam", {"flip": True, "gamma": 0.01, "ewc_lambda": 5, "controller_lr": 1e-3}),
    "paper": ("instaparam", {"model": "paper"} | PAPER_RECIPE),
    "single": ("instaparam", {"model": "single"} | PAPER_RECIPE),
    "finetune": ("finetune", {}),
    "ewc": ("ewc", {"ewc_lambda": 1000}),
    "replay": ("replay", {"buffer_size": 20}),
}


def losses(name):
    """In float64, so that the rounding of one processor or another cannot grow into a difference."""
    method, params = RUNS[name]
    torch.set_default_dtype(torch.float64)
    try:
        run, seen = trainer(method, digit_stream(limit=3, samples_per_task=40), **params), []
        normalise = run.stream.normalise
        run.stream.normalise = lambda *arguments: normalise(*arguments).double()
        observe = run.learner.observe
        run.learner.observe = lambda x, y: seen.append(observe(x, y).item())
        finish(run)
    finally:
        torch.set_default_dtype(torch.float32)
    return seen


@pytest.mark.parametrize("name", RUNS)
def test_the_losses_follow_the_stored_curve(name):
    assert losses(name) == pytest.approx(json.loads(FILE.read_text())[name], abs=1e-4)


if __name__ == "__main__":
    lines = [f'  "{name}": {[round(loss, 5) for loss in losses(name)]}' for name in RUNS]
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
