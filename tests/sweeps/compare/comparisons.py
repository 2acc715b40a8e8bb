"""A small comparison: a user's method, its ablation, a baseline with a buffer, and the upper bound."""

import shutil
from pathlib import Path

import yaml

import sweep
from tests.sweeps.in_process import in_process
from tests.sweeps.toy import SPACE

METHODS = {
    "joint": None,
    "toy": {"method": "toy_method:Toy", "space": SPACE},
    "idle": {"method": "toy_method:Toy", "params": {"fault": "idle"}, "space": {}},
    "replay": {"method": "replay", "space": {"lr": [0.01, 0.02, 0.03]}},
}
SEARCHING_THE_WORK = ["space.iterations={low: 1, high: 3}", "space.replay_batch_size=[5, 10, 20, 40]"]
SEARCHING_THE_WORK += ["search.sampler=tpe"]
"""The changelog's step, with which a spec finds the sweeps of a release that had these defaults."""


def toy_comparison(folder, **changes):
    """Writes the spec with the toy method beside it. `changes` replace top-level keys."""
    shutil.copy(Path(__file__).parents[1] / "toy_method.py", folder)
    spec = {
        "data": {"source": "digits", "tasks": 2, "samples_per_task": 120},
        "protocol": {"task_known": False},
        "methods": METHODS,
        "params": {"backbone": "mlp", "width": 32, "flip": False},
        "settings": {"M=2": {"params.buffer_size": 2}, "M=100": {"params.buffer_size": 100}},
        "objective": {"maximize": "average_accuracy"},
        "search": {"trials": 3},
        "seeds": 3,
    }
    (folder / "table.yaml").write_text(yaml.safe_dump(spec | changes, sort_keys=False), encoding="utf-8")
    return folder / "table.yaml"


def compare_in_process(spec, out=None, **options):
    with in_process():
        return sweep.compare(spec, out=out, quiet=True, **options)


def table_of(comparison):
    """All but times and paths."""
    return {(c.method, c.setting): (c.state, c.params, c.test, c.best_in) for c in comparison.cells}


def runs_in(directory):
    """Changes when a run is made, or made again."""
    files = directory.glob("cells/*/runs/*.json")
    return {file.relative_to(directory / "cells"): file.read_bytes() for file in files}
