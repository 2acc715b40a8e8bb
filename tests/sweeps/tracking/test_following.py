"""What `ui` does to a store, without its server."""

import socket

import pytest

import sweep
from sweep.results import Results
from sweep.tracking.following import Follower
from sweep.tracking.store import Store
from sweep.tracking.views import trials_view
from tests.sweeps.toy import mlflow_runs
from tests.sweeps.tracking.fabricated import add_trial, empty_sweep, folder_of, matrix, runs_of, set_threshold

pytestmark = pytest.mark.usefixtures("quick_pictures")


def test_a_sweep_that_is_tracked_elsewhere_is_followed_until_its_driver_ends(empty):
    with empty.locked():
        follower = Follower(Store.in_folder(empty.path), [Results.read(empty.path)])
        follower.refresh(60)
        add_trial(empty, 0, [[0.5]], state="running", ended_at=None)
        follower.refresh(60)
        assert runs_of(empty.path)[2][0].info.status == "RUNNING"
    follower.refresh(60)
    assert runs_of(empty.path)[2][0].info.status == "KILLED"


def test_a_store_that_a_driver_writes_to_is_left_to_it(empty):
    store = Store.in_folder(empty.path)
    follower = Follower(store, [Results.read(empty.path)])
    with store.writing():
        follower.refresh(60)
        assert follower.experiment_ids() is None
    follower.refresh(60)
    assert follower.experiment_ids() == ["1"]


def test_pictures_that_there_was_no_time_for_come_later(empty):
    add_trial(empty, 0, matrix(0.5, 0))
    follower = Follower(Store.in_folder(empty.path), [Results.read(empty.path)])
    assert follower.refresh(60, draw=False)
    assert not list(empty.artifacts.rglob("*.png"))
    assert not follower.refresh(60)
    assert len(list(empty.artifacts.rglob("*.png"))) == 1


@pytest.mark.parametrize("moved", [False, True])
def test_what_a_sweeps_own_store_has_drawn_is_copied(original, mirrored, tmp_path, monkeypatch, moved):
    def drawn(*store):
        files = (file for run in mlflow_runs(*store)[1] for file in folder_of(run).iterdir())
        return sorted(file.read_bytes() for file in files if file.suffix in (".png", ".html"))

    directory = mirrored if moved else original
    before = directory.mlflow_file.read_bytes()
    for name in ("draw", "report"):
        monkeypatch.setattr(f"sweep.tracking.artifacts.{name}", lambda *_: pytest.fail("drawn again"))
    (tmp_path / "ui").mkdir()
    assert not Follower(store := Store.in_folder(tmp_path / "ui"), [Results.read(directory.path)]).refresh(60)
    assert len(drawn(directory.path, store.uri)) == 5
    assert drawn(directory.path, store.uri) == drawn(original.path)
    assert directory.mlflow_file.read_bytes() == before


def test_a_trial_that_has_changed_since_is_drawn_and_not_copied(mirrored, tmp_path):
    add_trial(mirrored, 3, matrix(0.5, 0))
    (tmp_path / "ui").mkdir()
    Follower(store := Store.in_folder(tmp_path / "ui"), [Results.read(mirrored.path)]).refresh(60)
    pictures = {
        n: folder_of(run) / "accuracy_matrix.png" for n, run in runs_of(mirrored.path, store.uri)[2].items()
    }
    assert [number for number in range(4) if pictures[number].read_bytes() == b"a picture"] == [3]


@pytest.mark.parametrize(
    ("names", "folders", "labels"),
    [("ab", ["x", "y"], ["a", "b"]), ("aa", ["x", "y"], ["x", "y"]), ("aa", ["1/x", "2/x"], ["1/x", "2/x"])],
)
def test_several_sweeps_are_told_apart(tmp_path, monkeypatch, names, folders, labels):
    monkeypatch.chdir(tmp_path)
    for name, folder in zip(names, folders, strict=True):
        empty_sweep(tmp_path / folder, name)
    store = Store.in_folder(tmp_path)
    follower = Follower(store, [Results.read(folder) for folder in folders])
    follower.refresh(60)

    client, experiments = store.connect(), follower.experiment_ids()
    assert [client.get_experiment(experiment).name for experiment in experiments] == labels
    assert sorted(run.info.run_name for run in client.search_runs(experiments)) == [
        f"{label}: sweep" for label in labels
    ]


def test_all_trials_are_shown_when_none_is_eligible(mirrored):
    assert trials_view([Results.read(mirrored.path)]) == "eligible"
    set_threshold(mirrored, 0.99)
    assert trials_view([Results.read(mirrored.path)]) == "all"


def test_a_port_that_is_taken_is_refused(original):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(sweep.InputError, match=f"--port {port}: Address already in use"):
            sweep.ui(original.path, port=port)
