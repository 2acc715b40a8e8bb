"""Where runs are kept, and what becomes of a sweep's own database."""

import shutil
import sqlite3
from contextlib import closing

import pytest
from alembic import command
from mlflow.store.db.utils import _get_alembic_config

import sweep
from sweep.store.directory import SweepDirectory
from sweep.tracking.store import Store
from tests.sweeps.tracking.fabricated import (
    add_trial,
    contents,
    empty_sweep,
    folder_of,
    matrix,
    runs_of,
    synced,
    update,
)

pytestmark = pytest.mark.usefixtures("quick_pictures")


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["plain", "two words", "50% a%20b", "what?x=1#2", "déjà vu"])
def test_a_directory_that_moves_on_shows_its_artifacts_and_keeps_its_notes(mirrored, tmp_path, name):
    client, _, trials = runs_of(synced(mirrored).path)
    client.set_tag(trials[2].info.run_id, "mlflow.note.content", "my note")

    for place in (name, "back"):
        mirrored = synced(SweepDirectory(mirrored.path.rename(tmp_path / place)))
        client, _, trials = runs_of(mirrored.path)
        assert folder_of(trials[2]).is_relative_to(mirrored.path)
        assert "accuracy_matrix.png" in [file.path for file in client.list_artifacts(trials[2].info.run_id)]
        assert trials[2].data.tags["mlflow.note.content"] == "my note"
        assert [path.name for path in tmp_path.iterdir()] == [place]


def test_a_copy_leaves_its_original_alone(original, mirrored):
    before = files_in(original.path)
    add_trial(mirrored, 5, matrix(0.9375, 0))
    _, parent, trials = runs_of(synced(mirrored).path)

    assert files_in(original.path) == before
    assert all(folder_of(run).is_relative_to(mirrored.path) for run in (parent, *trials.values()))
    assert "lr: 0.006" in (folder_of(parent) / "winner.yaml").read_text()


@pytest.mark.parametrize("name", ["toy", "Default"])
def test_artifacts_never_go_to_the_working_directory(tmp_path, monkeypatch, name):
    (work := tmp_path / "work").mkdir()
    monkeypatch.chdir(work)
    directory = synced(empty_sweep(tmp_path / "sweep", name))
    assert (folder_of(runs_of(directory.path)[1]) / "spec.yaml").is_relative_to(directory.artifacts)
    assert not list(work.iterdir())


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda content: b"", id="empty"),
        pytest.param(lambda content: b"not a database" * 100, id="overwritten"),
        pytest.param(lambda content: content[: len(content) // 2], id="cut"),
        pytest.param(lambda content: content[:-40960] + bytes(40960), id="zeroed"),
    ],
)
def test_a_damaged_database_is_set_aside_and_rebuilt(original, mirrored, damage):
    update(mirrored)  # this process now has connections to the file
    damaged = damage(mirrored.mlflow_file.read_bytes())
    mirrored.mlflow_file.write_bytes(damaged)
    update(mirrored)
    assert contents(mirrored.path) == contents(original.path)
    assert (mirrored.path / "mlflow.db.damaged").read_bytes() == damaged


def test_a_deleted_database_is_rebuilt(original, mirrored):
    update(mirrored)
    mirrored.mlflow_file.unlink()
    update(mirrored)
    assert contents(mirrored.path) == contents(original.path)


def test_the_database_of_an_older_mlflow_is_migrated(mirrored):
    with closing(sqlite3.connect(mirrored.mlflow_file)) as database, database:
        database.execute("UPDATE runs SET user_id = 'kept'")
    command.downgrade(_get_alembic_config(Store.in_folder(mirrored.path).uri), "-1")
    update(mirrored)
    assert runs_of(mirrored.path)[1].info.user_id == "kept"


def test_the_database_of_a_newer_mlflow_is_rebuilt(original, mirrored):
    with closing(sqlite3.connect(mirrored.mlflow_file)) as database, database:
        database.execute("UPDATE alembic_version SET version_num = 'yet to come'")
    update(mirrored)
    assert contents(mirrored.path) == contents(original.path)


def test_another_sqlite_file_has_its_artifacts_beside_it(empty, original, tmp_path):
    (lab := tmp_path / "lab").mkdir()
    uri = f"sqlite:///{shutil.copy(original.mlflow_file, lab / 'all.db')}"
    empty.write_spec(empty.read_spec().model_copy(update={"name": "another"}))
    sweep.sync(empty.path, tracking_uri=uri)
    assert folder_of(runs_of(empty.path, uri)[1]).is_relative_to(lab / "mlartifacts")
    assert not empty.mlflow_file.exists()


def test_the_flag_goes_before_the_variable(original, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://127.0.0.1:1")
    assert Store.chosen(original, None).uri == "http://127.0.0.1:1"
    assert Store.chosen(original, f"sqlite:///{original.mlflow_file}") == Store.in_folder(original.path)


@pytest.mark.parametrize(
    "uri",
    [
        "mlruns",
        "file:///mlruns",
        "sqlite://",
        "http://",
        "me:hunter2@127.0.0.1:5000",
        "ftp://me:hunter2 x@127.0.0.1",
        "http://me:hunter2/x@127.0.0.1",
        "http://me:12/hunter2@127.0.0.1",
        "http://me:hunter2#x@127.0.0.1",
        "http://me:hunter2@127.0.0.1:port",
        "postgresql://me:x@hunter2@127.0.0.1/runs",
    ],
)
def test_a_bad_uri_is_refused_without_its_password(original, uri):
    with pytest.raises(sweep.InputError, match=r"^--tracking-uri: ") as refusal:
        Store.chosen(original, uri)
    assert "hunter2" not in str(refusal.value)
