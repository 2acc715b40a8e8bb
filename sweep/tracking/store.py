"""Opens an MLflow store: the SQLite file in a sweep directory, or whatever a tracking URI names."""

import getpass
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

import sqlalchemy
from mlflow import MlflowClient

from instaparam_core.errors import InputError
from sweep.messages import redact
from sweep.results import Results
from sweep.store.comparison import ComparisonDirectory
from sweep.store.folder import Folder
from sweep.store.locks import acquired
from sweep.tracking import database, mlflow_internals

_SERVERS = ("http", "https")
_LOCK_SECONDS = 100  # `ui` holds the lock while it draws
_DATABASES = ("sqlite", "postgresql", "mysql", "mssql")


@dataclass(frozen=True)
class Store:
    uri: str
    artifacts: Path | None
    """Where artifacts go. None leaves that to a server; MLflow's default would be ./mlruns."""
    file: Path | None = None
    """The database, if it is ours to create and repair."""

    @classmethod
    def in_folder(cls, folder: Path) -> Self:
        file = folder / "mlflow.db"
        return cls(database.uri_of(file), folder / "mlartifacts", file)

    @classmethod
    def home_of(cls, sweep: Folder) -> Self:
        """The store that a sweep is mirrored to by default. A comparison has one for all its sweeps."""
        comparison = ComparisonDirectory(sweep.path.parent.parent)
        return cls.in_folder(comparison.path if comparison.holds_a_comparison else sweep.path)

    @classmethod
    def chosen(cls, directory: Folder, tracking_uri: str | None) -> Self:
        uri = tracking_uri or os.environ.get("MLFLOW_TRACKING_URI") or database.uri_of(directory.mlflow_file)
        if fault := _fault(uri):
            source = "--tracking-uri" if tracking_uri else "MLFLOW_TRACKING_URI"
            raise InputError(f"{source}: {_shown(uri)} {fault}")
        if _scheme(uri) in _SERVERS:
            return cls(uri, None)
        if _scheme(uri) != "sqlite":
            return cls(uri, directory.artifacts)
        # Other sweeps may share this file, so their artifacts lie beside it and outlive any one of them.
        url = sqlalchemy.make_url(uri)
        file = Path(url.database or "").resolve()
        if file == directory.mlflow_file and not database.is_anothers(file):
            return cls.in_folder(directory.path)
        artifacts = file.with_name("mlartifacts")
        if artifacts.exists() and not os.access(artifacts, os.W_OK):  # another user has made it
            artifacts = file.with_name(f"mlartifacts-{getpass.getuser()}")
        return cls(url.set(database=str(file)).render_as_string(), artifacts)

    @property
    def is_a_server(self) -> bool:
        return self.artifacts is None

    def id_of(self, results: Results) -> str:
        """The id that tags a sweep's runs here.

        A copied sweep gets a new id for shared stores. Its own store, copied with it, keeps the old id.
        """
        copied_along = self.file is not None and results.directory.path.is_relative_to(self.file.parent)
        return results.manifest.id if copied_along else results.manifest.shared_id

    def __repr__(self) -> str:
        return str(self.file) if self.file else _shown(self.uri)

    @contextmanager
    def writing(self, *, wait: bool = True) -> Iterator[None]:
        """Admits one mirror to our own file, since two would each create every run. Raises HeldError."""
        if self.file is None:
            yield
            return
        lock = acquired(self.file.with_name(".mlflow.lock"), _LOCK_SECONDS if wait else 0)
        try:
            yield
        finally:
            lock.release()

    def connect(self) -> MlflowClient:
        """A client to write with."""
        if self.file is not None:
            database.prepare_own(self.file)
        elif not self.is_a_server:
            database.prepare_shared(self.uri)
        client = MlflowClient(self.uri)
        if self.file and self.artifacts:
            with mlflow_internals.connected(self.uri) as connection:
                mlflow_internals.relocate_artifacts(connection, self.artifacts)
        return client


def _shown(uri: str) -> str:
    """`redact` looks for addresses in running text, where they have a scheme and end at a space."""
    whole = uri.replace(" ", "%20")
    return redact(whole if "://" in whole else f"://{whole}").removeprefix("://")


def _scheme(uri: str) -> str:
    return uri.partition("://")[0].partition("+")[0] if "://" in uri else ""


def _fault(uri: str) -> str | None:
    if _scheme(uri) not in _SERVERS + _DATABASES:
        return (
            "is neither a server nor a database. Write it as http://host:5000 or sqlite:////path/mlflow.db."
        )
    if not _is_well_formed(uri):
        return "is not a well-formed address. In a password, write / as %2F, @ as %40 and the like."
    return None


def _is_well_formed(uri: str) -> bool:
    """Libraries quote pieces of a URI that they misread, in ways that `redact` cannot know."""
    try:
        if _scheme(uri) in _SERVERS:
            parts = urlsplit(uri)
            return bool(parts.hostname) and parts.port != 0 and uri.count("@") == parts.netloc.count("@")
        url = sqlalchemy.make_url(uri)
        return bool(url.database) and "@" not in (url.host or "")
    except (ValueError, sqlalchemy.exc.ArgumentError):
        return False
