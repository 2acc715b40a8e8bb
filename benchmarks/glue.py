"""The plain way to tune the same trainer: Ray's OptunaSearch and MLflowLoggerCallback, at their defaults.

python -m benchmarks.glue SPEC WINNER.json
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from ray import tune
from ray.air.integrations.mlflow import MLflowLoggerCallback
from ray.tune.search.optuna import OptunaSearch

from instaparam_core.data.dataset import Dataset
from instaparam_core.data.sources import load_dataset
from instaparam_core.metrics import score
from sweep.results.objective import Point, standings
from sweep.runner.session import local_session, quiet_ray
from sweep.runner.training import build_trainer
from sweep.spec import Spec, load_spec
from sweep.tracking.store import Store


def _train(config: dict[str, Any], spec: Spec, dataset: Dataset) -> None:
    torch.set_num_threads(1)
    trainer = build_trainer(spec.run(params=spec.params | config), dataset)
    while not trainer.finished:
        trainer.step()
    scores = score(trainer.measurements.validation)
    tune.report({"accuracy": scores.average_accuracy, "forgetting": scores.average_forgetting})


def glue_sweep(spec: Spec, dataset: Dataset) -> dict[str, Any]:
    """The values that our objective chooses. Ray is started our way, to keep it off the network."""
    search = OptunaSearch(
        {name: entry.distribution() for name, entry in spec.space.items()},
        metric=["accuracy", "forgetting"],
        mode=["max", "min"],
        points_to_evaluate=[{name: spec.params[name] for name in spec.space}],
        seed=spec.search.seed,
    )
    with (
        tempfile.TemporaryDirectory() as scratch,
        quiet_ray(),
        local_session(spec.resources, 2**30),
    ):
        tracking = MLflowLoggerCallback(Store.in_folder(Path(scratch)).uri, experiment_name="glue")
        grid = tune.Tuner(
            tune.with_parameters(_train, spec=spec, dataset=dataset),
            tune_config=tune.TuneConfig(search_alg=search, num_samples=spec.search.trials),
            run_config=tune.RunConfig(storage_path=scratch, callbacks=[tracking], verbose=0),
        ).fit()
    complete = [result for result in grid if result.error is None]
    points = {n: [Point(r.metrics["accuracy"], r.metrics["forgetting"])] for n, r in enumerate(complete)}
    return complete[standings(points, spec.objective).best].config


if __name__ == "__main__":
    given = load_spec(sys.argv[1], searching=True)
    Path(sys.argv[2]).write_text(json.dumps(glue_sweep(given, load_dataset(given.data).without_test())))
