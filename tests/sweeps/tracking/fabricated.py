"""Sweep directories whose records are written by hand, and ways to look at their MLflow runs."""

import uuid
from pathlib import Path

import pytest
from mlflow.utils.file_utils import local_file_uri_to_path

import sweep
from instaparam_core.data.sources import load_dataset
from instaparam_core.metrics import score
from sweep.commands.inputs import Inputs
from sweep.commands.search import write_sweep
from sweep.results import Results
from sweep.runner.training import stream_of
from sweep.spec import Objective, load_spec
from sweep.store.code_record import CodeRecord
from sweep.store.directory import SweepDirectory
from sweep.store.records import ConfirmationRecord, Contender, SeedResult
from sweep.tracking.mirror import Mirror
from sweep.tracking.store import Store
from sweep.user_code.code import Code
from tests.sweeps.records import run_record, trial_of, write_trial
from tests.sweeps.toy import mlflow_runs, toy_spec


def matrix(accuracy, forgetting):
    """Of three tasks, with those two metrics."""
    peak = accuracy + forgetting
    return [[peak], [peak, peak], [accuracy] * 3]


def empty_sweep(path, name="toy"):
    spec_file = toy_spec(path.with_name(uuid.uuid4().hex), name=name, data={"source": "digits", "tasks": 3})
    spec, directory = load_spec(spec_file, (), searching=True), SweepDirectory(path)
    stream = stream_of(spec.run(), load_dataset(spec.data).without_test())
    write_sweep(directory, spec, Inputs.of(spec.run(), stream.dataset), Code(), CodeRecord())
    return directory


def mixed_sweep(path):
    """Trial 2 is best and trial 0 eligible. Trials 1 (idle) and 3 (pruned) forgot less than either."""
    directory = empty_sweep(path)
    add_trial(directory, 0, matrix(0.875, 0.0625))
    add_trial(directory, 1, matrix(0.5, 0))
    add_trial(directory, 2, matrix(0.875, 0.03125))
    add_trial(directory, 3, [[0.75], [0.875, 0.5]], state="pruned")
    add_trial(directory, 4, [], state="failed", error="the loss is nan", traceback="Traceback: nan")
    return directory


def add_trial(directory, number, rows, **changes):
    trial = trial_of(_run(directory, number, rows, **changes), number=number)
    write_trial(directory, trial)
    return trial


def add_confirmation(directory):
    """On fresh seeds, trial 0 beats trial 2."""
    contenders = []
    for number, accuracy in ((0, 0.875), (2, 0.75)):
        trial = Results.of(directory).trials[number]
        fresh = [
            _run(
                directory, number, matrix(accuracy, seed / 16), seed=seed, fresh=True, name=f"{number}-{seed}"
            )
            for seed in (1, 2)
        ]
        write_trial(directory, trial_of(*trial.runs, number=number, fresh_runs=fresh))
        test = score(matrix(accuracy - 0.125, 0.25))
        same = {"class_order_seed": None, "test": test, "error": None, "cpu_seconds": 1}
        runs = [SeedResult(name=run.name, seed=run.seed, validation=run.scores, **same) for run in fresh]
        contenders.append(Contender(trial=number, params=trial.params, runs=runs))
    spec = directory.read_spec().model_dump(mode="json")
    directory.add_confirmation(
        ConfirmationRecord(winner=0, contenders=contenders, spec=spec, sweep_best=2, test_fingerprint="test")
    )


def set_threshold(directory, min_accuracy):
    objective = Objective(min_accuracy=min_accuracy)
    directory.write_spec(directory.read_spec().model_copy(update={"objective": objective}))


def _run(directory, number, rows, **changes):
    spec, start = directory.read_spec(), directory.read_manifest().created_at + 10 * number
    usual = {
        "name": str(number),
        "params": spec.params | {"lr": (number % 90 + 1) / 1000, "decay": number % 10 / 100},
        "measured": {"cpu_seconds": 2},
        "created_at": start,
        "row_times": [start + 1 + row for row in range(len(rows))],
        "ended_at": start + 5,
    }
    return run_record(rows, **usual | changes)


def update(directory, *, live=False, warn=pytest.fail):
    """Mirrors all but the pictures, which take most of the time."""
    mirror = Mirror(Store.in_folder(directory.path), warn=warn)
    mirror.update([Results.of(directory, live=live)])
    return mirror


def synced(directory):
    sweep.sync(directory.path)
    return directory


def runs_of(path, tracking_uri=None):
    """The client, the parent, and the trials' runs by number. No trial may have two."""
    client, runs = mlflow_runs(path, tracking_uri)
    (parent,) = (run for run in runs if "mlflow.parentRunId" not in run.data.tags)
    trials = sorted(
        (int(r.data.tags["trial_number"]), r.info.run_id, r) for r in runs if "trial_number" in r.data.tags
    )
    assert len(trials) == len({number for number, *_ in trials})
    return client, parent, {number: run for number, _, run in trials}


def folder_of(run):
    return Path(local_file_uri_to_path(run.info.artifact_uri))


def history(client, run, metric):
    return sorted((m.step, m.value) for m in client.get_metric_history(run.info.run_id, metric))


def contents(path, tracking_uri=None):
    """All that the UI shows of a sweep, but ids and artifacts."""
    client, runs = mlflow_runs(path, tracking_uri)
    return [
        (
            (
                run.info.run_name,
                run.info.status,
                run.info.lifecycle_stage,
                run.info.start_time,
                run.info.end_time,
            ),
            run.data.params,
            {key: text for key, text in run.data.tags.items() if not key.startswith("mlflow.")},
            {metric: history(client, run, metric) for metric in run.data.metrics},
        )
        for run in sorted(runs, key=lambda run: run.info.run_name)
    ]
