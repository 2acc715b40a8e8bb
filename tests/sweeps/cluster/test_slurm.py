"""Sweeps and comparisons as jobs of a real Slurm."""

import json
import re
import shlex
import sys

import pytest
import yaml

import sweep
from tests.commands import COMMAND, wait_until
from tests.sweeps.cluster.hosts import TOY_LOG, Network
from tests.sweeps.cluster.slurm import Slurm
from tests.sweeps.toy import assert_whole, mlflow_runs, toy_spec

pytestmark = pytest.mark.slurm


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Network(tmp_path_factory.mktemp("slurm")) as network:
        yield Slurm(network)


@pytest.fixture
def slurm(site):
    toy_spec(site.shared / "project", search={"trials": 3, "pruner": "none"})
    (site.shared / "gate").touch()
    for node in site.nodes:
        node.path(TOY_LOG).unlink(missing_ok=True)
    yield site
    site.run("scancel", "--user=root")
    wait_until(lambda: not site.run("squeue", "-h"))


def states(slurm, out):
    """As `status` on the login node has them."""
    return [trial["state"] for trial in json.loads(slurm.instaparam("status", out, "--json"))["trials"]]


def finish(slurm, job):
    (slurm.shared / "gate").unlink(missing_ok=True)
    assert slurm.end_of(job) == "COMPLETED", slurm.log(job)
    assert not re.search("Traceback|could not be requeued", slurm.log(job))


def test_a_job_on_two_nodes_is_requeued_at_its_time_limit_and_loses_nothing(slurm):
    job = slurm.submit("project/toy.yaml", "limit", "--nodes=2", "-c", "1", "--time=30")
    (slurm.shared / "project/toy_method.py").write_text("edited while the job waits")
    assert slurm.field(job, "TimeLimit") == "30:00"
    slurm.wait_at_gate(job, 2)
    assert all(slurm.tasks_begun().values())
    assert "room for 2 trials at a time" in slurm.log(job)  # the nodes have four cores
    assert states(slurm, "limit") == ["complete", "running", "running"]

    (raylet,) = slurm.nodes[1].processes("raylet/raylet")
    address = re.search(r"--gcs-address=(\S+)", " ".join(raylet.cmdline()))[1]
    assert "token" in slurm.instaparam("sweep", "digits", "--address", address, expect=2)
    assert raylet.environ()["RAY_AUTH_TOKEN"] not in slurm.log(job) + " ".join(raylet.cmdline())

    slurm.run("scontrol", "update", f"job={job}", "EndTime=now+85")
    wait_until(lambda: "near its time limit, and is requeued" in slurm.log(job))
    wait_until(lambda: slurm.field(job, "State") == "PENDING")
    assert slurm.left_behind() == []
    assert "RUNNING" not in {run.info.status for run in mlflow_runs(slurm.shared / "limit")[1]}
    slurm.run("scontrol", "update", f"job={job}", "TimeLimit=30")
    finish(slurm, job)
    begun = [line["task"] for lines in slurm.tasks_begun().values() for line in lines]
    assert sorted(begun) == sorted([0, 1, 2, 3, 4] * 3 + [2, 2])
    assert_whole(slurm.shared / "limit", 3)
    assert slurm.left_behind() == []


@pytest.mark.parametrize("partition", ["usual", "cancelling"])
def test_a_job_that_is_preempted_resumes(slurm, partition):
    job = slurm.submit("project/toy.yaml", partition, "--", "-N2", f"-p{partition}")
    slurm.wait_at_gate(job, 2)
    slurm.run("sbatch", "--partition=urgent", "--nodes=2", "--exclusive", "--wait", "--wrap=true")
    assert "Stopped." in slurm.log(job)
    finish(slurm, job)
    assert slurm.field(job, "RestartCnt") == "1"
    assert_whole(slurm.shared / partition, 3)


def test_two_jobs_share_nodes_and_the_one_that_is_cancelled_ends_alone(slurm):
    kept, cancelled = (slurm.submit("project/toy.yaml", out, "--nodes=2") for out in ("kept", "cancelled"))
    slurm.wait_at_gate(kept, 4)
    slurm.run("scancel", cancelled)
    assert slurm.end_of(cancelled) == "CANCELLED"
    assert "requeued" not in slurm.log(cancelled)
    assert states(slurm, "cancelled") == ["complete", "waiting", "waiting"]
    assert "RUNNING" not in {run.info.status for run in mlflow_runs(slurm.shared / "cancelled")[1]}
    finish(slurm, kept)
    assert "lost" not in slurm.log(kept)
    assert_whole(slurm.shared / "kept", 3)


def test_a_job_that_got_nowhere_in_its_time_is_not_requeued(slurm):
    job = slurm.submit("project/toy.yaml", "slow", "--time=30", "--set", "params.seconds_a_task=1000")
    wait_until(lambda: any(slurm.tasks_begun().values()))
    slurm.run("scontrol", "update", f"job={job}", "EndTime=now+85")
    assert slurm.end_of(job) == "FAILED"
    assert "Submit it with a longer --time." in slurm.log(job)


def test_a_comparison_is_submitted_and_a_printed_script_runs_as_it_is(slurm):
    table = {"data": {"source": "digits"}, "methods": ["slda", "finetune"], "search": {"trials": 1}}
    (slurm.shared / "table.yaml").write_text(yaml.safe_dump(table))
    compared = slurm.submit("table.yaml", "table", "--seeds", "2", "--set", "data.samples_per_task=30")

    comment = """a "b" c'd #e $(f) \\g"""
    flags = ["--slurm", "--out", "it's $mine", "--trials", "2", "--dry-run", f"--comment={comment}"]
    (slurm.shared / "job.sh").write_text(slurm.instaparam("submit", "project/toy.yaml", *flags))
    assert not (slurm.shared / "it's $mine").exists()
    job = slurm.run("sbatch", "--parsable", "job.sh").strip()
    assert slurm.field(job, "Comment") == comment

    finish(slurm, job)
    finish(slurm, compared)
    assert_whole(slurm.shared / "it's $mine", 2)
    assert [cell.state for cell in sweep.status(slurm.shared / "table").cells] == ["complete"] * 2


def test_the_manuals_line_confirms_a_sweep(slurm):
    finish(slurm, slurm.submit("project/toy.yaml", "confirmed", "--trials", "1"))
    command = f"exec {shlex.join(COMMAND)} confirm confirmed --seeds 2 --address slurm"
    finish(slurm, slurm.run("sbatch", "--parsable", "-c2", "--signal=B:TERM@60", "--wrap", command).strip())
    assert sweep.status(slurm.shared / "confirmed").confirmed == 0


@pytest.mark.parametrize(
    ("option", "said"), [("--partition=none", "invalid partition"), ("--trails=3", "unrecognized option")]
)
def test_what_slurm_refuses_leaves_no_directory(slurm, option, said):
    assert said in slurm.instaparam("submit", "digits", "--slurm", "--out", "refused", option, expect=2)
    assert not (slurm.shared / "refused").exists()


def test_a_node_that_cannot_start_ray_is_reported(slurm):
    slurm.nodes[1].shell(f"mount --no-mtab --types tmpfs empty {sys.prefix}")
    try:
        job = slurm.submit("project/toy.yaml", "unmounted", "--nodes=2")
        assert slurm.end_of(job) == "FAILED"
    finally:
        slurm.nodes[1].shell(f"umount --no-mtab {sys.prefix}")
    assert f"Ray started on 1 of the job's 2 nodes. Each needs {sys.executable}" in slurm.log(job)
