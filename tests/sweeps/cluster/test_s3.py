"""Checkpoints in SeaweedFS, for two nodes that share no folder."""

import json
import secrets
import sys
from types import SimpleNamespace

import pytest

import sweep
from tests.commands import wait_until
from tests.sweeps.cluster.clusters import (
    ADDRESS,
    SPEC,
    GatedSweep,
    files_holding,
    run_instaparam,
    start_head,
    start_worker,
    tasks_begun,
    write_spec,
)
from tests.sweeps.cluster.hosts import ADDRESSES, HOME, Network, require
from tests.sweeps.toy import assert_whole

pytestmark = pytest.mark.system

KEY, SECRET = secrets.token_hex(10), secrets.token_hex(20)
CREDENTIALS = HOME / ".aws/credentials"


def uri(bucket="sweeps", port=8333):
    return f"s3://{bucket}/lab?endpoint_override=http://{ADDRESSES['s3']}:{port}"


def give_keys(host):
    host.write(CREDENTIALS, f"[default]\naws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}\n")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    [weed] = require("weed")
    with Network(tmp_path_factory.mktemp("hosts")) as network:
        server, head = network.add("s3"), network.add("head")
        user = {"name": "lab", "credentials": [{"accessKey": KEY, "secretKey": SECRET}]}
        user["actions"] = [
            "Read",
            "Write",
            "List",
        ]  # for an admin, SeaweedFS makes any bucket that is missing
        server.write(HOME / "users.json", json.dumps({"identities": [user]}))
        options = [f"-ip={server.address}", f"-dir={HOME}", "-s3", "-s3.config=users.json"]
        options += ["-master.telemetry=false", "-master.volumeSizeLimitMB=16", "-volume.minFreeSpace=0"]
        server.start(weed, "server", *options, "-volume.max=100", log=server.disk / "weed.log")
        server.wait_for_port(8333)
        make_bucket = f"echo s3.bucket.create -name sweeps | {weed} shell -master={server.address}:9333"
        wait_until(lambda: "created bucket" in server.run("bash", "-c", make_bucket, expect=None))
        give_keys(head)
        write_spec(head)
        yield SimpleNamespace(network=network, server=server, head=head)


@pytest.fixture(scope="module")
def worker(site):
    start_head(site.head)
    return start_worker(site.network.add("worker"))


def test_a_node_without_keys_is_named(site, worker):
    worker.path(CREDENTIALS).unlink(missing_ok=True)
    arguments = ["sweep", SPEC, "--address", ADDRESS, "--storage", uri(), "--dry-run"]
    output = run_instaparam(site.head, *arguments, expect=2)
    assert "node worker (10.77.0.3) cannot keep checkpoints in s3://sweeps/lab/" in output
    assert "Its keys may be missing or wrong" in output


def test_a_stopped_sweep_resumes_from_checkpoints_in_the_bucket(site, worker, tmp_path):
    head = site.head
    give_keys(worker)
    with GatedSweep(site.network, head, "s3", "--storage", uri(), trials=3, parent=HOME) as gated:
        held = gated.held(2)
        gated.terminate()
        for host in (head, worker):
            wait_until(lambda host=host: not host.processes("ray::JobTrainable"))
        assert not (gated.directory / "checkpoints").exists()
        gated.launch()
        gated.finish()

    for trial in held:
        begun = sorted(tasks_begun(head, trial) + tasks_begun(worker, trial))
        assert [task for task in begun if task != 2] == [0, 1, 3, 4]  # the stop may have cut task 2 short
    assert not (worker.path(HOME) / "s3").exists()
    assert_whole(gated.directory, 3)
    # This process cannot reach the bucket, so the best trial's checkpoint must have been brought home.
    sweep.export(gated.directory, tmp_path / "best.pt", format="weights")
    for secret in (KEY, SECRET):
        assert secret not in gated.output
        assert not files_holding(secret, gated.directory, tmp_path, head.disk / "tmp", worker.disk / "tmp")


def test_a_bucket_that_cannot_be_used_is_refused_before_anything_is_written(site):
    """One process tries them all, since each would spend seconds on imports."""
    silent = "import socket, time; held = socket.create_server(('', 9000)); time.sleep(900)"
    site.server.start("python", "-c", silent, log=site.server.disk / "silent.log")
    site.server.wait_for_port(9000)
    script = f"""
import os, sweep
from sweep.store import checkpoints
def attempt(storage):
    try:
        sweep.sweep({str(SPEC)!r}, out="refused", storage=storage)
    except sweep.InputError as error:
        print("refused:", error)
attempt({uri(bucket="absent")!r})
attempt({uri(port=9001)!r})
os.environ.update(AWS_ACCESS_KEY_ID={KEY!r}, AWS_SECRET_ACCESS_KEY="not-the-secret")
attempt({uri()!r})
checkpoints._S3_SECONDS_OF_SILENCE = 1
attempt({uri(port=9000)!r})
"""
    output = site.head.run(sys.executable, "-c", script)
    no_bucket, closed, wrong_keys, no_answer = (line for line in output.splitlines() if "refused:" in line)
    assert "the bucket may not exist" in no_bucket
    assert "Check that the server is up" in closed
    assert "Its keys may be missing or wrong" in wrong_keys
    assert "not-the-secret" not in output
    assert "Check that the server is up" in no_answer
    assert not (site.head.path(HOME) / "refused").exists()
