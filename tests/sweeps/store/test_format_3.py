"""Directories and exports of format 3. Every later release must open them, so never regenerate them.

`format_3.tar.xz` holds a confirmed race of a user's method, a race that was extended and interrupted, and
a comparison, each beside its spec and the JSON of its `status`. `exports/` has a spec and two files of
weights, whose logits are in `logits.json`.
"""

import json
import shutil
from pathlib import Path
from statistics import fmean
from unittest import mock

import pytest

import sweep
from sweep.results import Results
from sweep.store.directory import SweepDirectory
from sweep.store.migrate import upgrade
from tests.core.builders import digits
from tests.releases.test_60f163c import Killed, assert_as_stored, assert_logits
from tests.sweeps.compare.comparisons import SEARCHING_THE_WORK
from tests.sweeps.in_process import with_runner, without_mlflow
from tests.sweeps.store.test_format_1 import NEW_METRICS
from tests.sweeps.toy import sweep_in_process


@pytest.fixture
def stored(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format_3.tar.xz"), tmp_path)
    return tmp_path


@pytest.mark.parametrize("name", ["own", "interrupted", "comparison"])
def test_it_shows_what_it_showed(stored, name):
    assert_as_stored(stored / name)


def test_its_runs_are_found_again_by_their_names(stored):
    with with_runner(pytest.fail), without_mlflow():
        sweep.sweep(stored / "own.yaml", out=stored / "own", quiet=True)
        sweep.confirm(stored / "own", top=1, seeds=2, quiet=True)
        sweep.compare(
            stored / "comparison.yaml", out=stored / "comparison", overrides=SEARCHING_THE_WORK, quiet=True
        )
    assert_as_stored(stored / "own")
    assert_as_stored(stored / "comparison")


def test_its_runs_get_the_overall_accuracy_that_they_would_have_had(stored):
    def figures():
        status = sweep.status(stored / "own")
        tested = status.confirmation.trials[0].test
        return [getattr(tested, name).mean for name in NEW_METRICS], status.trials[0].validation

    tested, searched = figures()
    images = Results.read(stored / "own").manifest.validation_images
    assert searched.overall_accuracy == pytest.approx(fmean(searched.accuracy_matrix[-1], images))
    with with_runner(pytest.fail), without_mlflow():
        sweep.confirm(stored / "own", top=1, seeds=2, quiet=True)  # which counts the predictions
    assert figures() == (tested, searched)


def test_a_value_that_was_logged_under_a_new_metrics_name_stays_a_logged_value(stored):
    before = Results.read(stored / "own")
    name = next(iter(before.trials[0].measurements.last_logged()))
    for file in (stored / "own").glob("*/*.json"):
        file.write_text(file.read_text().replace(f'"{name}"', '"overall_accuracy"'))
    means = Results.read(stored / "own").trials[0].means
    assert means["logged_overall_accuracy"] == before.trials[0].means[name]
    assert means["overall_accuracy"] == before.trials[0].means["overall_accuracy"]


def test_its_race_goes_on(stored):
    before = Results.read(stored / "interrupted")
    after = sweep_in_process(stored / "interrupted", stored / "interrupted")
    assert (before.unfinished > 0, after.unfinished, len(after.trials)) == (True, 0, 12)
    assert all(run in after.runs for run in before.runs if run.finished)
    assert {run.name for run in before.runs} <= {run.name for run in after.runs}


def test_its_exports_load_and_train(stored):
    for name in ("own", "replay"):
        assert_logits(stored / f"exports/{name}.pt", stored, name)
    status = json.loads((stored / "own.json").read_text())
    accuracy = status["trials"][status["confirmed"]]["validation"]["average_accuracy"]
    trained = sweep.train(stored / "exports/own.yaml", quiet=True).validation
    assert trained.average_accuracy == pytest.approx(accuracy, abs=0.02)


@pytest.mark.parametrize("were_ranked", [True, False])
def test_runs_that_release_0_3_marked_as_superseded_keep_their_standing(stored, were_ranked):
    """It marked them so when it upgraded a directory of format 2."""
    directory, before = SweepDirectory(stored / "own"), Results.read(stored / "own")
    for run in before.trials[0].runs:
        record = json.loads(directory.run_file(run.name).read_text())
        record["config"]["superseded"] = True
        directory.run_file(run.name).write_text(json.dumps(record))
    record = json.loads(directory.code_file.read_text()) | {"superseded_runs_count": were_ranked}
    directory.code_file.write_text(json.dumps(record))

    def standing():
        results = Results.of(directory)
        return [number for number, trial in results.trials.items() if trial.unrepeatable], results.outdated

    expected = ([0], set() if were_ranked else {0})
    assert standing() == expected
    with mock.patch.object(SweepDirectory, "write_run", side_effect=Killed), pytest.raises(Killed):
        upgrade(directory, digits())
    assert standing() == expected
    upgrade(directory, digits())
    assert standing() == expected
    assert "superseded" not in directory.run_file(before.trials[0].runs[0].name).read_text()
