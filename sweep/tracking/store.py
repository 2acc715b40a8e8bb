"""Opens an MLflow store: the SQLite file in a sweep directory, or whatever a tracking URI names."""

import os
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from urllib.parse import quote, urlsplit

import sqlalchemy
from mlflow import MlflowClient
from mlflow.store.db.utils import _initialize_tables

from instaparam_core.errors import InputError
from sweep.secrets import redact
from sweep.store.directory import SweepDirectory

_SERVERS = ("http", "https", "databricks")
_DATABASES = ("sqlite", "postgresql", "mysql", "mssql")


@dataclass(frozen=True)
class Store:
    uri: str
    artifacts: Path | None
    """Where artifacts go. None leaves that to a server; MLflow's default would be ./mlruns."""
    file: Path | None = None
    """The database, if it is ours to create and mend."""

    @classmethod
    def in_folder(cls, folder: Path) -> Self:
        file = folder / "mlflow.db"
        return cls(f"sqlite:///{quote(str(file))}", folder / "mlartifacts", file)

    @classmethod
    def chosen(cls, directory: SweepDirectory, tracking_uri: str | None) -> Self:
        uri = tracking_uri or os.environ.get("MLFLOW_TRACKING_URI")
        if not uri:
            return cls.in_folder(directory.path)
        try:
            scheme = "databricks" if uri == "databricks" else urlsplit(uri).scheme.partition("+")[0]
        except ValueError:
            scheme = ""
        if scheme not in _SERVERS + _DATABASES:
            shown = redact(uri if "://" in uri else f"://{uri}").removeprefix("://")
            raise InputError(
                f"{'--tracking-uri' if tracking_uri else 'MLFLOW_TRACKING_URI'}: {shown} is neither a "
                "server nor a database. Write it as http://host:5000 or sqlite:////path/mlflow.db."
            )
        return cls(uri, None if scheme in _SERVERS else directory.artifacts)

    def __repr__(self) -> str:
        return str(self.file) if self.file else redact(self.uri)

    def connect(self) -> MlflowClient:
        if self.file is not None and self.artifacts is not None:
            if self.file.exists():
                _follow_move(self.file, self.artifacts)
            if not self.file.exists():
                _create(self.file)
        return MlflowClient(self.uri)


def _create(file: Path) -> None:
    """MLflow makes its tables in many steps, and cannot open a database in which they were cut short."""
    draft = file.with_name(f".{file.name}.draft")
    for stale in (draft, *(path.with_name(f"{path.name}-journal") for path in (draft, file))):
        stale.unlink(missing_ok=True)
    engine = sqlalchemy.create_engine(sqlalchemy.URL.create("sqlite", database=str(draft)))
    try:
        _initialize_tables(engine)
    finally:
        engine.dispose()
    draft.replace(file)


def _follow_move(file: Path, artifacts: Path) -> None:
    """MLflow stores absolute paths, so a directory that was moved or copied would show no artifacts.

    The paths are rewritten in place, which keeps the notes that people made in the UI. A database
    that is damaged is set aside, to be built again.
    """
    try:
        with closing(sqlite3.connect(file, timeout=30)) as database, database:
            here = artifacts.as_uri()
            query = "SELECT experiment_id, artifact_location FROM experiments WHERE artifact_location LIKE ?"
            for experiment, before in database.execute(query, [f"%/{artifacts.name}"]).fetchall():
                if before != here:
                    database.execute(
                        "UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?",
                        [here, experiment],
                    )
                    database.execute(
                        "UPDATE runs SET artifact_uri = replace(artifact_uri, ?, ?) WHERE experiment_id = ?",
                        [before, here, experiment],
                    )
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorname not in ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR"):
            raise
        file.replace(file.with_name(f"{file.name}.damaged"))
