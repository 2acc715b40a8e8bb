"""The SQLite file that is a sweep's own MLflow store: creates it, mends it, and follows it when it moves.

It is kept where it can be, since it also holds the notes and views that people made in the UI.
"""

import sqlite3
from contextlib import closing, suppress
from functools import cache
from pathlib import Path

import sqlalchemy
from mlflow.store.db.utils import _get_latest_schema_revision, _initialize_tables
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

from sweep.store.files import write_file

_BUSY_SECONDS = 30
_SIGNS_OF_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")


def uri_of(file: Path) -> str:
    return sqlalchemy.URL.create("sqlite", database=str(file)).render_as_string()


def make_usable(file: Path) -> None:
    """Leaves a database that this release of MLflow opens. One beyond repair is set aside."""
    # MLflow keeps its connections for as long as the process lives, also to a file that was replaced.
    if (engine := SqlAlchemyStore._engine_map.get(uri_of(file))) is not None:
        engine.dispose()

    content = None
    if file.exists():
        revision = _revision_if_sound(file)
        if revision == _latest_revision():
            return
        if revision is not None:  # MLflow refuses the tables of any other release
            with suppress(Exception):  # a newer release's cannot be migrated
                content = _migrated(file)
        if content is None:
            file.replace(file.with_name(f"{file.name}.damaged"))
    file.with_name(f"{file.name}-journal").unlink(missing_ok=True)  # SQLite would apply it to the new file
    write_file(file, content or _empty())


def point_at(file: Path, artifacts: Path) -> None:
    """MLflow stores absolute paths, so a directory that was moved or copied would show no artifacts."""
    here = artifacts.as_uri()
    with closing(sqlite3.connect(file, timeout=_BUSY_SECONDS)) as database, database:
        # Experiment 0, "Default", is MLflow's own, and points at ./mlruns. A sweep may have its name.
        astray = database.execute(
            "SELECT experiment_id, artifact_location FROM experiments "
            "WHERE (artifact_location LIKE ? OR experiment_id = 0) AND artifact_location != ?",
            [f"%/{artifacts.name}", here],
        ).fetchall()
        for experiment, before in astray:
            database.execute(
                "UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?", [here, experiment]
            )
            if before.endswith(f"/{artifacts.name}"):
                database.execute(
                    "UPDATE runs SET artifact_uri = replace(artifact_uri, ?, ?) WHERE experiment_id = ?",
                    [before, here, experiment],
                )


def _revision_if_sound(file: Path) -> str | None:
    try:
        with closing(sqlite3.connect(file, timeout=_BUSY_SECONDS)) as database:
            if database.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                return None
            row = database.execute("SELECT version_num FROM alembic_version").fetchone()
    except sqlite3.DatabaseError as error:
        if not error.sqlite_errorname.startswith(_SIGNS_OF_DAMAGE):
            raise  # busy, read-only or out of space: the file itself may be sound
        return None
    return row[0] if row else None


@cache
def _latest_revision() -> str:
    return str(_get_latest_schema_revision())


@cache
def _empty() -> bytes:
    return _migrated(None)


def _migrated(file: Path | None) -> bytes:
    """In memory, since MLflow migrates in many steps, and cannot open a file in which they were cut short."""
    with closing(sqlite3.connect(":memory:")) as memory:
        if file is not None:
            with closing(sqlite3.connect(file, timeout=_BUSY_SECONDS)) as old:
                old.backup(memory)
        _initialize_tables(
            sqlalchemy.create_engine("sqlite://", creator=lambda: memory, poolclass=sqlalchemy.StaticPool)
        )
        return memory.serialize()
