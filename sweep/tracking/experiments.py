"""Finds or creates a sweep's experiment."""

from mlflow import MlflowClient
from mlflow.entities import Experiment, ViewType

from sweep.results import Results
from sweep.tracking.store import Store

# Without it, MLflow guesses what an experiment is for, and may open the pages for language models.
_KIND = {"mlflow.experimentKind": "custom_model_development"}


def find_experiment(client: MlflowClient, results: Results) -> Experiment | None:
    """By a tag, so that it is found under whatever name it was given in the UI."""
    found = client.search_experiments(ViewType.ALL, filter_string=f"tags.`{_mark(results)}` = 'true'")
    return found[0] if found else None


def claim_experiment(client: MlflowClient, store: Store, results: Results, name: str) -> Experiment:
    """It may be a deleted one, since MLflow never lets that name be used again."""
    experiment = find_experiment(client, results) or client.get_experiment_by_name(name)
    if experiment is None:
        location = store.artifacts.as_uri() if store.artifacts else None
        experiment = client.get_experiment(client.create_experiment(name, location, _KIND))
    return experiment


def experiment_tags(results: Results) -> dict[str, str]:
    return _KIND | {_mark(results): "true"}


def _mark(results: Results) -> str:
    return f"mlflow.instaparam.sweep.{results.manifest.id}"
