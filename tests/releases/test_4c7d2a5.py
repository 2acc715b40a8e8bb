"""What release 4c7d2a5 promised, and what it wrote. Never regenerate the files in 4c7d2a5/.

`stored.tar.xz` holds exported weights of every built-in method on every model, at the narrowest width, the
logits that they gave, and a sweep of `ewc` with pre-training. A confirmed sweep is in format_1/.
"""

import json
import shutil
from pathlib import Path

import pytest
import torch

import sweep
from sweep.results import Results
from sweep.spec import load_spec
from sweep.store.directory import SweepDirectory
from sweep.store.migrate import upgrade, upgraded_weights
from sweep.store.resuming import with_stored_data_keys
from tests.core.builders import digits
from tests.sweeps.toy import sweep_in_process

RELEASE = Path(__file__).with_name("4c7d2a5")
METHODS = ("instaparam", "finetune", "ewc", "replay")
IMAGES = torch.linspace(-2, 2, 2 * 64).view(2, 1, 8, 8).sin()


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    shutil.unpack_archive(RELEASE / "stored.tar.xz", folder)
    return folder


@pytest.fixture
def pretrained(stored, tmp_path):
    return shutil.copytree(stored / "pretrained", tmp_path / "pretrained")


@torch.no_grad()
def logits(file):
    return sweep.load_model(file).learner.predict(IMAGES, None)


@pytest.mark.soak  # today's manual has the same class
def test_the_manuals_example_method_is_swept_exported_and_trained(tmp_path):
    for name in ("anchored.py", "anchored.yaml"):
        shutil.copy(RELEASE / name, tmp_path)
    sweep_in_process(tmp_path / "anchored.yaml", tmp_path / "out")
    status = sweep.status(tmp_path / "out")
    sweep.export(tmp_path / "out", tmp_path / "export/best.yaml")
    run = sweep.train(tmp_path / "export/best.yaml", quiet=True)
    assert run.validation == status.trials[status.best].validation
    assert run.validation.learning_accuracy > 0.7
    assert run.parameter_count == 650


@pytest.mark.parametrize("model", ["compact", "paper", "single"])
@pytest.mark.parametrize("method", METHODS)
def test_exported_weights_load_whole_and_give_their_logits(stored, method, model):
    file = stored / f"{method}-{model}.pt"
    expected = json.loads((stored / "logits.json").read_text())[file.stem]
    torch.testing.assert_close(logits(file), torch.tensor(expected), atol=1e-3, rtol=1e-3)
    state = upgraded_weights(torch.load(file))["state"]["learner"]
    torch.testing.assert_close(sweep.load_model(file).learner.state_dict(), state, atol=0, rtol=0)


def test_a_stored_trial_that_did_not_protect_its_pretrained_task_stands_until_a_new_one_does(pretrained):
    before = sweep.status(pretrained)
    assert before.best == 0
    assert "of_earlier_code: true" in sweep.export(pretrained)
    assert "will not repeat those scores" in sweep.report(pretrained, out=pretrained / "r.html").read_text()
    results = sweep_in_process(pretrained / "spec.yaml", pretrained, ["search.trials=2"])
    assert (list(results.complete), results.outdated) == ([1], {0})
    assert sweep.status(pretrained).trials[0].validation == before.trials[0].validation


def test_a_stored_checkpoint_is_found_and_no_other_model_is_passed_off_as_it(pretrained, tmp_path, capsys):
    sweep.export(pretrained, tmp_path / "found.pt")
    assert "trained again" not in capsys.readouterr().err
    shutil.rmtree(pretrained / "checkpoints")
    with pytest.raises(sweep.InputError, match="this release trains otherwise"):
        sweep.export(pretrained, tmp_path / "again.pt")


@pytest.fixture
def of_format_1(tmp_path):
    return shutil.copytree(Path(__file__).parents[1] / "sweeps/store/format_1/sweep", tmp_path / "sweep")


def test_a_users_method_was_evaluated_in_training_mode_so_its_runs_are_unrepeatable(of_format_1):
    assert not any(trial.unrepeatable for trial in Results.read(of_format_1).trials.values())
    (of_format_1 / "mine.py").touch()
    (of_format_1 / "method_files.txt").write_text("mine.py\n")
    results = Results.read(of_format_1)
    assert all(trial.unrepeatable for trial in results.complete.values())
    assert (results.outdated, len(results.complete) > 1) == (frozenset(), True)


def test_a_sweep_of_image_files_keeps_their_high_bytes_through_its_upgrade(of_format_1):
    spec_file = of_format_1 / "spec.yaml"
    spec_file.write_text(spec_file.read_text().replace("source: digits", "source: folder"))
    upgrade(SweepDirectory(of_format_1), digits())
    stored = SweepDirectory(of_format_1).read_spec()
    assert (stored.data.high_byte, stored.data.scenario) == (True, "split")
    asked = load_spec({"data": {"source": "folder", "path": "images"}}, searching=True)
    assert with_stored_data_keys(stored, asked).data.high_byte
