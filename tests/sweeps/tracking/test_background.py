"""The mirror's thread, and what it says when MLflow fails."""

import base64
import socket
import threading
import traceback
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from mlflow.environment_variables import MLFLOW_HTTP_REQUEST_MAX_RETRIES, MLFLOW_HTTP_REQUEST_TIMEOUT

import sweep
from sweep.results import Results
from sweep.tracking import background
from sweep.tracking.background import BackgroundMirror
from sweep.tracking.mirror import Mirror
from sweep.tracking.store import Store
from tests.commands import wait_until
from tests.sweeps.tracking.fabricated import add_trial, matrix, runs_of, update
from tests.sweeps.tracking.processes import free_port


@pytest.fixture(autouse=True)
def _hurried(monkeypatch, quick_pictures):
    monkeypatch.setattr(background, "_PAUSE_SECONDS", 0.01)
    monkeypatch.setattr(background, "_RETRY_SECONDS", 0.01)


@pytest.fixture
def refusing_server():
    """Its host and port, and the credentials that it was sent."""
    credentials = []

    class Refuse(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            credentials.append(self.headers["Authorization"])
            self.send_error(401)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Refuse) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"127.0.0.1:{server.server_port}", credentials
        server.shutdown()


def test_a_running_trial_that_is_deleted_comes_back_with_one_warning(empty):
    def shown(rows, **changes):
        add_trial(empty, 0, rows, **changes)
        mirror.show(Results.of(empty, live=True))
        wait_until(
            lambda: any(
                run.data.tags.get("mlflow.instaparam.history", "").count(" ") == len(rows) for run in runs()
            )
        )

    def runs():
        return client.search_runs([parent.info.experiment_id])

    update(empty)
    (client, parent, _), warnings, rows = runs_of(empty.path), [], matrix(0.5, 0)
    mirror = BackgroundMirror(Store.in_folder(empty.path), empty.path, warnings.append)
    shown(rows[:1], state="running", ended_at=None)
    client.delete_run(runs_of(empty.path)[2][0].info.run_id)
    shown(rows)
    mirror.close([Results.read(empty.path)], None)

    assert warnings == ["runs of this sweep had been deleted in MLflow, and were restored."]
    assert [run.info.status for run in runs()] == ["FINISHED"] * 2


def test_a_run_that_is_deleted_during_the_first_look_is_not_taken_for_an_outage(empty, monkeypatch):
    def delete_once_and_draw(*arguments, **options):
        monkeypatch.setattr(Mirror, "draw", draw)
        client, _, trials = runs_of(empty.path)
        client.delete_run(trials[0].info.run_id)
        return draw(*arguments, **options)

    draw, warnings = Mirror.draw, []
    monkeypatch.setattr(Mirror, "draw", delete_once_and_draw)
    add_trial(empty, 0, matrix(0.5, 0))
    BackgroundMirror(Store.in_folder(empty.path), empty.path, warnings.append).close(
        [Results.read(empty.path)], None
    )
    assert warnings == ["runs of this sweep had been deleted in MLflow, and were restored."]


def test_a_server_that_stays_down_is_named_with_the_way_to_catch_up(original):
    port, warnings, results = free_port(), [], Results.read(original.path)
    mirror = BackgroundMirror(
        Store.chosen(original, f"http://me:hunter2@127.0.0.1:{port}"), original.path, warnings.append
    )
    mirror.show(results)
    wait_until(lambda: warnings)
    mirror.close([results], None)

    shown = f"http://***@127.0.0.1:{port}"
    assert warnings == [
        f"MLflow at {shown} cannot be written to. Training goes on, and MLflow is brought up to date when it "
        "can be. The cause: Connection refused.",
        f"MLflow is behind the sweep. To catch up: instaparam sync {original.path} --tracking-uri '{shown}'",
    ]


def test_a_server_that_never_answers_holds_nobody_up(original):
    warnings, results = [], Results.read(original.path)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        store = Store.chosen(original, f"http://127.0.0.1:{silent.getsockname()[1]}")
        mirror = BackgroundMirror(store, original.path, warnings.append)
        mirror.show(results)
        with silent.accept()[0]:
            mirror.show(results)
            mirror.close([results], 0)
            assert [warning.partition(".")[0] for warning in warnings] == ["MLflow is behind the sweep"]


def test_mlflow_does_not_retry_for_minutes():
    assert (MLFLOW_HTTP_REQUEST_MAX_RETRIES.get() + 1) * MLFLOW_HTTP_REQUEST_TIMEOUT.get() <= 30


@pytest.mark.parametrize(
    ("user", "variables", "sent"),
    [
        ("me:hunter2%2F@", {}, "Basic " + base64.b64encode(b"me:hunter2/").decode()),
        ("", {"USERNAME": "me", "PASSWORD": "hunter2"}, "Basic " + base64.b64encode(b"me:hunter2").decode()),
        ("", {"TOKEN": "hunter2"}, "Bearer hunter2"),
    ],
)
def test_credentials_reach_the_server_and_no_message(
    mirrored, refusing_server, monkeypatch, capfd, user, variables, sent
):
    address, credentials = refusing_server
    for name, value in variables.items():
        monkeypatch.setenv(f"MLFLOW_TRACKING_{name}", value)
    with pytest.raises(sweep.SweepError, match="401") as failure:
        sweep.sync(mirrored.path, tracking_uri=f"http://{user}{address}")
    assert set(credentials) == {sent}
    assert "hunter2" not in "".join([*traceback.format_exception(failure.value), *capfd.readouterr()])
