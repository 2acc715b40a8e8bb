"""What MLflow's public client cannot do, and so takes its private code or tables.

pyproject.toml bounds MLflow's version for this module.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from alembic import command
from mlflow.store.db import utils
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore
from sqlalchemy import Connection, text

SWEEP_MARK = "mlflow.instaparam.sweep."
"""Followed by a sweep's id, it is a tag of the experiment that has its runs."""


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


def server_app(tracking_uri: str, artifacts: Path | None) -> Any:
    """The Flask app behind `mlflow server`. It reads these variables when it is imported."""
    os.environ["_MLFLOW_SERVER_FILE_STORE"] = tracking_uri
    os.environ["_MLFLOW_SERVER_ARTIFACT_ROOT"] = str(artifacts)
    from mlflow.server import app

    return app
