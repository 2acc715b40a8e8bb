"""Sweeps of the toy method, and what must hold of any of them when it has ended."""

import json
import shutil
from pathlib import Path

import yaml

import sweep
from sweep.results import Results
from sweep.tracking.store import Store
from tests.sweeps.in_process import in_process

SPACE = {"lr": {"low": 1e-4, "high": 0.1, "log": True}, "decay": {"low": 0.0, "high": 0.1}}


def toy_spec(folder, **changes):
    """Writes a spec with the toy method beside it. `changes` replace top-level keys."""
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(Path(__file__).with_name("toy_method.py"), folder)
    spec = {
        "data": {"source": "digits"},
        "method": "toy_method:Toy",
        "space": SPACE,
        "search": {"trials": 6, "pruner": "none"},
    }
    (folder / "toy.yaml").write_text(yaml.safe_dump(spec | changes), encoding="utf-8")
    return folder / "toy.yaml"


def sweep_in_process(spec_file, out, overrides=()):
    with in_process():
        sweep.sweep(spec_file, out=out, overrides=overrides, quiet=True)
    return Results.read(out)


def logged(log):
    return [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []


def mlflow_runs(directory, tracking_uri=None):
    """The client, and the sweep's runs: deleted ones too."""
    from mlflow import MlflowClient
    from mlflow.entities import ViewType

    results = Results.read(directory)
    store = Store.chosen(results.directory, tracking_uri)
    client = MlflowClient(store.uri)
    experiment = client.get_experiment_by_name(results.spec.name)
    found = client.search_runs(
        [experiment.experiment_id], f"tags.sweep_id = '{store.id_of(results)}'", ViewType.ALL
    )
    return client, list(found)


def assert_whole(directory, trials, tracking_uri=None):
    """Exactly that many trials, each with one finished MLflow run and the matrix of an unbroken run."""
    status = sweep.status(directory)
    assert [(trial.number, trial.state) for trial in status.trials] == [
        (n, "complete") for n in range(trials)
    ]

    client, runs = mlflow_runs(directory, tracking_uri)
    assert {(run.info.status, run.info.lifecycle_stage) for run in runs} == {("FINISHED", "active")}
    assert len(runs) == trials + 1
    by_number = {int(run.data.tags["trial_number"]): run for run in runs if "trial_number" in run.data.tags}
    for trial in status.trials:
        overrides = {
            f"params.{name}": value for name, value in (trial.params | {"seconds_a_task": 0}).items()
        }
        unbroken = sweep.train(Path(directory) / "spec.yaml", overrides=overrides, quiet=True).validation
        assert trial.validation == unbroken
        run = by_number[trial.number]
        assert run.data.metrics["average_forgetting"] == unbroken.average_forgetting
        history = client.get_metric_history(run.info.run_id, "accuracy/task_1")
        assert [m.value for m in sorted(history, key=lambda m: m.step)] == [
            r[0] for r in unbroken.accuracy_matrix
        ]
