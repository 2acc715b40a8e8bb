"""A metric and a method each take one source file. This adds both to a copy of the source, and sweeps."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from sweep.tracking.store import Store

ROOT = Path(__file__).parent.parent
METRIC = """    worst_accuracy: Annotated[
        float | None, Metric("worst task", "%", lambda r, tasks, _: [min(r[-1])], headline=True)
    ]
"""
METHOD = """
from instaparam_core.methods.finetune import Finetune

class Slow(Finetune):
    default_space = {"lr_decay": [0.25, 0.5]}
"""
SCRIPT = """
import sys, sweep
from tests.commands import instaparam
from tests.sweeps.in_process import without_ray
small = ["method=slow", "params.width=4", "data.tasks=2", "data.samples_per_task=20"]
with without_ray():
    sweep.sweep("digits", out="out", trials=2, overrides=small)
    for name, command in {
        "status": ["status", "out"],
        "json": ["status", "out", "--json"],
        "csv": ["export", "out", "--format", "csv"],
        "confirm": ["confirm", "out", "--top", 1, "--seeds", 2],
        "markdown": ["export", "out", "--format", "markdown"],
        "yaml": ["export", "out"],
        "stored": ["export", sys.argv[1], "--format", "markdown"],
    }.items():
        open(f"{name}.txt", "w").write(instaparam(*command).stdout)
sweep.report("out", sys.argv[1])
"""


@pytest.mark.system
def test_a_new_metric_and_a_new_method_reach_every_output(tmp_path):
    for package in ("instaparam_core", "search_spaces", "sweep", "tests"):
        shutil.copytree(ROOT / package, tmp_path / package)
    metrics, anchor = tmp_path / "instaparam_core/metrics.py", "    backward_transfer: "
    metrics.write_text(metrics.read_text().replace(anchor, METRIC + anchor))
    (tmp_path / "instaparam_core/methods/slow.py").write_text(METHOD)
    subprocess.run(
        [sys.executable, "-c", SCRIPT, "tests/sweeps/store/format_1/sweep"], cwd=tmp_path, check=True
    )

    printed = {file.stem: file.read_text() for file in tmp_path.glob("*.txt")}
    trial = json.loads(printed["json"])["trials"][1]
    worst = min(trial["validation"]["accuracy_matrix"][-1])
    assert trial["params"]["lr_decay"] in (0.25, 0.5)
    assert trial["validation"]["worst_accuracy"] == pytest.approx(worst)
    assert [name for name, text in printed.items() if "worst" not in text] == []
    assert ">worst task (%)</th>" in (tmp_path / "report.html").read_text()
    runs = Store.in_folder(tmp_path / "out").connect().search_runs(["1"])
    logged = {name for run in runs for name in run.data.metrics}
    assert {"worst_accuracy", "so_far/worst_accuracy", "confirm/test/worst_accuracy"} <= logged
