"""A database that others use too. It is built if it is new, and otherwise its tables are never changed.

Left to itself, MLflow migrates any database that lacks one of its tables, after which the owner's older
MLflow cannot open it. It also builds a new one in many commits, and without a lock.
"""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import mlflow
import sqlalchemy

from sweep.messages import SweepError, counted
from sweep.tracking import mlflow_internals

_BUSY_SECONDS = 60
# Each begins a transaction that admits one builder. MySQL cannot take back a change to its tables.
_ONE_BUILDER = {
    "sqlite": "BEGIN IMMEDIATE",
    "postgresql": "SELECT pg_advisory_xact_lock(hashtext('instaparam builds the tables of MLflow'))",
}


def prepare(uri: str, shown: str) -> None:
    """Leaves a database that MLflow opens without changing its tables, or raises."""
    url = sqlalchemy.make_url(uri)
    if url.get_backend_name() == "sqlite":
        Path(url.database or "").parent.mkdir(parents=True, exist_ok=True)
    with _engine(uri) as engine:
        if not mlflow_internals.has_tables(engine) and engine.name in _ONE_BUILDER:
            with _one_transaction(engine):
                if not mlflow_internals.has_tables(engine):
                    mlflow_internals.migrate(engine)
        if mlflow_internals.has_tables(engine):
            require_our_revision(mlflow_internals.revision_of(engine), shown)


def is_ready(uri: str) -> bool:
    """Whether MLflow could read it without building or migrating anything."""
    url = sqlalchemy.make_url(uri)
    if url.get_backend_name() == "sqlite" and not Path(url.database or "").exists():
        return False
    with _engine(uri) as engine:
        return mlflow_internals.revision_of(engine) == mlflow_internals.latest_revision()


def require_our_revision(revision: str | None, shown: str) -> None:
    if revision == (ours := mlflow_internals.latest_revision()):
        return
    serve = "Have its owner serve it with `mlflow server`, and give --tracking-uri that address"
    if behind := mlflow_internals.migrations_since(revision):
        origin, by = "an older MLflow", f", {counted(behind, 'migration')} later"
        advice = (
            f"{serve}. Or, once all its users have this MLflow, back it up and run: "
            f"mlflow db upgrade {shlex.quote(shown)}"
        )
    else:
        origin, by, advice = "a newer MLflow, or another program", "", f"{serve}, or name a new database."
    raise SweepError(
        f"its tables are from {origin} (schema {revision}), and this is MLflow {mlflow.__version__} "
        f"(schema {ours}{by}). It was left as it is. {advice}"
    )


@contextmanager
def _engine(uri: str) -> Iterator[sqlalchemy.Engine]:
    """It has one connection, and does not retry."""
    engine = mlflow_internals.engine_of_one_connection(uri)
    try:
        if engine.name == "sqlite":
            with engine.connect() as connection:
                connection.exec_driver_sql(f"PRAGMA busy_timeout = {1000 * _BUSY_SECONDS}")
        yield engine
    finally:
        engine.dispose()


@contextmanager
def _one_transaction(engine: sqlalchemy.Engine) -> Iterator[None]:
    """Holds back the commits of MLflow's migrations, so that all of them take effect or none."""
    with engine.begin() as connection:
        connection.exec_driver_sql(_ONE_BUILDER[engine.name])
        with mock.patch.object(engine.dialect, "do_commit"), mock.patch.object(engine.dialect, "do_rollback"):
            yield
