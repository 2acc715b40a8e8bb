"""A sweep directory and an export of format 2. Every later release must open them, so never regenerate them.

It is a confirmed race for a logged value, which was extended and then interrupted. MLflow's files were left
out, and the sample images were replaced by grey squares. `comparison.tar.xz` holds a finished comparison,
without MLflow's files and the sample images.
"""

import json
import shutil
from pathlib import Path

import pytest

import sweep
from sweep.results import Results
from sweep.results.compared import Compared
from sweep.store.directory import SweepDirectory
from tests.sweeps.compare.comparisons import SEARCHING_THE_WORK
from tests.sweeps.in_process import with_runner, without_mlflow
from tests.sweeps.store.test_format_1 import assert_holds
from tests.sweeps.toy import sweep_in_process
from tests.sweeps.tracking.fabricated import runs_of

FIXTURE = Path(__file__).with_name("format_2")
STATUS = json.loads((FIXTURE / "status.json").read_text())


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(FIXTURE, tmp_path / "copy")


def test_it_is_read_reported_mirrored_and_confirmed_as_it_was(copy, request):
    directory = copy / "sweep"
    assert {trial["state"] for trial in STATUS["trials"]} == {"complete", "pruned", "failed", "waiting"}
    assert_holds(sweep.status(directory).model_dump(mode="json"), STATUS)
    assert "Accuracy against train/spread" in sweep.report(directory).read_text()
    request.getfixturevalue("quick_pictures")
    sweep.sync(directory)
    assert "logged/train/spread" in runs_of(directory)[2][STATUS["best"]].data.metrics
    with without_mlflow():
        confirmed = sweep.confirm(directory, top=1, seeds=2, quiet=True)
    assert_holds(
        confirmed.model_dump(mode="json")["trials"], json.loads((copy / "confirm.json").read_text())["trials"]
    )


def test_its_race_goes_on(copy):
    before = Results.read(copy / "sweep")
    after = sweep_in_process(copy / "sweep", copy / "sweep")
    assert (before.unfinished, after.unfinished, len(after.trials)) == (2, 0, 10)
    for number, trial in before.trials.items():
        assert all(run in after.trials[number].runs for run in trial.runs if run.finished)


def test_its_export_runs(copy):
    stored = STATUS["trials"][STATUS["confirmed"]]["validation"]["average_accuracy"]
    run = sweep.train(copy / "best.yaml", quiet=True)
    assert run.validation.average_accuracy == pytest.approx(stored, abs=0.02)


def test_a_sweep_of_format_1_is_in_format_3_once_it_is_resumed(tmp_path):
    directory = shutil.copytree(FIXTURE.with_name("format_1") / "sweep", tmp_path / "sweep")
    before = SweepDirectory(directory).read_manifest()
    after = sweep_in_process(directory, directory)
    assert (before.format, after.spec.search.pruner) == (1, "median")
    assert after.manifest == before.changed(format=3, inode=directory.stat().st_ino, revision=0)


def test_a_stored_comparison_is_read_and_its_cells_are_found_again(tmp_path):
    shutil.unpack_archive(FIXTURE / "comparison.tar.xz", tmp_path)
    directory, then = tmp_path / "comparison", json.loads((tmp_path / "status.json").read_text())
    assert_holds(sweep.status(directory).model_dump(mode="json"), then)
    mirroring = "methods={derpp: {params: {flip: true}}, slda: {}, joint: {params: {flip: true}}}"
    for source, flags in (
        (directory, ()),
        (tmp_path / "table.yaml", [*SEARCHING_THE_WORK, mirroring]),
    ):
        with with_runner(pytest.fail), without_mlflow():
            again = sweep.compare(source, out=directory, overrides=flags, quiet=True)
        assert_holds(again.model_dump(mode="json"), then)
    assert all(
        results.confirmation.contenders[0].test_jackknife for results in Compared.read(directory).sweeps
    )
