"""Finds or creates the experiment that a sweep's runs go to. On a shared store, a name may be taken."""

import getpass
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from mlflow import MlflowClient, MlflowException
from mlflow.entities import Experiment, LifecycleStage, ViewType
from mlflow.utils.file_utils import local_file_uri_to_path

from sweep.messages import SweepError
from sweep.results import Results
from sweep.tracking.mlflow_internals import SWEEP_MARK
from sweep.tracking.names import digest
from sweep.tracking.store import Store

# Without it, MLflow guesses what an experiment is for, and may open the pages for language models.
KIND = {"mlflow.experimentKind": "custom_model_development"}


def find_experiments(client: MlflowClient, store: Store, results: Results) -> list[Experiment]:
    """By a tag, so that one is found under whatever name it was given in the UI."""
    return client.search_experiments(ViewType.ALL, filter_string=f"tags.`{_mark(store, results)}` = 'true'")


def claim_experiment(
    client: MlflowClient, store: Store, results: Results, name: str, warn: Callable[[str], None]
) -> Experiment:
    """An experiment that this user can write to. A deleted one is restored, and still reads as deleted."""
    mark = _mark(store, results)
    for experiment in find_experiments(client, store, results):
        with _unless_denied():
            return _claimed(client, store, experiment, mark)
    with _unless_denied():
        return _claimed(client, store, _named(client, store, name), mark)
    own_name = f"{name} ({os.environ.get('MLFLOW_TRACKING_USERNAME') or getpass.getuser()})"
    with _unless_denied():
        experiment = _claimed(client, store, _named(client, store, own_name), mark)
        warn(f"the MLflow experiment {name} is another user's, so the runs go to {own_name}.")
        return experiment
    raise SweepError(
        f"you may write neither to the experiment {name} nor to {own_name}. "
        "Name another with --set experiment=NAME, or ask its administrator."
    )


def tag_experiment(client: MlflowClient, experiment_id: str, key: str, value: str) -> None:
    """MLflow looks for a tag and then inserts it, so of two sweeps that do so together, one fails."""
    try:
        client.set_experiment_tag(experiment_id, key, value)
    except MlflowException as error:
        if error.error_code != "BAD_REQUEST":
            raise
        client.set_experiment_tag(experiment_id, key, value)


def local_folder(artifact_uri: str) -> Path | None:
    """None for artifacts that a server or a cloud keeps."""
    is_local = urlsplit(artifact_uri).scheme in ("", "file")
    return Path(local_file_uri_to_path(artifact_uri)).absolute() if is_local else None


def _mark(store: Store, results: Results) -> str:
    """The tag of the sweep's experiment. It covers `experiment:`, so changing that key moves the runs."""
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


def _claimed(client: MlflowClient, store: Store, experiment: Experiment, mark: str) -> Experiment:
    """Tags it as the sweep's. On a server it always writes, which alone shows if that is allowed."""
    if not store.is_a_server and (folder := local_folder(experiment.artifact_location)):
        nearest = next(filter(os.path.exists, (folder, *folder.parents)))
        if not (store.file or os.access(nearest, os.W_OK)):
            raise PermissionError  # its artifacts lie in the folder of the user who created it
    if experiment.lifecycle_stage == LifecycleStage.DELETED:
        if not (store.file or any(key.startswith(SWEEP_MARK) for key in experiment.tags)):
            raise PermissionError  # no sweep has used it, so its runs are not ours to bring back
        client.restore_experiment(experiment.experiment_id)
    if store.is_a_server or mark not in experiment.tags:
        tag_experiment(client, experiment.experiment_id, mark, "true")
    return experiment


@contextmanager
def _unless_denied() -> Iterator[None]:
    try:
        yield
    except PermissionError:
        pass
    except MlflowException as error:
        if error.error_code != "PERMISSION_DENIED":
            raise
