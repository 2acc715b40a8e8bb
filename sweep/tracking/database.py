"""Prepares a database before MLflow's client opens it.

Left to itself, the client migrates any database that lacks one of its tables, after which the owner's older
MLflow cannot open it. It also builds a new one in many commits and without a lock, so that a kill or a
second process can leave it unusable. Here only a sweep's own file is migrated, and always in one transaction.
"""

import sqlite3
from contextlib import suppress
from functools import cache
from pathlib import Path

import mlflow
import sqlalchemy
from alembic.runtime.migration import MigrationContext
from alembic.util import CommandError

from sweep.messages import SweepError
from sweep.store.files import write_file
from sweep.tracking import mlflow_internals
from sweep.tracking.mlflow_internals import connected, latest_revision

_SIGNS_OF_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")
# Each admits one builder until its transaction ends. MySQL cannot take back a change to its tables.
_LOCKS = {
    "sqlite": "BEGIN IMMEDIATE",
    "postgresql": "SELECT pg_advisory_xact_lock(hashtext('instaparam builds the tables of MLflow'))",
}


def uri_of(file: Path) -> str:
    return sqlalchemy.URL.create("sqlite", database=str(file)).render_as_string()


def is_current(uri: str) -> bool:
    """Whether the client can read it without creating or migrating anything."""
    url = sqlalchemy.make_url(uri)
    if url.get_backend_name() == "sqlite" and not Path(url.database or "").exists():
        return False
    with suppress(sqlalchemy.exc.DatabaseError), connected(uri) as connection:
        return _revision(connection) == latest_revision()
    return False


def is_anothers(file: Path) -> bool:
    """Whether someone has put a store of their own, or a link to one, in the place of a sweep's."""
    if file.is_symlink() or not file.exists():
        return file.is_symlink()
    with suppress(sqlalchemy.exc.DatabaseError), connected(uri_of(file)) as connection:
        return mlflow_internals.holds_only_others_work(connection)
    return False


def prepare_shared(uri: str) -> None:
    """Builds a database that others use too if it is new, and refuses it if another MLflow built it."""
    if (url := sqlalchemy.make_url(uri)).get_backend_name() == "sqlite":
        Path(url.database or "").parent.mkdir(parents=True, exist_ok=True)
    with connected(uri) as connection:
        if not _has_tables(connection) and (lock := _LOCKS.get(connection.dialect.name)):
            connection.exec_driver_sql(lock)
            if not _has_tables(connection):
                mlflow_internals.migrate(connection)
        if _has_tables(connection) and (theirs := _revision(connection)) != latest_revision():
            raise SweepError(
                f"its tables are from another version of MLflow (schema {theirs}), and this is MLflow "
                f"{mlflow.__version__} (schema {latest_revision()}). It was left as it is. "
                "Have its owner serve it with `mlflow server`, and give --tracking-uri that address."
            )


def prepare_own(file: Path) -> None:
    """Keeps a sweep's own file where that is possible, since it also holds the notes made in the UI."""
    mlflow_internals.close_connections(uri_of(file))
    if file.exists() and not _made_current(file):
        file.replace(file.with_name(f"{file.name}.damaged"))
    if not file.exists():
        file.with_name(f"{file.name}-journal").unlink(missing_ok=True)  # SQLite would apply it to the new one
        write_file(file, _empty())


def _made_current(file: Path) -> bool:
    """Migrates an older file. False stands for one that is damaged, or from a newer MLflow."""
    try:
        with connected(uri_of(file)) as connection:
            if connection.exec_driver_sql("PRAGMA quick_check(1)").scalar() != "ok":
                return False
            if (revision := _revision(connection)) not in (None, latest_revision()):
                connection.exec_driver_sql(_LOCKS["sqlite"])
                mlflow_internals.migrate(connection)
            return revision is not None
    except CommandError:  # alembic does not know its revision
        return False
    except sqlalchemy.exc.DatabaseError as error:
        if isinstance(error.orig, sqlite3.Error) and error.orig.sqlite_errorname.startswith(_SIGNS_OF_DAMAGE):
            return False
        raise  # busy, read-only or out of space: the file itself may be sound


@cache
def _empty() -> bytes:
    with sqlalchemy.create_engine("sqlite://").begin() as connection:
        mlflow_internals.migrate(connection)
        return bytes(connection.connection.serialize())


def _has_tables(connection: sqlalchemy.Connection) -> bool:
    return sqlalchemy.inspect(connection).has_table("experiments") or _revision(connection) is not None


def _revision(connection: sqlalchemy.Connection) -> str | None:
    return MigrationContext.configure(connection).get_current_revision()
