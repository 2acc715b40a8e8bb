"""However often it is run or cut short, and whatever was done in the UI, the mirror ends the same."""

import itertools
import re
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest
from mlflow import MlflowClient
from mlflow.entities import ViewType

from sweep.results import Results
from sweep.tracking.database import uri_of
from sweep.tracking.mirror import Mirror
from sweep.tracking.mlflow_internals import RunRows
from sweep.tracking.store import Store
from sweep.tracking.writers import RunWriter
from tests.sweeps.records import trial_of
from tests.sweeps.toy import sweep_in_process, toy_spec
from tests.sweeps.tracking.fabricated import (
    add_confirmation,
    add_trial,
    contents,
    empty_sweep,
    folder_of,
    history,
    matrix,
    runs_of,
    synced,
    update,
)

WRITES = [
    "create_experiment",
    "set_experiment_tag",
    "create_run",
    "log_batch",
    "update_run",
    "set_terminated",
]


class CutShortError(Exception):
    pass


@pytest.fixture(params=["through the client", "into the tables"])
def after_each_write(monkeypatch, request):
    """Has a function called whenever the store has taken a write."""

    def install(hook):
        def hooked(method):
            return lambda *arguments, **options: (method(*arguments, **options), hook())[0]

        for name in WRITES:
            monkeypatch.setattr(MlflowClient, name, hooked(getattr(MlflowClient, name)))
        commit = hooked(RunRows.commit)
        monkeypatch.setattr(RunRows, "commit", lambda rows: len(rows) and commit(rows))
        if request.param == "through the client":
            write_through_the_client(monkeypatch)

    return install


def write_through_the_client(monkeypatch):
    monkeypatch.setattr(
        "sweep.tracking.mirror.OwnFileWriter", lambda file: RunWriter(MlflowClient(uri_of(file)))
    )


