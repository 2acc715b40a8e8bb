"""The SQLite file that is a sweep's own MLflow store: creates it, repairs it, and follows it when it moves.

It is kept where it can be, since it also holds the notes and views that people made in the UI.
"""

import sqlite3
from contextlib import closing, suppress
from functools import cache
from pathlib import Path

import sqlalchemy

from sweep.store.files import write_file
from sweep.tracking import mlflow_internals

_BUSY_SECONDS = 30
_SIGNS_OF_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")


def uri_of(file: Path) -> str:
    return sqlalchemy.URL.create("sqlite", database=str(file)).render_as_string()


def make_usable(file: Path) -> None:
    """Leaves a database that this release of MLflow opens. One beyond repair is set aside."""
    mlflow_internals.close_connections(uri_of(file))
    content = None
    if file.exists():
        revision = _revision_if_sound(file)
        if revision == mlflow_internals.latest_revision():
            return
        if revision is not None:  # MLflow refuses the tables of any other release
            with suppress(Exception):  # a newer release's cannot be migrated
                content = _migrated(file)
        if content is None:
            file.replace(file.with_name(f"{file.name}.damaged"))
    file.with_name(f"{file.name}-journal").unlink(missing_ok=True)  # SQLite would apply it to the new file
    write_file(file, content or _empty())


def is_anothers(file: Path) -> bool:
    """Whether someone has put a store of their own, or a link to one, in the place of ours."""
    if file.is_symlink() or not file.exists():
        return file.is_symlink()
    with suppress(sqlite3.DatabaseError), closing(sqlite3.connect(file, timeout=_BUSY_SECONDS)) as database:
        return mlflow_internals.holds_only_others_work(database)
    return False


def point_at(file: Path, artifacts: Path) -> None:
    """MLflow stores absolute paths, so a directory that was moved or copied would show no artifacts."""
    with closing(sqlite3.connect(file, timeout=_BUSY_SECONDS)) as database, database:
        mlflow_internals.relocate_artifacts(database, artifacts)


def _revision_if_sound(file: Path) -> str | None:
    try:
        with closing(sqlite3.connect(file, timeout=_BUSY_SECONDS)) as database:
            if database.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                return None
            row = database.execute("SELECT version_num FROM alembic_version").fetchone()
            return row[0] if row else None
    except sqlite3.DatabaseError as error:
        if not error.sqlite_errorname.startswith(_SIGNS_OF_DAMAGE):
            raise  # busy, read-only or out of space: the file itself may be sound
        return None


@cache
def _empty() -> bytes:
    return _migrated(None)


def _migrated(file: Path | None) -> bytes:
    """In memory, since MLflow migrates in many steps, and cannot open a file in which they were cut short."""
    with closing(sqlite3.connect(":memory:")) as memory:
        if file is not None:
            with closing(sqlite3.connect(file, timeout=_BUSY_SECONDS)) as old:
                old.backup(memory)
        engine = sqlalchemy.create_engine(
            "sqlite://", creator=lambda: memory, poolclass=sqlalchemy.StaticPool
        )
        mlflow_internals.migrate(engine)
        return memory.serialize()
