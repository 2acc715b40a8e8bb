"""Every use of MLflow's private code and tables. pyproject.toml bounds MLflow for them."""

import os
import sqlite3
from functools import cache
from pathlib import Path
from typing import Any

import sqlalchemy
from alembic.script import ScriptDirectory
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.store.db import utils
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

from sweep.process.environment import environment

SWEEP_MARK = "mlflow.instaparam.sweep."
"""Followed by a sweep's id, it is a tag of the experiment that has its runs."""

# By default, one attempt on a database that is down takes 101 s. The mirror retries by itself.
utils.MAX_RETRY_COUNT = 1


@cache
def _revisions() -> list[str]:
    """The latest comes first."""
    scripts = ScriptDirectory.from_config(utils._get_alembic_config(db_url=""))
    return [script.revision for script in scripts.walk_revisions()]


def latest_revision() -> str:
    return _revisions()[0]


def migrations_since(revision: str | None) -> int | None:
    """None for a revision that this MLflow does not know."""
    return _revisions().index(revision) if revision in _revisions() else None


def revision_of(engine: sqlalchemy.Engine) -> str | None:
    revision: str | None = utils._get_schema_version(engine)
    return revision


def has_tables(engine: sqlalchemy.Engine) -> bool:
    return sqlalchemy.inspect(engine).has_table("experiments") or revision_of(engine) is not None


def holds_only_others_work(database: sqlite3.Connection) -> bool:
    """Whether it has runs or experiments, and no sweep was ever mirrored to it."""
    (found,) = database.execute(
        "SELECT (EXISTS (SELECT * FROM runs) OR EXISTS (SELECT * FROM experiments WHERE experiment_id)) "
        "AND NOT EXISTS (SELECT * FROM experiment_tags WHERE key LIKE ?)",
        [f"{SWEEP_MARK}%"],
    ).fetchone()
    return bool(found)


def engine_of_one_connection(uri: str) -> sqlalchemy.Engine:
    with environment({"MLFLOW_SQLALCHEMYSTORE_POOLCLASS": "StaticPool"}):
        engine: sqlalchemy.Engine = utils.create_sqlalchemy_engine(uri)
    engine.pool._pre_ping = False  # PostgreSQL's ping switches to autocommit, which a transaction refuses
    return engine


def migrate(engine: sqlalchemy.Engine) -> None:
    """Creates MLflow's tables, or brings them up to this release."""
    utils._initialize_tables(engine)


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
