"""Real sweeps, tracked on a real `mlflow server`."""

import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from mlflow import MlflowClient

import sweep
from sweep.display.live import LiveView
from sweep.process.environment import environment
from tests.commands import COMMAND, instaparam, wait_until
from tests.sweeps.toy import assert_whole, logged, toy_spec
from tests.sweeps.tracking.fabricated import contents, runs_of
from tests.sweeps.tracking.processes import MlflowServer, running, sweeping

pytestmark = pytest.mark.system


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = MlflowServer(tmp_path_factory.mktemp("server"))
    try:
        server.start()
        yield server
    finally:
        server.stop()


class GatedSweep:
    """One trial at a time. Each but trial 0 waits before its third task while `gate` exists."""

    def __init__(self, folder, name, trials):
        search = {"trials": trials, "pruner": "none", "max_concurrent": 1}
        self._spec, self._name = toy_spec(folder, name=name, search=search), name
        self.out, self.log, self.gate, self._tasks = (
            folder / part for part in ("out", "log", "gate", "tasks")
        )
        self.gate.touch()

    def sweeping(self, **options):
        return sweeping(self._spec, self.gate, out=self.out, **options)

    def running(self, *flags, **variables):
        """With Ray, and in a new Python, since Ray keeps the command line of its driver."""
        variables |= {"TOY_GATE": str(self.gate), "TOY_LOG": str(self._tasks)}
        arguments = ["sweep", self._spec, "--out", self.out, *flags]
        return running(*arguments, log=self.log, command=COMMAND, env=variables)

    def is_at_gate(self, number):
        return len(logged(self._tasks)) == 5 * number + 3

    def let_through(self, number):
        self.gate.unlink()
        wait_until(lambda: not self.is_at_gate(number))
        self.gate.touch()

    def wait_at_gate(self, number, uri):
        """Gives the runs of the trials up to that one, once the server has all that there is of them."""

        def mirrored():
            client = MlflowClient(uri)
            if experiment := client.get_experiment_by_name(self._name):
                runs = client.search_runs([experiment.experiment_id], "metrics.`accuracy/task_2` >= 0")
                return len(runs) == number + 1 and runs
            return None

        wait_until(lambda: self.is_at_gate(number))
        return wait_until(mirrored)


@pytest.fixture
def warnings(monkeypatch, quick_pictures):
    """Those about MLflow."""
    said = []
    monkeypatch.setattr(LiveView, "warn", lambda _, text: said.extend([text] * ("MLflow" in text)))
    return said


def test_training_goes_on_while_the_server_is_down(server, tmp_path, warnings):
    toy = GatedSweep(tmp_path, "outage", trials=3)
    with toy.sweeping(tracking_uri=server.uri, overrides={"params.seconds_a_task": 0.25}):
        toy.wait_at_gate(1, server.uri)
        server.stop()
        try:
            toy.let_through(1)
            wait_until(lambda: warnings and toy.is_at_gate(2))
            assert sweep.status(toy.out).trials[1].state == "complete"
        finally:
            server.start()
        toy.wait_at_gate(2, server.uri)  # the mirror catches up with no new result to prompt it

    (warning,) = warnings
    assert "Training goes on" in warning
    assert_whole(toy.out, 3, server.uri)


def test_runs_that_are_deleted_mid_sweep_come_back(server, tmp_path, warnings):
    toy = GatedSweep(tmp_path, "deleted", trials=3)
    with environment({"MLFLOW_TRACKING_URI": server.uri}), toy.sweeping():
        for run in toy.wait_at_gate(1, server.uri):
            MlflowClient(server.uri).delete_run(run.info.run_id)

    assert warnings == ["runs of this sweep had been deleted in MLflow, and were restored."]
    assert_whole(toy.out, 3, server.uri)
    assert not (toy.out / "mlflow.db").exists()

    instaparam("sync", toy.out)
    assert contents(toy.out) == contents(toy.out, server.uri)


def test_sync_rebuilds_a_sweep_on_another_server(server, original, mirrored):
    instaparam("sync", mirrored.path, "--tracking-uri", server.uri)
    sweep.sync(mirrored.path, tracking_uri=server.uri)
    assert contents(mirrored.path, server.uri) == contents(original.path)
    client, parent, trials = runs_of(mirrored.path, server.uri)
    assert "report.html" in [file.path for file in client.list_artifacts(parent.info.run_id)]
    assert "accuracy_matrix.png" in [file.path for file in client.list_artifacts(trials[2].info.run_id)]


def holding_a_secret(folder):
    found = []
    for path in folder.rglob("*"):
        with suppress(OSError):  # sockets, and logs that come and go
            found += [path.name] if path.is_file() and b"hunter" in path.read_bytes() else []
    return found


@pytest.fixture(scope="module")
def with_secrets(server, tmp_path_factory):
    """A sweep that was given secrets in all three ways, and Ray's logs that held one while it ran."""
    toy = GatedSweep(tmp_path_factory.mktemp("secrets"), "secrets", trials=2)
    uri = server.uri.replace("://", "://me:hunter-in-uri@")
    variables = {"MLFLOW_TRACKING_PASSWORD": "hunter-password", "MLFLOW_TRACKING_TOKEN": "hunter-token"}
    # Not under pytest's folder, since the paths of Ray's sockets must be short.
    with (
        tempfile.TemporaryDirectory() as ray_folder,
        toy.running("--tracking-uri", uri, RAY_TMPDIR=ray_folder, **variables) as driver,
    ):
        toy.wait_at_gate(1, server.uri)
        assert list(Path(ray_folder).rglob("raylet.out"))
        ray_logs = holding_a_secret(Path(ray_folder))
        toy.gate.unlink()
        assert driver.wait() == 0, toy.log.read_text()
    return toy, ray_logs


def test_secrets_reach_no_output_file_export_or_run(server, with_secrets):
    toy, _ = with_secrets
    for suffix in ("yaml", "json", "csv", "md"):
        sweep.export(toy.out, toy.out.with_name(f"export.{suffix}"))
    client, parent, _ = runs_of(toy.out, server.uri)
    client.download_artifacts(parent.info.run_id, "", str(toy.out.parent))
    assert holding_a_secret(toy.out.parent) == []
    assert "hunter" not in str(contents(toy.out, server.uri))
    assert_whole(toy.out, 2, server.uri)


def test_secrets_reach_no_log_of_ray(with_secrets):
    assert with_secrets[1] == []
