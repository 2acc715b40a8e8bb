"""Stores that belong to someone else: an older MLflow's database, PostgreSQL, and a server with accounts."""

import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.sweeps.tracking.processes import MlflowServer, free_port

_OLDER = Path(sys.prefix, "older-mlflow")
ADMIN = {"MLFLOW_TRACKING_USERNAME": "admin", "MLFLOW_TRACKING_PASSWORD": secrets.token_hex(12)}


def older_mlflow(uri, statement):
    """What a statement prints, with `client` as MLflow 2.22's on that store."""
    if not _OLDER.is_dir():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs `make install`")
    program = (
        f"import mlflow; assert mlflow.__version__ < '3'; client = mlflow.MlflowClient({uri!r}); {statement}"
    )
    with tempfile.TemporaryDirectory() as folder:
        env = os.environ | {"PYTHONPATH": str(_OLDER)}
        return subprocess.check_output([sys.executable, "-c", program], env=env, cwd=folder, text=True)


@contextmanager
def postgres():
    """The address of a new server, without a database's name."""
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin"))
    if not found:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(
            "needs PostgreSQL: see .ci/install-system"
        )
    user, port = "postgres" if os.geteuid() == 0 else None, free_port()  # it refuses to run as root

    with tempfile.TemporaryDirectory(dir="/tmp") as folder:

        def run(program, *arguments):
            command = [found[-1] / program, "--pgdata", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        if user:
            shutil.chown(folder, user)
        run("initdb", "--auth=trust", "--username=lab", "--no-sync")
        run("pg_ctl", "start", f"--log={folder}/log", f"--options=-F -h 127.0.0.1 -p {port} -k {folder}")
        try:
            yield f"postgresql://lab@127.0.0.1:{port}"
        finally:
            run("pg_ctl", "stop", "--mode=immediate")


def server_with_accounts(folder):
    env = {
        "MLFLOW_AUTH_ADMIN_PASSWORD": ADMIN["MLFLOW_TRACKING_PASSWORD"],
        "MLFLOW_FLASK_SERVER_SECRET_KEY": secrets.token_hex(16),
        "MLFLOW_AUTH_CONFIG_PATH": str(folder / "auth.ini"),
    }
    settings = ["default_permission = READ", "database_uri = sqlite:///auth.db", "admin_username = admin"]
    settings.append("auth_cache_ttl_seconds = 600")  # or each request would hash the password
    (folder / "auth.ini").write_text("\n".join(["[mlflow]", *settings]))
    return MlflowServer(folder, {"app-name": "basic-auth"}, env)
