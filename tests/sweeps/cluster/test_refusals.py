"""What is refused without a cluster: addresses, storage and submissions."""

import json
import pickle
import shlex
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import sweep
from sweep.cluster.head import joinable_address
from sweep.cluster.storage import check_storage_option
from sweep.cluster.submitting import entrypoint
from sweep.runner.ray_internals import own_token
from sweep.store.checkpoints import Checkpoints
from tests.sweeps.toy import toy_spec


@pytest.fixture(autouse=True)
def _a_token_and_no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with own_token():
        yield


@pytest.fixture
def closed():
    """An address that is ours, and where nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


def test_an_unreachable_head_is_refused_before_anything_is_written(tmp_path, closed):
    with pytest.raises(sweep.InputError, match=f"--address {closed}: nothing answers there"):
        sweep.sweep(toy_spec(tmp_path), out=tmp_path / "out", address=closed)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("address", ["", "local", "head:port", "[::1", "ray://head:10001", "me:pw@head:6379"])
def test_a_malformed_address_is_refused(address):
    with pytest.raises(sweep.InputError, match="give the head's HOST:PORT"):
        joinable_address(address)


@pytest.mark.parametrize(
    "storage",
    [
        "s3://key:hunter2@bucket/prefix",
        "s3://key:hunter2/more@bucket",
        "s3://bucket?secret_key=hunter2",
        "s3://bucket?hunter2",
        "s3://bucket?endpoint_override=http://key:hunter2@server",
        "s3://key:hunter2/prefix",
        "s3:///hunter2",
        "s3://bucket?scheme=hunter2",
        "gs://hunter2",
    ],
)
def test_a_bad_storage_uri_is_refused_without_being_repeated(storage):
    with pytest.raises(sweep.InputError, match="--storage") as refusal:
        check_storage_option(storage)
    assert "hunter2" not in str(refusal.value)


def test_a_storage_folder_that_cannot_be_made_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(sweep.InputError, match="This machine cannot keep checkpoints in"):
        sweep.sweep(toy_spec(tmp_path), out=tmp_path / "out", storage=str(tmp_path / "file/below"))
    assert not (tmp_path / "out").exists()


def test_a_worker_that_does_not_see_the_marker_writes_nothing(tmp_path):
    checkpoints = Checkpoints(str(tmp_path / "shared"))
    with checkpoints.marked():
        on_a_worker = pickle.loads(pickle.dumps(checkpoints))
        on_a_worker.save("first", "run", {})
        (tmp_path / "shared").rename(tmp_path / "unmounted")
        with pytest.raises(OSError, match="does not see the file that the driver wrote"):
            on_a_worker.save("second", "run", {})
    assert not (tmp_path / "shared").exists()


def test_a_bad_spec_is_refused_before_the_cluster_is_asked(tmp_path, closed):
    with pytest.raises(sweep.InputError, match="Did you mean decay"):
        sweep.submit(toy_spec(tmp_path), address=f"http://{closed}", out="/a", overrides=["params.decya=0"])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"out": "sweeps/toy"}, "--out sweeps/toy: give a folder on the cluster"),
        ({"storage": "checkpoints"}, "--storage checkpoints: give a folder on the cluster"),
        ({"storage": "s3://key:hunter2@bucket"}, "keys in the URI"),
        ({"tracking_uri": "https://me:hunter2@mlflow"}, "a password or a token in it"),
        ({"tracking_uri": "https://mlflow?token=hunter2"}, "a password or a token in it"),
        ({"tracking_uri": "sqlite:///mlflow.db"}, "give a server that the head can reach"),
        ({"address": "head:6379"}, "give the dashboard's URL"),
        ({}, "no Ray dashboard answers there"),
    ],
)
def test_a_submission_that_cannot_work_is_refused(tmp_path, closed, options, expected):
    with pytest.raises(sweep.InputError, match=expected) as refusal:
        sweep.submit(toy_spec(tmp_path), **{"address": f"http://{closed}", "out": "/sweeps/toy"} | options)
    assert "hunter2" not in str(refusal.value)


def test_a_cluster_with_another_ray_is_refused(tmp_path):
    class OldDashboard(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"ray_version": "2.40.0"}).encode())

    with HTTPServer(("127.0.0.1", 0), OldDashboard) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            with pytest.raises(sweep.InputError, match=r"the cluster has Ray 2\.40\.0"):
                sweep.submit(toy_spec(tmp_path), address=f"http://127.0.0.1:{server.server_port}", out="/a")
        finally:
            server.shutdown()


def test_the_heads_shell_passes_paths_and_uris_on_unchanged():
    out, storage = "~/my sweeps/$toy; true", "s3://bucket/a?region=b&scheme=http"
    assert shlex.split(entrypoint(out, storage, None))[-4:] == ["--out", out, "--storage", storage]
