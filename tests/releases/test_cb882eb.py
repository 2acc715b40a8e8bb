"""What release cb882eb stored means what it meant. Never regenerate `cb882eb/stored.tar.xz`.

Each directory lies beside its spec and the JSON of its `status`, and those of Learners are confirmed:

- `blurred` is class-incremental under blur, and `table` a comparison with and without that.
- `tokens` has whole numbers for features. `predicted.json` has what its export, `tokens.pt`, predicted.
- `videos` has a validation split and groups of its own, which that release ignored.
- `plain_script` has a complete trial, one that diverged, and one that met a full disk. `script` has the
  same, and takes the class order of data whose labels count from 1.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import sweep
from sweep.results import Results
from tests.releases.test_60f163c import assert_as_stored, files_in, upgraded
from tests.sweeps.in_process import in_process, with_runner, without_mlflow

LEARNERS = ["blurred", "tokens", "videos"]


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name("cb882eb") / "stored.tar.xz", tmp_path)
    for spec in tmp_path.glob("*/spec.yaml"):  # the data and the script have moved with them
        spec.write_text(spec.read_text().replace("/tmp/stored", str(tmp_path)))
    monkeypatch.chdir(tmp_path)
    return tmp_path


def swept(spec, name, **options):
    with in_process():
        return sweep.sweep(spec, out=name, quiet=True, **options)


@pytest.mark.parametrize("name", [*LEARNERS, "script", "plain_script", "table"])
def test_it_shows_the_same_before_and_after_its_upgrade_and_a_reader_writes_nothing(stored, name):
    before = files_in(stored / name)
    assert_as_stored(stored / name)
    assert files_in(stored / name) == before
    upgraded(stored / name)
    assert_as_stored(stored / name)


@pytest.mark.parametrize("name", LEARNERS)
@pytest.mark.parametrize("spec", ["{}.yaml", "{}"])
def test_the_same_command_trains_nothing(stored, name, spec):
    with with_runner(pytest.fail), without_mlflow():
        sweep.sweep(spec.format(name), out=name, quiet=True)
    assert_as_stored(stored / name)


@pytest.mark.parametrize("name", LEARNERS)
def test_new_runs_are_pooled_only_with_those_that_would_train_the_same(name):
    otherwise, before = name != "videos", Results.read(name)
    assert bool(before.revision_warning()) == otherwise
    assert [trial.outdated for trial in swept(f"{name}.yaml", name, trials=4).trials] == [
        *[otherwise] * 2,
        *[False] * 2,
    ]
    after = Results.read(name)
    assert after.manifest.validation_images == before.manifest.validation_images
    if otherwise:  # trial 0 is trained again, and not taken from the directory
        assert after.trials[2].params == after.trials[0].params
        assert after.trials[2].main_run.name != after.trials[0].main_run.name


@pytest.mark.parametrize("name", LEARNERS)
def test_confirm_trains_again_only_what_would_come_out_otherwise(name):
    before = Results.read(name).fresh_runs
    with in_process():
        sweep.confirm(name, top=1, seeds=2, quiet=True)
    assert len(Results.read(name).fresh_runs) == len(before) * (1 if name == "videos" else 2)


def test_a_comparison_tunes_the_blurred_cell_afresh_and_copies_none_of_its_runs():
    before = {cell.setting: cell for cell in sweep.status("table").cells}
    with in_process():
        after = {cell.setting: cell for cell in sweep.compare("table.yaml", out="table", quiet=True).cells}
    assert after["sharp"].test.average_forgetting.mean == before["sharp"].test.average_forgetting.mean
    assert after["blurred"].directory != before["blurred"].directory
    assert after["blurred"].test.average_forgetting.mean < before["blurred"].test.average_forgetting.mean


def test_a_full_disk_is_tried_again_and_a_divergence_is_not():
    diverged = Results.read("plain_script").trials[1].main_run
    assert swept("plain_script", "plain_script").best == 2
    assert Results.read("plain_script").trials[1].main_run == diverged


def test_a_scripts_settings_that_are_newer_than_its_runs_have_been_edited_unless_all_is_a_copy(stored):
    spec = Results.read("plain_script").spec
    Path(spec.method.folder, "settings.yaml").write_text("level: 0.8")
    with pytest.raises(sweep.InputError, match=r"^settings\.yaml has changed"):
        swept("plain_script", "plain_script")
    Path(spec.method.folder, next(word for word in spec.method.words if word.endswith(".py"))).touch()
    assert swept("plain_script", "plain_script").best == 2


def test_a_script_that_was_told_other_classes_gets_no_new_run_beside_its_old_ones(stored):
    swept("script.yaml", "script")
    assert_as_stored(stored / "script")
    assert Results.read("script").trials[0].unrepeatable


def test_its_export_predicts_as_it_did():
    predicted = sweep.load_model("tokens.pt").predict(np.load("tokens.npz")["x_test"], 1)
    assert predicted == json.loads(Path("predicted.json").read_text())
