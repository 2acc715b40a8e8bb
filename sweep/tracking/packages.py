"""The packages that a store needs and that MLflow does not install: a database's driver, a cloud's client."""

from contextlib import suppress
from importlib.util import find_spec
from urllib.parse import urlsplit

import sqlalchemy
from mlflow import MlflowClient

from instaparam_core.errors import InputError
from sweep.process.environment import environment
from sweep.tracking import shared_database
from sweep.tracking.store import Store

_DRIVERS = {"psycopg": "'psycopg[binary]'", "psycopg2": "psycopg2-binary", "MySQLdb": "mysqlclient"}
# By the scheme of an artifact's address: the module that MLflow imports, and what installs it.
_CLIENTS = {
    **dict.fromkeys(("s3", "r2", "b2"), ("boto3", "boto3")),
    "gs": ("google.cloud.storage", "google-cloud-storage"),
    "wasbs": ("azure.storage.blob", "azure-storage-blob azure-identity"),
    "abfss": ("azure.storage.filedatalake", "azure-storage-file-datalake"),
    "sftp": ("pysftp", "pysftp"),
}
_ONE_SHORT_TRY = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "5",
    "PGCONNECT_TIMEOUT": "5",
}


def require_packages(store: Store, experiment: str) -> None:
    """Writes nothing to the store. One that cannot be reached passes, since the sweep goes on without it."""
    if store.file is not None:
        return
    if not store.is_a_server:
        _require_driver(store)
    location = ""
    with suppress(Exception), environment(_ONE_SHORT_TRY):
        location = _artifact_location(store, experiment)
    if fault := artifact_fault(location):
        raise InputError(f"MLflow at {store!r}: {fault}")


def artifact_fault(location: str) -> str | None:
    if (scheme := urlsplit(location).scheme) not in _CLIENTS:
        return None
    module, packages = _CLIENTS[scheme]
    with suppress(ModuleNotFoundError):  # of a package above it
        if find_spec(module):
            return None
    return f"it keeps artifacts at {scheme}://, which takes {module}. Install that: pip install {packages}"


def _require_driver(store: Store) -> None:
    url = sqlalchemy.make_url(store.uri)
    try:
        url.get_dialect().import_dbapi()
    except sqlalchemy.exc.NoSuchModuleError:
        raise InputError(f"MLflow at {store!r}: SQLAlchemy has no driver for {url.drivername}.") from None
    except ImportError as error:
        module = error.name or url.get_driver_name()
        raise InputError(
            f"MLflow at {store!r}: its driver, {module}, cannot be imported. "
            f"Install it: pip install {_DRIVERS.get(module, module)}"
        ) from None


def _artifact_location(store: Store, name: str) -> str:
    """On a server, a new experiment's artifacts go where those of MLflow's own, Default, do."""
    if not store.is_a_server and not shared_database.is_ready(store.uri):
        return ""
    client = MlflowClient(store.uri)
    experiment = client.get_experiment_by_name(name)
    if experiment is None and store.is_a_server:
        experiment = client.get_experiment("0")
    return str(experiment.artifact_location) if experiment else ""
