"""`instaparam ui` as a process."""

import os
import shutil
import signal
import socket
import subprocess
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

import psutil
import pytest
from mlflow import MlflowClient

from sweep.tracking.store import Store
from tests.commands import COMMAND, wait_until
from tests.sweeps.toy import assert_whole, mlflow_runs, toy_spec
from tests.sweeps.tracking.fabricated import add_trial, empty_sweep, matrix
from tests.sweeps.tracking.processes import free_port, get, printed_address, sweeping, ui

pytestmark = pytest.mark.system


def origin(address):
    return address.partition("/#")[0]


def served_runs(address):
    client = MlflowClient(origin(address))
    experiments = [experiment.experiment_id for experiment in client.search_experiments()]
    return {run.info.run_name: run.info.run_id for run in client.search_runs(experiments)}


def serves_a_matrix(address):
    run = served_runs(address)["trial 2 (leads): validation, one seed"]
    picture = get(f"{origin(address)}/get-artifact", run_id=run, path="accuracy_matrix.png")
    return picture.content.startswith(b"\x89PNG")


def is_finished_in_mlflow(directory):
    with Store.in_folder(directory).writing():
        return {run.info.status for run in mlflow_runs(directory)[1]} == {"FINISHED"}


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_a_moved_sweep_is_served_on_loopback_until_ctrl_c(mirrored, tmp_path):
    moved, log = mirrored.path.rename(tmp_path / "50% a%20b déjà?"), tmp_path / "log"
    with ExitStack() as stack:
        with suppress(OSError):  # then something else has it
            stack.enter_context(socket.create_server(("127.0.0.1", 5000)))
        process, address = stack.enter_context(ui(moved, log=log))
        assert urlsplit(address).port != 5000
        assert serves_a_matrix(address)
        (server,) = psutil.Process(process.pid).children(recursive=True)
        assert {link.laddr.ip for link in server.net_connections()} == {"127.0.0.1"}
        assert get(f"{origin(address)}/ajax-api/3.0/mlflow/ui-telemetry").json()["disable_ui_telemetry"]

        os.killpg(process.pid, signal.SIGINT)  # as a terminal does
        assert process.wait() == 130
    assert not server.is_running()
    assert log.read_text().splitlines() == [
        "Loading 5 trials",
        address,
        "Open that in a browser. Ctrl-C stops the server.",
        "Stopped.",
    ]


def test_a_running_sweep_is_served_from_the_database_that_its_driver_keeps(tmp_path, quick_pictures, capsys):
    spec = toy_spec(tmp_path, search={"trials": 2, "pruner": "none"})
    out, gate = tmp_path / "out", tmp_path / "gate"
    gate.touch()
    with sweeping(spec, gate, out=out) as driver:
        wait_until((out / "sweep.json").exists)
        with ui(out, log=tmp_path / "ui.log") as (_, address):
            wait_until(lambda: "trial 1 (running): validation, one seed" in served_runs(address))
            gate.unlink()
            driver.result()
            # The server may have seen the driver's last moment, and puts that right at its next refresh.
            wait_until(lambda: is_finished_in_mlflow(out))
            assert_whole(out, 2)
            assert set(served_runs(address).values()) == {run.info.run_id for run in mlflow_runs(out)[1]}
    assert "Warning: MLflow" not in capsys.readouterr().err


def test_several_sweeps_are_kept_fresh_in_a_store_that_sigterm_removes(original, mirrored, tmp_path):
    other, port, log = empty_sweep(tmp_path / "other", "other"), free_port(), tmp_path / "log"
    (scratch := tmp_path / "scratch").mkdir()
    arguments = [original.path, mirrored.path, other.path, "--port", port]
    with other.locked(), ui(*arguments, log=log, env={"TMPDIR": str(scratch)}) as (process, address):
        assert urlsplit(address).port == port
        assert "toy: trial 2 (leads): validation, one seed" in served_runs(address)
        add_trial(other, 0, matrix(0.5, 0))
        wait_until(lambda: "other: trial 0 (start, leads): validation, one seed" in served_runs(address))
        (server,) = psutil.Process(process.pid).children(recursive=True)
        assert list(scratch.glob("instaparam-ui-*"))

    assert process.returncode == 143
    assert not server.is_running()
    assert not list(scratch.glob("instaparam-ui-*"))
    assert not other.mlflow_file.exists()
    assert f"{mirrored.path} is left out: it is a copy of {original.path}" in log.read_text()


def test_a_read_only_sweep_is_served_and_the_server_ends_with_a_killed_parent(mirrored, tmp_path):
    # Permissions do not bind root until it gives up this capability.
    as_user = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    if as_user and not shutil.which("setpriv"):
        pytest.skip("root needs setpriv to be refused anything")
    before, log = mirrored.mlflow_file.read_bytes(), tmp_path / "log"
    subprocess.run(["chmod", "-R", "a-w", mirrored.path], check=True)
    with log.open("w") as file:
        process = subprocess.Popen(
            [*as_user, *COMMAND, "ui", mirrored.path],
            stdout=file,
            stderr=file,
            env=os.environ | {"TMPDIR": str(tmp_path)},
        )
    try:
        address = printed_address(process, log)
        wait_until(lambda: serves_a_matrix(address))
        (server,) = psutil.Process(process.pid).children(recursive=True)
    finally:
        process.kill()
        process.wait()
        subprocess.run(["chmod", "-R", "u+w", mirrored.path], check=True)
    wait_until(lambda: has_ended(server))
    assert mirrored.mlflow_file.read_bytes() == before
