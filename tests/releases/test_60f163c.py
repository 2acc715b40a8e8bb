"""What release 60f163c wrote, in format 2. Never regenerate `60f163c/stored.tar.xz`.

It holds six directories, each beside its spec and the JSON of its `status`: a finished race of InstAParam, a
race that was interrupted, a sweep that was confirmed twice (with its MLflow database), a comparison, a
subclass of `ReplayLearner` with a module and a file of its own, and a class from a script. `exports/` has
their specs and weights, and weights of the other methods and backbones, whose logits are in `logits.json`.
"""

import json
import os
import shutil
from contextlib import suppress
from itertools import count
from pathlib import Path
from unittest import mock

import pytest
import torch

import sweep
from instaparam_core.data.sources import load_dataset
from sweep.commands.opening import read, sweeps_in
from sweep.results import Results, confirmation_of
from sweep.store.migrate import stored_state, upgrade
from sweep.tracking.mirrored_sweep import _KEY
from tests.sweeps.compare.comparisons import SEARCHING_THE_WORK
from tests.sweeps.in_process import in_process, with_runner, without_mlflow
from tests.sweeps.store.test_format_1 import assert_holds
from tests.sweeps.toy import mlflow_runs, sweep_in_process

SWEEPS = ["race", "interrupted", "confirmed", "own", "from_a_script"]
EXPORTED = [name for name in SWEEPS if name != "interrupted"]
IMAGES = torch.linspace(-2, 2, 2 * 64).view(2, 1, 8, 8).sin()


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    shutil.unpack_archive(Path(__file__).with_name("60f163c") / "stored.tar.xz", folder)
    return folder


@pytest.fixture
def copy(stored, tmp_path):
    return shutil.copytree(stored, tmp_path / "copy", ignore=shutil.ignore_patterns("exports"))


def assert_as_stored(directory):
    then = json.loads(directory.with_suffix(".json").read_text())
    now = sweep.status(directory).model_dump(mode="json")
    for status in (then, now, *then.get("cells", ()), *now.get("cells", ())):
        del status["directory"]
    for each in (*then.get("cells", ()), then):  # what ties is worked out, and is no stored score
        each.pop("best_in", None), each.pop("tied", None)
    assert_holds(now, then)


def files_in(directory):
    return {file: file.read_bytes() for file in directory.rglob("*") if file.is_file()}


def upgraded(directory):
    for results in sweeps_in([read(directory)]):
        upgrade(results.directory, load_dataset(results.spec.data))


def logits_of(file):
    with torch.no_grad():
        return sweep.load_model(file).learner.predict(IMAGES, None)


def assert_logits(file, stored, name):
    expected = torch.tensor(json.loads((stored / "logits.json").read_text())[name])
    torch.testing.assert_close(logits_of(file), expected, atol=1e-3, rtol=1e-3, check_dtype=False)


@pytest.mark.parametrize("name", [*SWEEPS, "comparison"])
def test_it_shows_the_same_before_and_after_its_upgrade_and_a_reader_writes_nothing(copy, name):
    before = files_in(copy / name)
    assert_as_stored(copy / name)
    assert sweep.export(copy / name, format="csv").count("\n") > 2
    assert files_in(copy / name) == before
    upgraded(copy / name)
    assert not [*(copy / name).rglob("trials/[0-9]*"), *(copy / name).rglob("confirm")]
    assert_as_stored(copy / name)


def test_a_directory_that_cannot_be_written_to_is_read_and_exported(copy, stored, tmp_path):
    def opened(path, flags, *arguments, **options):
        if flags & (os.O_WRONLY | os.O_RDWR) and Path(path).is_relative_to(copy):
            raise PermissionError(13, "Permission denied", path)
        return open_file(path, flags, *arguments, **options)

    open_file, before = os.open, files_in(copy)
    with mock.patch("os.open", opened):  # the lock is opened so, and root ignores a file's mode
        assert_as_stored(copy / "race")
        sweep.export(copy / "race", tmp_path / "winner.pt")
        sweep.report(copy / "confirmed", out=tmp_path / "report.html")
    assert files_in(copy) == before
    assert_logits(tmp_path / "winner.pt", stored, "race")


class Killed(BaseException):
    pass


@pytest.mark.parametrize("stride", [5, pytest.param(1, marks=pytest.mark.soak)])
def test_a_kill_at_any_step_of_an_upgrade_loses_nothing(copy, stride):
    original = shutil.copytree(
        copy / "confirmed", copy / "original", ignore=shutil.ignore_patterns("mlflow.db")
    )
    directory, before = copy / "confirmed", Results.read(copy / "confirmed")
    main_run, dataset = before.trials[before.standings.best].main_run, load_dataset(before.spec.data)
    weights = stored_state(before.directory, main_run)["trainer"]["learner"]

    def assert_whole():
        after = Results.read(directory)
        assert (after.spec, after.trials, after.confirmations) == (
            before.spec,
            before.trials,
            before.confirmations,
        )
        assert after.confirmation == before.confirmation

    def dying(act, steps, last):
        def step(*arguments, **options):
            if next(steps) >= last:
                raise Killed
            return act(*arguments, **options)

        return step

    for last in count(step=stride):
        shutil.rmtree(directory)
        shutil.copytree(original, directory)
        steps, finished = count(), False
        with (
            mock.patch.multiple(Path, replace=dying(Path.replace, steps, last)),
            mock.patch("os.fsync"),
            mock.patch("os.unlink", dying(os.unlink, steps, last)),
            suppress(Killed),
        ):
            upgrade(before.directory, dataset)
            finished = True
        assert_whole()
        if finished:
            break
        if last % 10 == 0:
            upgrade(before.directory, dataset)
            assert_whole()
            assert all(before.directory.predictions_file(name).exists() for name in before.fresh_runs)
            torch.testing.assert_close(
                stored_state(before.directory, main_run)["trainer"]["learner"], weights
            )
    assert last > 50


