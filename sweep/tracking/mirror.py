"""Brings an MLflow store into line with a sweep. Every step can be repeated, so any can be cut short."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import LifecycleStage, Param, RunTag, ViewType

from sweep.results import Results
from sweep.tracking.runs import PARENT, Wanted, wanted_runs
from sweep.tracking.store import Store

SWEEP_ID, _KEY, _REVISION = "sweep_id", "mlflow.instaparam.key", "mlflow.instaparam.revision"
_METRICS_A_BATCH, _OTHERS_A_BATCH = 800, 100  # MLflow's limits


@dataclass
class _Known:
    run_id: str
    tags: dict[str, str]


class Mirror:
    """It looks at the store once. After an error, or to notice changes made by others, make a new one."""

    def __init__(self, store: Store, results: Results) -> None:
        self._client = store.connect()
        self._sweep_id = results.manifest.id
        self.experiment_id = _experiment(self._client, store, results.spec.name)
        self._known: dict[str, _Known] = {}
        self.restored = 0
        """How many runs had been deleted in the UI."""
        self._find_runs()

    def update(self, results: Results) -> None:
        for run in wanted_runs(results):
            known = self._known.get(run.key)
            if known is None or known.tags.get(_REVISION) != run.revision:
                self._write(run, known)
            elif not run.standing.items() <= known.tags.items():
                self._tag(known, run.standing)

    def _find_runs(self) -> None:
        token = None
        while True:
            page = self._client.search_runs(
                [self.experiment_id],
                f"tags.{SWEEP_ID} = '{self._sweep_id}'",
                ViewType.ALL,
                200,
                page_token=token,
            )
            for run in page:
                if (key := run.data.tags.get(_KEY)) is not None:
                    self._known[key] = _Known(run.info.run_id, run.data.tags)
                    if run.info.lifecycle_stage == LifecycleStage.DELETED:
                        self._client.restore_run(run.info.run_id)
                        self.restored += 1
            if not (token := page.token):
                return

    def _write(self, run: Wanted, known: _Known | None) -> None:
        content = run.content()
        if known is None:
            tags = {SWEEP_ID: self._sweep_id, _KEY: run.key} | content.tags
            if run.key != PARENT:
                tags["mlflow.parentRunId"] = self._known[PARENT].run_id
            created = self._client.create_run(self.experiment_id, content.start, tags, content.name)
            known = self._known[run.key] = _Known(created.info.run_id, tags)

        params = [Param(key, value) for key, value in content.params.items()]
        for start in range(0, len(params), _OTHERS_A_BATCH):
            self._client.log_batch(known.run_id, params=params[start : start + _OTHERS_A_BATCH])
        for start in range(0, len(content.metrics), _METRICS_A_BATCH):
            self._client.log_batch(known.run_id, metrics=content.metrics[start : start + _METRICS_A_BATCH])
        if content.write_artifacts is not None:
            with tempfile.TemporaryDirectory() as folder:
                content.write_artifacts(Path(folder))
                self._client.log_artifacts(known.run_id, folder)
        if content.status == "RUNNING":
            self._client.update_run(known.run_id, status="RUNNING")
        else:
            self._client.set_terminated(known.run_id, content.status, content.end)
        # The revision goes last: a run that has it has the rest.
        self._tag(known, content.tags | run.standing | {_REVISION: run.revision})

    def _tag(self, known: _Known, tags: dict[str, str]) -> None:
        changed = [RunTag(key, value) for key, value in tags.items() if known.tags.get(key) != value]
        self._client.log_batch(known.run_id, tags=changed)
        known.tags = known.tags | tags


def _experiment(client: MlflowClient, store: Store, name: str) -> str:
    experiment = client.get_experiment_by_name(name)
    if experiment is None:
        return str(client.create_experiment(name, store.artifacts.as_uri() if store.artifacts else None))
    if experiment.lifecycle_stage == LifecycleStage.DELETED:  # its name cannot be used again
        client.restore_experiment(experiment.experiment_id)
    return str(experiment.experiment_id)
