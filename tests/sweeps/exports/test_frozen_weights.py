"""A checkpoint lacks the frozen weights, and an export has them."""

import pytest
import torch

import sweep
from instaparam_core.methods.parts.backbone import BackboneLearner
from sweep.results import Results
from tests.core.builders import digit_stream
from tests.sweeps.toy import sweep_in_process

BYTES_OF_A_LAYER = 256 * 256 * 4


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    spec = {
        "data": {"source": "digits", "tasks": 2, "samples_per_task": 100},
        "method": "finetune",
        "params": {"backbone": "mlp", "width": 256, "frozen": True},
        "space": {"lr": [0.01, 0.03]},
        "search": {"trials": 1, "pruner": "none"},
    }
    sweep_in_process(spec, folder := tmp_path_factory.mktemp("frozen") / "out")
    return folder


def exported(out, tmp_path):

    file = sweep.export(out, tmp_path / "model.pt")[0]
    assert file.stat().st_size > BYTES_OF_A_LAYER
    return sweep.load_model(file)


def test_the_exported_model_scores_as_its_trial_did(out, tmp_path, capsys):
    assert 0 < max(file.stat().st_size for file in (out / "checkpoints").iterdir()) < BYTES_OF_A_LAYER / 2
    model, stream, results = exported(out, tmp_path), digit_stream(tasks=2), Results.read(out)
    rows = stream.tasks[1].validation
    named = model.predict(stream.dataset.x_train[rows], task=1)
    right = [name == str(label) for name, label in zip(named, stream.dataset.y_train[rows], strict=True)]
    assert (
        sum(right) / len(right)
        == results.trials[results.standings.best].main_run.measurements.validation[1][1]
    )
    assert "trained again" not in "".join(capsys.readouterr())


def test_heads_are_not_put_on_other_frozen_weights_than_they_were_trained_on(
    out, tmp_path, monkeypatch, capsys
):
    build = BackboneLearner.build_backbone
    monkeypatch.setattr(BackboneLearner, "build_backbone", lambda self: (torch.rand(1), build(self))[1])
    exported(out, tmp_path)
    said = " ".join("".join(capsys.readouterr()).split())
    assert "the frozen weights that the method builds differ from those that it ran with" in said
    assert "so it is trained again" in said