@pytest.mark.parametrize("name", SWEEPS)
def test_it_goes_on_and_keeps_every_run_that_had_finished(copy, name):
    before = Results.read(copy / name)
    after = sweep_in_process(copy / name, copy / name, {"search.trials": len(before.trials) + 1})
    assert (len(after.trials), after.unfinished, after.outdated) == (len(before.trials) + 1, 0, frozenset())
    assert all(run in after.runs for run in before.runs if run.finished)
    assert "failed" not in after.states
    assert (before.unfinished > 0) == (name == "interrupted")


@pytest.mark.parametrize("name", ["interrupted", "own"])
def test_it_also_goes_on_from_its_spec_with_the_changelogs_step(copy, name):
    after = sweep_in_process(copy / f"{name}.yaml", copy / name, {"params.flip": True})
    assert (after.unfinished, after.outdated) == (0, frozenset())


@pytest.mark.parametrize(("source", "flags"), [("comparison", ()), ("comparison.yaml", SEARCHING_THE_WORK)])
def test_the_comparison_trains_nothing_again_and_takes_another_seed(copy, source, flags):
    with with_runner(pytest.fail), without_mlflow():
        sweep.compare(copy / source, out=copy / "comparison", overrides=flags, quiet=True)
    assert_as_stored(copy / "comparison")
    with in_process():
        sweep.compare(copy / source, out=copy / "comparison", seeds=3, overrides=flags, quiet=True)
    assert [len(results.fresh_runs) for results in read(copy / "comparison").sweeps] == [3] * 3


def test_its_spec_alone_is_tuned_afresh_with_equal_work_and_says_why(copy, capsys):
    with in_process():
        table = sweep.compare(copy / "comparison.yaml", out=copy / "comparison", trials=1, quiet=True)
    assert {cell.params["iterations"] for cell in table.cells} == {1}
    assert "space.iterations: " in capsys.readouterr().err
    assert len(list(copy.glob("comparison/cells/*"))) == 2 * 3


def test_both_confirmations_find_their_runs_again_and_mlflow_has_each_once(copy):
    directory, then = copy / "confirmed", json.loads((copy / "confirmation.json").read_text())
    keys = [run.data.tags[_KEY] for run in mlflow_runs(directory)[1]]
    assert_holds(confirmation_of(Results.read(directory)).model_dump(mode="json")["trials"], then["trials"])
    with with_runner(pytest.fail), without_mlflow():
        sweep.confirm(directory, top=1, seeds=2, fresh_class_orders=True, quiet=True)
        again = sweep.confirm(directory, top=2, seeds=2, quiet=True)
    assert_holds(again.model_dump(mode="json")["trials"], then["trials"])
    assert list(Results.read(directory).confirmations) == [1, 2]
    sweep.sync(directory)
    active = [
        run.data.tags[_KEY] for run in mlflow_runs(directory)[1] if run.info.lifecycle_stage == "active"
    ]
    assert len(set(active)) == len(active) == len(keys)
    # The runs on fresh seeds are logged again under their new names, and all the others stay.
    assert len(set(keys) - set(active)) == len(Results.read(directory).fresh_runs)


@pytest.mark.parametrize("name", ["race", "own", "from_a_script"])
def test_the_winners_checkpoint_outlasts_the_upgrade(copy, stored, name, capsys):
    upgraded(copy / name)
    sweep.export(copy / name, copy / "export/winner.pt")
    assert "trained again" not in capsys.readouterr().err
    assert_logits(copy / "export/winner.pt", stored, name)


def test_exported_weights_give_their_logits(stored):
    files = sorted(stored.glob("exports/*.pt"))
    assert len(files) > 10
    for file in files:
        assert_logits(file, stored, file.stem)


@pytest.mark.parametrize(
    ("name", "suffix"),
    [
        pytest.param(name, suffix, marks=() if (name == "own") == (suffix == "json") else pytest.mark.soak)
        for name in EXPORTED
        for suffix in ("yaml", "json")
    ],
)
def test_an_exported_spec_learns_as_well_as_it_did(stored, name, suffix):
    """CI trains each spec from one of its two formats."""
    status = json.loads((stored / f"{name}.json").read_text())
    winner = status["trials"][status["best"] if status["confirmed"] is None else status["confirmed"]]
    first_task = sweep.train(stored / f"exports/{name}.{suffix}", quiet=True).validation.accuracy_matrix[0][0]
    assert first_task > winner["validation"]["accuracy_matrix"][0][0] - 0.15
