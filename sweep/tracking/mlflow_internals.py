"""Every use of MLflow's private code and tables. pyproject.toml bounds MLflow for them."""

import os
import sqlite3
from functools import cache
from pathlib import Path
from typing import Any

import sqlalchemy
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.store.db.utils import _get_latest_schema_revision, _initialize_tables
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore


@cache
def latest_revision() -> str:
    return str(_get_latest_schema_revision())


def revision_of(database: sqlite3.Connection) -> str | None:
    row = database.execute("SELECT version_num FROM alembic_version").fetchone()
    return row[0] if row else None


def migrate(database: sqlite3.Connection) -> None:
    """Creates MLflow's tables, or brings them up to this release."""
    engine = sqlalchemy.create_engine("sqlite://", creator=lambda: database, poolclass=sqlalchemy.StaticPool)
    _initialize_tables(engine)


def close_connections(uri: str) -> None:
    """MLflow keeps its connections for as long as the process lives, also to a file that was replaced."""
    if (engine := SqlAlchemyStore._engine_map.get(uri)) is not None:
        engine.dispose()


def relocate_artifacts(database: sqlite3.Connection, artifacts: Path) -> None:
    here = artifacts.as_uri()
    # Experiment 0, "Default", is MLflow's own, and points at ./mlruns. A sweep may have its name.
    moved = database.execute(
        "SELECT experiment_id, artifact_location FROM experiments "
        "WHERE (artifact_location LIKE ? OR experiment_id = 0) AND artifact_location != ?",
        [f"%/{artifacts.name}", here],
    ).fetchall()
    for experiment, before in moved:
        database.execute(
            "UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?", [here, experiment]
        )
        if before.endswith(f"/{artifacts.name}"):
            database.execute(
                "UPDATE runs SET artifact_uri = replace(artifact_uri, ?, ?) WHERE experiment_id = ?",
                [before, here, experiment],
            )


def log_artifacts(folder: str, artifact_uri: str, tracking_uri: str) -> None:
    """MlflowClient's method remembers each run's folder, and would write a copied sweep's artifacts there."""
    get_artifact_repository(artifact_uri, tracking_uri).log_artifacts(folder)


def server_app(tracking_uri: str, artifacts: Path | None) -> Any:
    """The Flask app behind `mlflow server`. It reads these variables when it is imported."""
    os.environ["_MLFLOW_SERVER_FILE_STORE"] = tracking_uri
    os.environ["_MLFLOW_SERVER_ARTIFACT_ROOT"] = str(artifacts)
    from mlflow.server import app

    return app
