"""What MLflow's public client cannot do, and so takes its private code or tables.

pyproject.toml bounds MLflow's version for this module.
"""

import math
import os
import sqlite3
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from alembic import command
from mlflow import MlflowException
from mlflow.entities import Metric
from mlflow.store.db import utils
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore
from mlflow.utils.mlflow_tags import MLFLOW_RUN_NAME
from mlflow.utils.validation import MAX_TAG_VAL_LENGTH
from sqlalchemy import Connection, text

SWEEP_MARK = "mlflow.instaparam.sweep."
"""Followed by a sweep's id, it is a tag of the experiment that has its runs."""
_POINT = "(key, step, timestamp, value, is_nan, run_uuid) VALUES (?, ?, ?, ?, ?, ?)"


@cache
def latest_revision() -> str:
    return str(utils._get_latest_schema_revision())


@contextmanager
def connected(uri: str) -> Iterator[Connection]:
    """One transaction. The client would first migrate the database, and retry for 101 s if it is down."""
    engine = utils.create_sqlalchemy_engine(uri)
    try:
        with engine.begin() as connection:
            if engine.name == "sqlite":
                connection.execute(text("PRAGMA busy_timeout = 60000"))
            yield connection
    finally:
        engine.dispose()


def migrate(connection: Connection) -> None:
    """Creates MLflow's tables, or brings them up to this release, within the caller's transaction."""
    utils.InitialBase.metadata.create_all(connection)
    config = utils._get_alembic_config(db_url="")
    # MLflow asks this connection's engine for a second one, which would be outside the transaction.
    engine = SimpleNamespace(connect=lambda: nullcontext(connection))
    config.attributes["connection"] = SimpleNamespace(engine=engine)
    command.upgrade(config, "heads")


def close_connections(uri: str) -> None:
    """MLflow keeps its connections for as long as the process lives, also to a file that was replaced."""
    if (engine := SqlAlchemyStore._engine_map.get(uri)) is not None:
        engine.dispose()


def holds_only_others_work(connection: Connection) -> bool:
    """Whether it has runs or experiments, and no sweep was ever mirrored to it."""
    query = text(
        "SELECT (EXISTS (SELECT * FROM runs) OR EXISTS (SELECT * FROM experiments WHERE experiment_id)) "
        "AND NOT EXISTS (SELECT * FROM experiment_tags WHERE key LIKE :mark)"
    )
    return bool(connection.scalar(query, {"mark": f"{SWEEP_MARK}%"}))


def relocate_artifacts(connection: Connection, artifacts: Path) -> None:
    """MLflow stores absolute paths, so a directory that was moved or copied would show no artifacts."""
    of_run = "'/' || run_uuid || '/artifacts'"
    for statement in (
        # Experiment 0, "Default", is MLflow's own, and points at ./mlruns. A sweep may have its name.
        "UPDATE experiments SET artifact_location = :here "
        "WHERE (artifact_location LIKE :anywhere OR experiment_id = 0) AND artifact_location != :here",
        f"UPDATE runs SET artifact_uri = :here || {of_run} "
        f"WHERE artifact_uri LIKE :anywhere || {of_run} AND artifact_uri != :here || {of_run}",
    ):
        connection.execute(text(statement), {"here": artifacts.as_uri(), "anywhere": f"%/{artifacts.name}"})


class RunRows:
    """Changes to the runs in an SQLite file. `commit` leaves the tables as MLflow's client would have."""

    # In the order in which they are carried out. The last value of each is the run's id.
    _RUN, _STATUS, _NAME, _PARAM, _METRIC, _LATEST_METRIC, _TAG = _STATEMENTS = (
        "INSERT INTO runs (experiment_id, start_time, artifact_uri, run_uuid, status, lifecycle_stage, "
        "user_id, source_type, source_name, source_version, entry_point_name) "
        "VALUES (?, ?, ?, ?, 'RUNNING', 'active', 'unknown', 'UNKNOWN', '', '', '')",
        "UPDATE runs SET status = ?, end_time = coalesce(?, end_time) WHERE run_uuid = ?",
        "UPDATE runs SET name = ? WHERE run_uuid = ?",
        "INSERT OR IGNORE INTO params (key, value, run_uuid) VALUES (?, ?, ?)",
        f"INSERT OR IGNORE INTO metrics {_POINT}",
        f"INSERT INTO latest_metrics {_POINT} ON CONFLICT (key, run_uuid) DO UPDATE SET "
        "step = excluded.step, timestamp = excluded.timestamp, value = excluded.value, "
        "is_nan = excluded.is_nan "
        "WHERE (excluded.step, excluded.timestamp, excluded.value) > (step, timestamp, value)",
        "INSERT OR REPLACE INTO tags (key, value, run_uuid) VALUES (?, ?, ?)",
    )

    def __init__(self, file: Path) -> None:
        self._file = file
        self._held: dict[str, list[tuple[Any, ...]]] = {statement: [] for statement in self._STATEMENTS}

    def __len__(self) -> int:
        return sum(map(len, self._held.values()))

    def add_run(self, run_id: str, experiment_id: str, start: int, artifact_uri: str) -> None:
        self._held[self._RUN].append((int(experiment_id), start, artifact_uri, run_id))

    def set_status(self, run_id: str, status: str, end: int | None) -> None:
        self._held[self._STATUS].append((status, end, run_id))

    def add_params(self, run_id: str, params: Mapping[str, str]) -> None:
        self._held[self._PARAM] += [(*item, run_id) for item in params.items()]

    def add_metrics(self, run_id: str, metrics: Iterable[Metric]) -> None:
        for metric in metrics:
            is_nan = math.isnan(metric.value)
            value = 0.0 if is_nan else min(max(float(metric.value), -sys.float_info.max), sys.float_info.max)
            row = metric.key, metric.step, metric.timestamp, value, is_nan, run_id
            self._held[self._METRIC].append(row)
            self._held[self._LATEST_METRIC].append(row)

    def add_tags(self, run_id: str, tags: Mapping[str, str]) -> None:
        self._held[self._TAG] += [(key, value[:MAX_TAG_VAL_LENGTH], run_id) for key, value in tags.items()]
        if MLFLOW_RUN_NAME in tags:
            self._held[self._NAME].append((tags[MLFLOW_RUN_NAME], run_id))

    def commit(self) -> None:
        """All or nothing. Like the client, it refuses to write to a run that has been deleted."""
        if not (run_ids := {row[-1] for rows in self._held.values() for row in rows}):
            return
        existing = f"{self._file.as_uri()}?mode=rw"
        with closing(sqlite3.connect(existing, uri=True, timeout=20)) as database, database:
            for statement, rows in self._held.items():
                database.executemany(statement, rows)
                rows.clear()
            active = (
                "SELECT 1 FROM runs JOIN experiments USING (experiment_id) WHERE run_uuid = ? "
                "AND runs.lifecycle_stage = 'active' AND experiments.lifecycle_stage = 'active'"
            )
            if not all(database.execute(active, [run_id]).fetchone() for run_id in run_ids):
                raise MlflowException("A run has been deleted.")


def server_app(tracking_uri: str, artifacts: Path | None) -> Any:
    """The Flask app behind `mlflow server`. It reads these variables when it is imported."""
    os.environ["_MLFLOW_SERVER_FILE_STORE"] = tracking_uri
    os.environ["_MLFLOW_SERVER_ARTIFACT_ROOT"] = str(artifacts)
    from mlflow.server import app

    return app
