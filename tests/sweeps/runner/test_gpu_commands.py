"""The commands on a machine with stand-in GPUs, and a real Ray."""

import os
import re
import subprocess
import sys

import pytest
import yaml

import sweep
from sweep.runner import tuner
from tests.commands import instaparam
from tests.stand_in_gpu import NAME, stand_in_gpu
from tests.sweeps.in_process import without_mlflow
from tests.sweeps.own.methods import line_of
from tests.sweeps.runner.faulty_gpus import StandInTrainable, begun

SMALL = {"method": "replay", "params": {"backbone": "mlp", "width": 8}, "data.samples_per_task": 90}
SMALL |= {"data.tasks": 2, "space": None}

MINE = """\
from instaparam_core import BackboneLearner


class Mine(BackboneLearner):
    def loss(self, x, y):
        loss = super().loss(x, y)
        return loss / (1 + loss.item())
"""


@pytest.fixture
def two_cards(tmp_path, monkeypatch):
    monkeypatch.setattr(tuner, "JobTrainable", StandInTrainable)
    monkeypatch.setenv("NOTES", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    with stand_in_gpu(cards=2), without_mlflow():
        yield


@pytest.mark.system
@pytest.mark.skipif((os.cpu_count() or 1) < 2, reason="needs a core for each card")
def test_a_sweep_fills_the_cards_that_are_present(two_cards, tmp_path, capsys):
    swept = sweep.sweep("digits", out=tmp_path / "out", trials=4, overrides=SMALL)
    assert f"on 2 tasks, on 2 GPUs ({NAME}), in" in capsys.readouterr().err.replace("\n", " ")
    assert {line["card"] for line in begun(tmp_path)} == {"0", "1"}
    assert {(run.state, run.gpu) for trial in swept.trials for run in trial.runs} == {("complete", NAME)}

    best = swept.trials[swept.best]
    exported, weights = tmp_path / "best.yaml", tmp_path / "best.pt"
    sweep.export(tmp_path / "out", exported)
    assert yaml.safe_load(exported.read_text())["resources"] == {"cpus": 1}  # so it also runs without a GPU
    assert sweep.train(exported, quiet=True).validation == best.validation
    sweep.export(tmp_path / "out", weights)
    assert "trained again" not in capsys.readouterr().err
    assert "GPU time" in sweep.report(tmp_path / "out").read_text()


@pytest.mark.system
def test_a_comparison_mixes_built_in_and_own_methods_on_a_card(two_cards, tmp_path, capsys):
    (tmp_path / "mine.py").write_text(MINE)
    common = {"params": SMALL["params"], "space": {}}
    document = {
        "data": {"source": "digits", "tasks": 2, "samples_per_task": 90},
        "methods": {"replay": {"method": "replay", **common}, "mine": {"method": "mine:Mine", **common}},
        "seeds": 2,
    }
    (tmp_path / "table.yaml").write_text(yaml.safe_dump(document))
    compared = sweep.compare(tmp_path / "table.yaml", out=tmp_path / "out")
    assert [cell.error for cell in compared.cells] == [None, None]
    said = re.sub(r"\s+", " ", capsys.readouterr().err)
    assert said.count("are not captured") == 1
    assert re.search(
        rf"steps of mine:Mine are not captured.* {line_of(tmp_path / 'mine.py', '.item()')}:", said
    )
    assert "| GPU time |" in sweep.export(tmp_path / "out")


def test_train_uses_a_gpu_that_is_present_unless_told_otherwise(capsys):
    with stand_in_gpu() as card:
        on_the_cpu = sweep.train("digits", overrides=SMALL | {"resources.gpus": 0})
        assert (on_the_cpu.gpu, card.replays, "GPU" in capsys.readouterr().err) == (None, 0, False)
        on_the_gpu = sweep.train("digits", overrides=SMALL)
        assert capsys.readouterr().err.startswith(f"Training replay on 1 GPU ({NAME})\n")
        assert (on_the_gpu.gpu, on_the_gpu.gpu_memory_bytes, card.captures) == (NAME, card.run_bytes, 2)
        sweep.train("digits", overrides=SMALL | {"resources.capture": False})
        assert card.captures == 2
    assert on_the_gpu.test.average_accuracy == pytest.approx(on_the_cpu.test.average_accuracy, abs=0.01)


def test_a_dry_run_counts_the_cards_time_and_memory(tmp_path):
    (tmp_path / "small.yaml").write_text(
        "{data: {source: digits}, method: finetune, params: {backbone: mlp}}"
    )
    with stand_in_gpu() as card:
        card.run_bytes = 10**9
        card.free_bytes = 6 * 10**9
        done = instaparam("sweep", "small.yaml", "--trials", 2, "--dry-run", cwd=tmp_path)
    said = re.sub(r"\s+", " ", done.stdout)
    assert "up to 2 at a time on 1 GPU, with 1000.0 MB of its memory each" in said
    assert card.replays


@pytest.mark.parametrize(
    ("variables", "expected"),
    [({}, "0,1"), ({"CUDA_VISIBLE_DEVICES": "4,6"}, "0,1"), ({"CUDA_VISIBLE_DEVICES": "1"}, "1")],
)
def test_ray_accepts_the_variables_that_slurm_sets_on_an_amd_node(variables, expected):
    program = (
        "import sweep; from ray._private.accelerators import AMDGPUAcceleratorManager as amd;"
        "print(*amd.get_current_process_visible_accelerator_ids(), sep=',', end='')"
    )
    env = {name: value for name, value in os.environ.items() if not name.endswith("VISIBLE_DEVICES")}
    env |= {"ROCR_VISIBLE_DEVICES": "4,6"} | variables
    assert subprocess.check_output([sys.executable, "-c", program], env=env, text=True) == expected
