"""The packages that a store needs and that MLflow does not install: a database's driver, a cloud's client."""

from contextlib import suppress
from importlib import import_module
from urllib.parse import urlsplit

import sqlalchemy
from mlflow import MlflowClient

from instaparam_core.errors import InputError
from sweep.process.environment import environment
from sweep.tracking import database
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
    package = None
    try:
        if not store.is_a_server:
            sqlalchemy.make_url(store.uri).get_dialect().import_dbapi()
        if client := _CLIENTS.get(urlsplit(_artifact_location(store, experiment)).scheme):
            module, package = client
            import_module(module)
    except sqlalchemy.exc.NoSuchModuleError:
        driver = sqlalchemy.make_url(store.uri).drivername
        raise InputError(f"MLflow at {store!r}: SQLAlchemy has no driver for {driver}.") from None
    except ImportError as error:
        raise InputError(
            f"MLflow at {store!r} needs {error.name} to keep its {'artifacts' if package else 'runs'}. "
            f"Install it: pip install {package or _DRIVERS.get(str(error.name), error.name)}"
        ) from None


def _artifact_location(store: Store, name: str) -> str:
    """On a server, a new experiment's artifacts go where those of MLflow's own, Default, do."""
    with suppress(Exception), environment(_ONE_SHORT_TRY):
        if store.is_a_server or database.is_current(store.uri):
            client = MlflowClient(store.uri)
            if experiment := client.get_experiment_by_name(name):
                return str(experiment.artifact_location)
            if store.is_a_server:
                return str(client.get_experiment("0").artifact_location)
    return ""
