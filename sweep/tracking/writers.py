"""The two ways to write runs: through MLflow's client, or straight into the tables of a sweep's own file."""

import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from mlflow import MlflowClient
from mlflow.entities import Experiment, Metric, Param, RunTag

from sweep.tracking import mlflow_internals

# Beyond these, MLflow's client splits a batch, and sends the tags before the rest.
_PARAMS_OF_A_BATCH, _METRICS_OF_A_BATCH = 100, 800
_MOST_ROWS_HELD = 5000


class NewRun(NamedTuple):
    run_id: str
    artifact_uri: str


class RunWriter:
    """Works with any store. Writes reach it in their order, and at the latest with `flush`."""

    def __init__(self, client: MlflowClient) -> None:
        self._client = client

    def create(self, experiment: Experiment, start: int, tags: dict[str, str]) -> NewRun:
        """Its status is RUNNING, and `tags` hold its name."""
        info = self._client.create_run(experiment.experiment_id, start, tags).info
        return NewRun(info.run_id, info.artifact_uri)

    def set_status(self, run_id: str, status: str, end: int | None) -> None:
        if end is None:
            self._client.update_run(run_id, status)
        else:
            self._client.set_terminated(run_id, status, end)

    def log(
        self, run_id: str, tags: Mapping[str, str], metrics: Sequence[Metric], params: Mapping[str, str]
    ) -> None:
        """The tags are stored last."""
        settings = [Param(*item) for item in params.items()]
        if len(settings) > _PARAMS_OF_A_BATCH or len(metrics) > _METRICS_OF_A_BATCH:
            self._client.log_batch(run_id, metrics, settings, synchronous=True)
            metrics, settings = [], []
        labels = [RunTag(*item) for item in tags.items()]
        self._client.log_batch(run_id, metrics, settings, labels, synchronous=True)

    def flush(self) -> None:
        """The client holds nothing back."""


class OwnFileWriter(RunWriter):
    """Writes many runs in one transaction. The client takes five for each, and longer than a quick run."""

    def __init__(self, file: Path) -> None:
        self._rows = mlflow_internals.RunRows(file)

    def create(self, experiment: Experiment, start: int, tags: dict[str, str]) -> NewRun:
        run_id = uuid.uuid4().hex
        artifact_uri = f"{experiment.artifact_location}/{run_id}/artifacts"
        self._rows.add_run(run_id, experiment.experiment_id, start, artifact_uri)
        self._rows.add_tags(run_id, tags)
        return NewRun(run_id, artifact_uri)

    def set_status(self, run_id: str, status: str, end: int | None) -> None:
        self._rows.set_status(run_id, status, end)

    def log(
        self, run_id: str, tags: Mapping[str, str], metrics: Sequence[Metric], params: Mapping[str, str]
    ) -> None:
        self._rows.add_params(run_id, params)
        self._rows.add_metrics(run_id, metrics)
        self._rows.add_tags(run_id, tags)
        if len(self._rows) > _MOST_ROWS_HELD:
            self.flush()

    def flush(self) -> None:
        self._rows.commit()