def rows_of_runs(file):
    """Every column of every row that belongs to a run, with the run's key in place of its id."""
    with closing(sqlite3.connect(file)) as database:
        keys = database.execute("SELECT run_uuid, value FROM tags WHERE key = 'mlflow.instaparam.key'")
        keys, rows = dict(keys) | {str(file.parent): ""}, set()
        for (table,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            for row in map(repr, database.execute(f"SELECT * FROM {table}")):
                if (plain := re.sub("|".join(keys), lambda found: keys[found[0]], row)) != row:
                    rows.add((table, plain))
    return {row for row in rows if row[0] != "experiments"}


def test_a_sweeps_own_file_gets_the_rows_that_mlflows_client_would_write(unmirrored, tmp_path, monkeypatch):
    def mirrored_in_two_stages(directory):
        logged = [{"loss": [(1, None), (2, 0.5)]}, {"loss": [(9, 0.25)], "gap": [(8, None)]}, {}]
        measured = {"cpu_seconds": 2, "logged": logged}
        add_trial(directory, 5, matrix(0.9375, 0)[:1], state="running", ended_at=None, measured=measured)
        update(directory, live=True)
        add_trial(directory, 5, matrix(0.9375, 0), measured=measured)
        add_confirmation(directory)
        update(directory)
        return rows_of_runs(directory.mlflow_file)

    shutil.copytree(unmirrored.path, tmp_path / "as it was")
    ours = mirrored_in_two_stages(unmirrored)
    assert {table for table, _ in ours} == {"runs", "tags", "params", "metrics", "latest_metrics"}
    shutil.rmtree(unmirrored.path)
    shutil.copytree(tmp_path / "as it was", unmirrored.path)
    write_through_the_client(monkeypatch)
    assert mirrored_in_two_stages(unmirrored) == ours


def active_names(client, run):
    return sorted(found.info.run_name for found in client.search_runs([run.info.experiment_id]))


def test_a_repeat_writes_nothing(mirrored, after_each_write):
    writes = []
    after_each_write(lambda: writes.append(1))
    synced(mirrored)
    assert not writes


@pytest.mark.parametrize("lengths", [(1, 2, 3), (2, 1, 4), (4,)])
def test_cutting_it_short_duplicates_nothing(original, unmirrored, after_each_write, lengths):
    def cut():
        nonlocal writes_left
        if not (writes_left := writes_left - 1):
            raise CutShortError

    after_each_write(cut)
    for writes_left in itertools.islice(itertools.cycle(lengths), 200):  # noqa: B007 - `cut` counts it down
        try:
            update(unmirrored)
            break
        except CutShortError:
            continue
    assert contents(unmirrored.path) == contents(original.path)


def test_a_trial_that_is_interrupted_and_resumed_stays_one_run(empty):
    rows, seen = matrix(0.5, 0.25), []
    for done, state, live in [
        (0, "waiting", True),
        (2, "running", True),
        (2, "running", False),
        (1, "running", True),  # its checkpoint was lost
        (2, "running", True),
        (3, "complete", False),
    ]:
        add_trial(empty, 0, rows[:done], state=state, **({} if done == 3 else {"ended_at": None}))
        update(empty, live=live)
        client, parent, trials = runs_of(empty.path)
        seen.append((trials[0].info.run_id, trials[0].info.status, parent.info.status))

    assert len({run_id for run_id, *_ in seen}) == 1
    assert [run for _, run, _ in seen] == ["SCHEDULED", "RUNNING", "KILLED", "RUNNING", "RUNNING", "FINISHED"]
    assert [sweep for *_, sweep in seen] == ["RUNNING", "RUNNING", "KILLED", "RUNNING", "RUNNING", "FINISHED"]
    assert history(client, trials[0], "accuracy/task_1") == [(1, 0.75), (2, 0.75), (3, 0.5)]


def test_a_trial_that_is_made_again_replaces_its_run(tmp_path):
    """Its steps would be logged twice, at other times, and MLflow would refuse other params."""
    spec = toy_spec(tmp_path, search={"trials": 2, "pruner": "none"})
    directory = sweep_in_process(spec, tmp_path / "out").directory
    update(directory)
    (directory.trials / "trial-0001.json").unlink()
    trial = sweep_in_process(spec, tmp_path / "out", ["search.seed=1"]).trials[1]
    update(directory)

    client, parent, trials = runs_of(directory.path)
    assert float(trials[1].data.params["lr"]) == trial.params["lr"]
    assert [value for _, value in history(client, trials[1], "accuracy/task_1")] == [
        row[0] for row in trial.measurements.validation
    ]
    assert len(active_names(client, parent)) == 3
    update(directory, warn=pytest.fail)  # it would warn if it restored the old run


def test_rows_that_come_out_differently_replace_the_run(empty):
    add_trial(empty, 0, [[0.25]], state="running", ended_at=None)
    update(empty, live=True)
    add_trial(empty, 0, matrix(0.5, 0))
    update(empty)
    client, _, trials = runs_of(empty.path)
    assert history(client, trials[0], "accuracy/task_1") == [(1, 0.5), (2, 0.5), (3, 0.5)]


def test_a_run_that_was_created_twice_is_left_once(original, mirrored):
    client, parent, trials = runs_of(mirrored.path)
    tags = {key: trials[0].data.tags[key] for key in ("sweep_id", "mlflow.instaparam.key")}
    client.create_run(parent.info.experiment_id, trials[0].info.start_time, tags)
    update(mirrored)
    assert contents(mirrored.path) == contents(original.path)
    assert len(active_names(client, parent)) == 6


@pytest.mark.parametrize("deleted", ["trial", "parent", "experiment", "runs, then experiment"])
def test_what_was_deleted_is_restored(original, mirrored, deleted):
    client, parent, trials = runs_of(mirrored.path)
    runs = {"trial": [trials[2]], "parent": [parent], "experiment": []}.get(
        deleted, [parent, *trials.values()]
    )
    for run in runs:
        client.delete_run(run.info.run_id)
    if "experiment" in deleted:
        client.delete_experiment(parent.info.experiment_id)

    update(mirrored, warn=(warnings := []).append)
    assert warnings == ["runs of this sweep had been deleted in MLflow, and were restored."]
    assert client.get_experiment(parent.info.experiment_id).lifecycle_stage == "active"
    assert contents(mirrored.path) == contents(original.path)


def test_a_parent_that_was_purged_gets_its_children_back(mirrored):
    client, parent, _ = runs_of(mirrored.path)
    client.delete_run(parent.info.run_id)
    client._tracking_client.store._hard_delete_run(parent.info.run_id)  # what `mlflow gc` does
    update(mirrored)
    _, parent, trials = runs_of(mirrored.path)
    assert {run.data.tags["mlflow.parentRunId"] for run in trials.values()} == {parent.info.run_id}


def test_a_renamed_experiment_is_found_again(mirrored):
    client, parent, _ = runs_of(mirrored.path)
    client.rename_experiment(parent.info.experiment_id, "for the paper")
    add_trial(mirrored, 5, matrix(0.5, 0))
    update(mirrored)
    assert len(active_names(client, parent)) == 7
    assert {found.name for found in client.search_experiments(ViewType.ALL)} == {"Default", "for the paper"}


def test_sweeps_of_one_name_share_an_experiment_and_no_run(mirrored, tmp_path):
    store, other = Store.in_folder(mirrored.path), empty_sweep(tmp_path / "other")
    add_trial(other, 0, matrix(0.25, 0))
    Mirror(store).update([Results.read(other.path)])
    assert runs_of(other.path, store.uri)[2][0].data.metrics["average_accuracy"] == 0.25
    assert runs_of(mirrored.path)[2][0].data.metrics["average_accuracy"] == 0.875


def test_lost_artifacts_are_written_again(mirrored, quick_pictures):
    update(mirrored)
    folder = folder_of(runs_of(mirrored.path)[2][2])
    shutil.rmtree(folder.parent)
    synced(mirrored)
    assert {file.name for file in folder.iterdir()} == {
        "accuracy_matrix.png",
        "accuracy_matrix.csv",
        "config.yaml",
    }


def test_writing_and_drawing_start_with_the_leading_runs_and_can_stop(unmirrored, quick_pictures):
    mirror, sweeps = Mirror(Store.in_folder(unmirrored.path)), [Results.read(unmirrored.path)]
    assert not mirror.update(sweeps, until=lambda: True)
    assert list(runs_of(unmirrored.path)[2]) == [0, 2]
    assert mirror.update(sweeps)

    assert not mirror.draw(until=iter([False] * 3 + [True]).__next__)
    _, parent, trials = runs_of(unmirrored.path)
    assert (folder_of(parent) / "report.html").exists()
    assert [number for number, run in trials.items() if any(folder_of(run).glob("*.png"))] == [0, 2]


def test_a_trial_costs_as_many_writes_late_in_a_sweep_as_early(empty, after_each_write):
    add_trial(empty, 0, matrix(0.75, 0))
    trial, results, mirror = add_trial(empty, 1, matrix(0.5, 0)), Results.read(empty.path), update(empty)
    costs = []
    after_each_write(lambda: costs.append(costs.pop() + 1))
    for number in range(2, 30):
        results = replace(results, trials={**results.trials, number: trial_of(*trial.runs, number=number)})
        costs.append(0)
        mirror.update([results])
    assert set(costs) == {costs[0]}
    assert costs[0] <= 7
