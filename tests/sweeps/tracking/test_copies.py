"""A sweep directory is copied or moved, and goes on with the same MLflow store and storage."""

import shutil

import pytest

import sweep
from sweep.results import Results
from sweep.tracking.following import Follower
from sweep.tracking.store import Store
from tests.sweeps.in_process import without_ray
from tests.sweeps.toy import assert_whole, mlflow_runs, toy_spec
from tests.sweeps.tracking.fabricated import contents

pytestmark = pytest.mark.usefixtures("quick_pictures")


@pytest.fixture
def lab(original, tmp_path):
    file = shutil.copy(original.mlflow_file, tmp_path / "team.db")
    return {"tracking_uri": f"sqlite:///{file}", "storage": str(tmp_path / "storage")}


def go_on(directory, trials, **options):
    with without_ray():
        sweep.sweep(directory, trials=trials, quiet=True, **options)


def begun(tmp_path, **options):
    go_on(toy_spec(tmp_path), 1, out=tmp_path / "first", **options)
    return tmp_path / "first"


def test_two_copies_that_go_on_leave_each_others_runs_and_checkpoints_alone(lab, tmp_path):
    first, uri = begun(tmp_path, **lab), lab["tracking_uri"]
    second = shutil.copytree(first, tmp_path / "second")
    go_on(first, 2, **lab)
    runs, checkpoints = contents(first, uri), {f: f.read_bytes() for f in tmp_path.glob("storage/*/*")}
    go_on(second, 3, overrides={"search.seed": 1}, **lab)

    assert checkpoints
    assert {file: file.read_bytes() for file in checkpoints} == checkpoints
    assert contents(first, uri) == runs
    assert_whole(second, 3, uri)

    (tmp_path / "ui").mkdir()
    Follower(store := Store.in_folder(tmp_path / "ui"), [*map(Results.read, (first, second))]).refresh(60)
    client = store.connect()
    assert len(client.search_runs([e.experiment_id for e in client.search_experiments()])) == 3 + 4


def test_a_directory_that_is_moved_keeps_its_runs_and_its_storage(lab, tmp_path):
    directory = begun(tmp_path, **lab).rename(tmp_path / "moved")
    go_on(directory, 2, **lab)
    assert [folder.name for folder in (tmp_path / "storage").iterdir()] == [
        Results.read(directory).manifest.id
    ]
    assert_whole(directory, 2, lab["tracking_uri"])


def test_a_copy_in_the_originals_place_is_one(tmp_path):
    directory = begun(tmp_path)
    before, runs = Results.read(directory).manifest, {run.info.run_id for run in mlflow_runs(directory)[1]}
    shutil.copytree(directory.rename(tmp_path / "original"), directory)
    with without_ray():
        sweep.confirm(directory, seeds=2, quiet=True)
    after = Results.read(directory).manifest
    assert (after.id, after.shared_id == before.shared_id) == (before.id, False)
    assert runs < {run.info.run_id for run in mlflow_runs(directory)[1]}  # its own store goes on
