"""Brings an MLflow store into line with a sweep. Every step can be repeated, so any can be cut short."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from mlflow.entities import LifecycleStage, Metric, Param, Run, RunTag, ViewType

from sweep.messages import SweepError
from sweep.results import Results
from sweep.tracking.experiments import KIND, claim_experiment, tag_experiment
from sweep.tracking.mlflow_internals import log_artifacts
from sweep.tracking.names import digest
from sweep.tracking.packages import artifact_fault
from sweep.tracking.runs import Content, PlannedRun, planned_runs
from sweep.tracking.store import Store
from sweep.tracking.views import view_tags

_SWEEP_ID, _NAME, _PARENT_ID = "sweep_id", "mlflow.runName", "mlflow.parentRunId"
# Tags in which the mirror notes what it has written. The UI hides tags that begin with "mlflow.".
_KEY = "mlflow.instaparam.key"
_REVISION = "mlflow.instaparam.revision"
_HISTORY = "mlflow.instaparam.history"
_DRAWN = "mlflow.instaparam.artifacts"
# Beyond these, MLflow's client splits a batch, and sends the tags before the rest.
_PARAMS_OF_A_BATCH, _METRICS_OF_A_BATCH = 100, 800
_MOST_ROWS_COMPARED = 500  # their digests have to fit into a tag


@dataclass
class _StoredRun:
    run_id: str
    artifact_uri: str
    status: str
    tags: dict[str, str]

    @classmethod
    def of(cls, run: Run) -> Self:
        return cls(run.info.run_id, run.info.artifact_uri, run.info.status, dict(run.data.tags))


class Mirror:
    """It looks at the store once. After an error, or to notice changes made by others, make a new one.

    Among other sweeps, `label` names the experiment, unless the spec does, and begins the name of each run.
    """

    def __init__(
        self,
        store: Store,
        results: Results,
        label: str | None = None,
        on_progress: Callable[[str], None] = lambda _: None,
    ) -> None:
        self._store = store
        self._client = store.connect()
        self._sweep_id = store.id_of(results)
        self._prefix = f"{label}: " if label else ""
        self._known: dict[str, _StoredRun] = {}
        self._on_progress = on_progress

        name = results.spec.experiment or label or results.spec.name
        experiment, self.note = claim_experiment(self._client, store, results, name)
        if fault := artifact_fault(experiment.artifact_location):
            raise SweepError(fault)
        self.experiment_id: str = experiment.experiment_id
        self._experiment_tags: dict[str, str] = dict(experiment.tags)
        self.restored: bool = experiment.lifecycle_stage == LifecycleStage.DELETED
        """Whether the experiment or a run had been deleted. MLflow refuses to log to those."""
        self._find_runs()

    def update(self, results: Results, among: Sequence[Results] = ()) -> None:
        """Everything but the artifacts. The views get the columns of all the sweeps in `among`."""
        kind = KIND if self._store.file or not KIND.keys() & self._experiment_tags else {}  # others' stays
        for key, value in (view_tags(among or [results]) | kind).items():
            if self._experiment_tags.get(key) != value:
                tag_experiment(self._client, self.experiment_id, key, value)
                self._experiment_tags[key] = value

        planned = list(planned_runs(results, among))
        for key in self._known.keys() - {run.key for run in planned}:
            self._retire(self._known.pop(key))  # its trial has started over, or its record was deleted
        for run in self._counted("runs", planned):
            standing = run.standing | {_NAME: self._prefix + run.name}
            if run.parent is not None:
                standing[_PARENT_ID] = self._known[run.parent].run_id
            known = self._known.get(run.key)
            if known is None or known.tags.get(_REVISION) != run.revision:
                self._write(run, standing)
            elif not standing.items() <= known.tags.items():
                self._tag(known, standing)

    def draw(self, results: Results, until: Callable[[], bool] = lambda: False) -> bool:
        """Adds the artifacts after `update`, and says whether it got through them. They take most time."""
        parent, *children = planned_runs(results)
        children.sort(key=lambda run: run.standing.get("eligible") != "true")
        for run in self._counted("runs' files", [*children, parent]):
            known = self._known[run.key]
            if run.write_artifacts is None or known.tags.get(_DRAWN) == run.revision:
                continue
            self._tag(known, self._upload(run, known))
            if until():
                return False
        return True

    def _upload(self, run: PlannedRun, known: _StoredRun) -> dict[str, str]:
        """Writes a run's artifacts, and returns the tag that says so."""
        assert run.write_artifacts is not None
        with tempfile.TemporaryDirectory() as folder:
            run.write_artifacts(Path(folder))
            log_artifacts(folder, known.artifact_uri, self._store.uri)
        return {_DRAWN: run.revision}

    def _counted(self, what: str, runs: list[PlannedRun]) -> Iterator[PlannedRun]:
        for done, run in enumerate(runs):
            self._on_progress(f"{done:,} of {len(runs):,} {what}")
            yield run

    def _find_runs(self) -> None:
        for run in list(self._search()):
            if (key := run.data.tags.get(_KEY)) is None:
                continue
            if run.info.lifecycle_stage == LifecycleStage.DELETED:
                self._client.restore_run(run.info.run_id)
                self.restored = True
            known = _StoredRun.of(run)
            if key in self._known:  # a request to create it timed out, and was sent again
                self._retire(known)
                continue
            self._known[key] = known
            own_artifacts = self._store.file and self._store.artifacts
            if own_artifacts and not (own_artifacts / known.run_id).exists():
                known.tags.pop(_DRAWN, None)

    def _search(self) -> Iterator[Run]:
        ours, token = f"tags.{_SWEEP_ID} = '{self._sweep_id}'", None
        while True:
            page = self._client.search_runs([self.experiment_id], ours, ViewType.ALL, 500, page_token=token)
            yield from page
            if not (token := page.token):
                return

    def _write(self, run: PlannedRun, standing: dict[str, str]) -> None:
        content = run.content()
        history = _history(content)
        known = self._known.get(run.key)
        logged = known.tags.get(_HISTORY, "").split() if known else []
        # A param cannot change, and a step cannot be taken back. A run made again differently starts afresh.
        if known and (not logged or any(old != new for old, new in zip(logged, history, strict=False))):
            self._retire(self._known.pop(run.key))
            known, logged = None, []
        if known is None:
            tags = content.tags | standing | {_SWEEP_ID: self._sweep_id, _KEY: run.key, _HISTORY: history[0]}
            created = self._client.create_run(self.experiment_id, content.start, tags, standing[_NAME])
            known = self._known[run.key] = _StoredRun.of(created)

        params = [] if _REVISION in known.tags else [Param(*item) for item in content.params.items()]
        metrics = [
            metric for row in (*content.rows[max(len(logged) - 1, 0) :], content.final) for metric in row
        ]
        if len(params) > _PARAMS_OF_A_BATCH or len(metrics) > _METRICS_OF_A_BATCH:
            self._client.log_batch(known.run_id, metrics, params, synchronous=True)
            metrics, params = [], []
        if content.end is not None:
            self._client.set_terminated(known.run_id, content.status, content.end)
        elif content.status != known.status:
            self._client.update_run(known.run_id, content.status)
        known.status = content.status
        # The revision goes last: a run that has it has the rest.
        written = {_HISTORY: " ".join(history + logged[len(history) :]), _REVISION: run.revision}
        if run.write_artifacts and not run.has_pictures:
            written |= self._upload(run, known)
        self._tag(known, content.tags | standing | written, metrics, params)

    def _retire(self, known: _StoredRun) -> None:
        """Takes a run out of the sweep, so that it is not restored."""
        self._client.set_terminated(known.run_id, "KILLED")
        self._tag(known, {_NAME: "replaced", "eligible": "false", "best": "false", _SWEEP_ID: "replaced"})
        self._client.delete_run(known.run_id)

    def _tag(
        self,
        known: _StoredRun,
        tags: dict[str, str],
        metrics: Sequence[Metric] = (),
        params: Sequence[Param] = (),
    ) -> None:
        """MLflow stores a batch's tags after its metrics and params."""
        changed = [RunTag(key, value) for key, value in tags.items() if known.tags.get(key) != value]
        self._client.log_batch(known.run_id, metrics, params, changed, synchronous=True)
        known.tags |= tags


def _history(content: Content) -> list[str]:
    """A digest of what a run began with, and one of each row."""
    rows = ([(m.key, m.value, m.timestamp) for m in row] for row in content.rows[:_MOST_ROWS_COMPARED])
    return [digest([content.start, content.params, *["retracted"] * content.retracted]), *map(digest, rows)]
