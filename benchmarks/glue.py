"""The plain way to tune the same trainer: Ray's OptunaSearch and MLflowLoggerCallback, at their defaults."""

import tempfile
from pathlib import Path
from typing import Any

import torch
from ray import tune
from ray.air.integrations.mlflow import MLflowLoggerCallback
from ray.tune.search.optuna import OptunaSearch

from instaparam_core.data.dataset import Dataset
from instaparam_core.measurements import Measurements
from instaparam_core.metrics import score
from sweep.runner.session import local_session, sole_use_of_ray
from sweep.runner.training import build_trainer
from sweep.spec import Spec
from sweep.store.records import TrialRecord
from sweep.tracking.store import Store


def _train(config: dict[str, Any], spec: Spec, dataset: Dataset) -> None:
    torch.set_num_threads(1)
    trainer = build_trainer(spec.run(params=spec.params | config), dataset)
    while not trainer.finished:
        trainer.step()
    scores = score(trainer.measurements.validation)
    tune.report(
        {
            "accuracy": scores.average_accuracy,
            "forgetting": scores.average_forgetting,
            "measurements": trainer.measurements.model_dump_json(exclude={"routes"}),
        }
    )


def glue_sweep(spec: Spec, dataset: Dataset) -> list[TrialRecord]:
    """The trials, in the order in which they ended. Ray is started our way, to keep it off the network."""
    search = OptunaSearch(
        {name: entry.distribution() for name, entry in spec.space.items()},
        metric=["accuracy", "forgetting"],
        mode=["max", "min"],
        points_to_evaluate=[{name: spec.params[name] for name in spec.space}],
        seed=spec.search.seed,
    )
    with (
        tempfile.TemporaryDirectory() as scratch,
        sole_use_of_ray(),
        local_session(spec.resources, dataset),
    ):
        tracking = MLflowLoggerCallback(Store.in_folder(Path(scratch)).uri, experiment_name="glue")
        grid = tune.Tuner(
            tune.with_parameters(_train, spec=spec, dataset=dataset),
            tune_config=tune.TuneConfig(search_alg=search, num_samples=spec.search.trials),
            run_config=tune.RunConfig(storage_path=scratch, callbacks=[tracking], verbose=0),
        ).fit()
        trials = [
            TrialRecord(
                number=number,
                state="complete",
                params=result.config,
                resources=spec.resources,
                first_scored_task=1,
                measurements=Measurements.model_validate_json(result.metrics["measurements"]),
                created_at=0,
                ended_at=result.metrics["timestamp"],
            )
            for number, result in enumerate(grid)
            if result.error is None
        ]
    return sorted(trials, key=lambda trial: trial.ended_at)
