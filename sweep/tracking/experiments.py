"""Finds or creates the experiment that a sweep's runs go to. On a shared store, a name may be taken."""

import getpass
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit
from urllib.request import url2pathname

from mlflow import MlflowClient, MlflowException
from mlflow.entities import Experiment, LifecycleStage, ViewType

from sweep.messages import SweepError
from sweep.results import Results
from sweep.tracking.mlflow_internals import SWEEP_MARK
from sweep.tracking.names import digest
from sweep.tracking.store import Store

# Without it, MLflow guesses what an experiment is for, and may open the pages for language models.
KIND = {"mlflow.experimentKind": "custom_model_development"}


class Claim(NamedTuple):
    experiment: Experiment
    """As it was found. If that is as deleted, it has been restored."""
    note: str | None = None
    """Why it has another name than was asked for."""


def find_experiments(client: MlflowClient, store: Store, results: Results) -> list[Experiment]:
    """By a tag, so that one is found under whatever name it was given in the UI."""
    return client.search_experiments(ViewType.ALL, filter_string=f"tags.`{_mark(store, results)}` = 'true'")


def claim_experiment(client: MlflowClient, store: Store, results: Results, name: str) -> Claim:
    """An experiment that this user can write to. MLflow never lets a deleted one's name be used again."""
    mark = _mark(store, results)
    for experiment in find_experiments(client, store, results):
        with _unless_denied():
            return Claim(_taken_up(client, store, experiment, mark))
    for tried in _names(name, store.id_of(results)):
        with _unless_denied():
            experiment = _taken_up(client, store, _named(client, store, tried), mark)
            note = f"the MLflow experiment {name} is another user's, so the runs go to {tried}."
            return Claim(experiment, None if tried == name else note)
    raise SweepError(f"you may neither write to the experiment {name} nor create one. Ask its administrator.")


def tag_experiment(client: MlflowClient, experiment_id: str, key: str, value: str) -> None:
    """MLflow looks for a tag and then inserts it, so of two sweeps that do so together, one fails."""
    try:
        client.set_experiment_tag(experiment_id, key, value)
    except MlflowException as error:
        if error.error_code != "BAD_REQUEST":
            raise
        client.set_experiment_tag(experiment_id, key, value)


def _names(name: str, sweep_id: str) -> Iterator[str]:
    yield name
    yield f"{name} ({os.environ.get('MLFLOW_TRACKING_USERNAME') or getpass.getuser()})"
    yield f"{name} ({sweep_id[:8]})"


def _mark(store: Store, results: Results) -> str:
    """A spec that comes to name another experiment no longer finds the first."""
    named = results.spec.experiment
    return SWEEP_MARK + store.id_of(results) + (f".{digest(named)}" if named else "")


def _named(client: MlflowClient, store: Store, name: str) -> Experiment:
    if experiment := client.get_experiment_by_name(name):
        return experiment
    location = store.artifacts.as_uri() if store.artifacts else None
    try:
        return client.get_experiment(client.create_experiment(name, location, KIND))
    except MlflowException:
        if experiment := client.get_experiment_by_name(name):  # another sweep has just created it
            return experiment
        raise


def _taken_up(client: MlflowClient, store: Store, experiment: Experiment, mark: str) -> Experiment:
    """Only a write shows whether a server allows one."""
    if not (store.is_a_server or store.file or _is_writable(experiment.artifact_location)):
        raise PermissionError
    if experiment.lifecycle_stage == LifecycleStage.DELETED:
        if not (store.file or any(key.startswith(SWEEP_MARK) for key in experiment.tags)):
            raise PermissionError  # no sweep has used it, so its runs are not ours to bring back
        client.restore_experiment(experiment.experiment_id)
    if store.is_a_server or mark not in experiment.tags:
        tag_experiment(client, experiment.experiment_id, mark, "true")
    return experiment


def _is_writable(location: str) -> bool:
    """In a shared database, an experiment's artifacts may lie in the folder of the user who created it."""
    if (address := urlsplit(location)).scheme not in ("", "file"):
        return True
    folder = Path(url2pathname(address.path)).absolute()
    return os.access(next(filter(os.path.exists, (folder, *folder.parents))), os.W_OK)


@contextmanager
def _unless_denied() -> Iterator[None]:
    try:
        yield
    except PermissionError:
        pass
    except MlflowException as error:
        if error.error_code != "PERMISSION_DENIED":
            raise
