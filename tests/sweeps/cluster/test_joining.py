"""`sweep --address` on two hosts that each run a Ray node."""

import sys
import sysconfig
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from sweep import status, train
from sweep.results import Results
from tests.commands import wait_until
from tests.sweeps.cluster.clusters import (
    ADDRESS,
    SPEC,
    TOKEN,
    GatedSweep,
    files_holding,
    give_token,
    run_instaparam,
    start_head,
    start_worker,
    tasks_begun,
    write_spec,
)
from tests.sweeps.cluster.hosts import HOME, SHARED, Network
from tests.sweeps.compare.comparisons import compare_in_process, table_of, toy_comparison
from tests.sweeps.own.methods import write_research
from tests.sweeps.toy import assert_whole

pytestmark = pytest.mark.system

WORKER = "node worker (10.77.0.3)"
ENCODER = f"""
import socket, time
from pathlib import Path
from torch import nn

class Flat(nn.Module):
    def forward(self, x):
        if len(x) > 3:  # so not a check. Each node waits for the other, so that both get work
            Path("{SHARED}", "encoded-on." + socket.gethostname()).touch()
            while len(list(Path("{SHARED}").glob("encoded-on.*"))) < 2:
                time.sleep(0.1)
        return x.flatten(1)

def build():
    return Flat()
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Network(tmp_path_factory.mktemp("hosts")) as network:
        head, worker = start_head(network.add("head")), start_worker(network.add("worker"))
        write_spec(head)
        yield SimpleNamespace(network=network, head=head, worker=worker)


def refusal(host, *options, spec=SPEC, address=ADDRESS, env=None):
    """The error alone. On a slow machine, notices that name the nodes come before it."""
    arguments = ["sweep", spec, "--address", address, "--out", SHARED / "refused/sweep", "--dry-run"]
    output = run_instaparam(host, *arguments, *options, expect=2, env=env)
    assert "Traceback" not in output
    assert not (host.disk.parent / "shared/refused").exists()
    return output[output.index("Error:") :]


@contextmanager
def mounted(host, *mount):
    host.run("mount", "--no-mtab", *mount, SHARED)
    try:
        yield
    finally:
        host.run("umount", "--no-mtab", "--lazy", SHARED)


def test_trials_run_on_every_node_with_the_drivers_code_and_outlast_a_lost_node(cluster):
    assert "No module named 'sweep'" in cluster.worker.run("python", "-c", "import sweep", expect=1)
    cluster.worker.write(SPEC.with_name("toy_method.py"), "raise RuntimeError('the wrong copy')")
    late = start_worker(cluster.network.add("late"))
    with GatedSweep(cluster.network, cluster.head, "lost", trials=4) as sweep:
        held = sweep.held(3)
        assert len({trial.main_run.node for trial in held}) == 3
        [orphan] = [trial for trial in held if tasks_begun(late, trial)]
        late.power_off()
        wait_until(lambda: "has lost node late" in sweep.output)
        sweep.finish()

    assert "room for 3 trials at a time" in sweep.output
    assert tasks_begun(cluster.head, orphan) + tasks_begun(cluster.worker, orphan) == [2, 3, 4]
    assert not list((sweep.directory / "checkpoints").glob(".*"))
    assert not files_holding(TOKEN, sweep.directory)
    assert_whole(sweep.directory, 4)


@pytest.mark.soak
def test_a_comparison_on_the_cluster_gives_the_table_of_one_process(cluster, tmp_path):
    """In CI, test_ray_up.py submits a comparison, and one on a local Ray gives this table."""
    spec = SPEC.with_name("table.yaml")
    cluster.head.write(spec, toy_comparison(tmp_path).read_text())
    run_instaparam(cluster.head, "compare", spec, "--address", ADDRESS, "--out", SHARED / "table")
    directory = cluster.head.disk.parent / "shared/table"
    assert not list(directory.glob("cells/*/checkpoints/.*"))
    alone = compare_in_process(tmp_path / "table.yaml", tmp_path / "out")
    assert table_of(status(directory)) == table_of(alone)


def test_helpers_and_weights_are_sent_with_the_method(cluster):
    project = write_research(cluster.head.path(HOME / "research"))
    command = ["sweep", "research/spec.yaml", "--address", ADDRESS, "--out", SHARED / "research"]
    (project.parent / "checkpoints").symlink_to("research/checkpoints")  # the command runs in the home folder
    run_instaparam(cluster.head, *command, "--set", "data.samples_per_task=60")
    results = Results.read(cluster.head.disk.parent / "shared/research")
    assert (len(results.complete), results.code.uncopied) == (3, [])
    assert train(results.directory.spec_file, quiet=True).validation == results.trials[0].scores


def test_every_node_encodes_with_the_drivers_encoder_and_only_the_driver_keeps_features(cluster):
    folder = HOME / "encoding"
    cluster.head.write(folder / "net.py", ENCODER)
    spec = "data: {source: digits, encoder: 'net:build'}\nmethod: ridge\nsearch: {trials: 2}\n"
    cluster.head.write(folder / "spec.yaml", spec)
    command = ["sweep", folder / "spec.yaml", "--address", ADDRESS, "--out", SHARED / "encoded"]
    assert "Encoding 1,442 images with net:build" in run_instaparam(cluster.head, *command)
    results = Results.read(cluster.network.shared / "encoded")
    assert results.trials[0].scores.average_accuracy > 0.9
    assert {file.suffix for file in cluster.network.shared.glob("encoded-on.*")} == {".head", ".worker"}
    assert not list(cluster.worker.disk.rglob("features/*/*.npz"))


def test_a_late_node_without_the_storage_stops_the_sweep_and_no_actor_is_left(cluster):
    late = cluster.network.add("late", shared=False)
    with GatedSweep(cluster.network, cluster.head, "late", trials=4) as sweep:
        sweep.held(2)
        start_worker(late)
        try:
            sweep.wait(1)
            # The gate is still shut, so these are in the middle of a step.
            for host in (cluster.head, cluster.worker, late):
                wait_until(lambda host=host: not host.processes("ray::JobTrainable"))
        finally:
            late.run("ray", "stop")

    assert f"node late (10.77.0.4) cannot keep checkpoints in {SHARED}/late/checkpoints" in sweep.output
    assert "does not see the file that the driver wrote" in sweep.output
    assert not list(late.path(SHARED).iterdir())
    assert "failed" not in {trial.state for trial in Results.read(sweep.directory).trials.values()}


@pytest.mark.soak
def test_a_folder_that_a_node_does_not_share_is_refused(cluster):
    """In CI, a late node has this fault, and the next two tests have others that are refused at once."""
    with mounted(cluster.worker, "--types=tmpfs", "its-own"):
        output = refusal(cluster.head)
    assert f"{WORKER} cannot keep checkpoints in {SHARED}/refused" in output
    assert "does not see the file that the driver wrote" in output


def test_a_folder_whose_writes_stay_on_the_node_is_refused(cluster):
    layers = {"lowerdir": SHARED, "upperdir": "/dev/shm/upper", "workdir": "/dev/shm/work"}
    cluster.worker.run("mkdir", layers["upperdir"], layers["workdir"])
    with mounted(
        cluster.worker, "--types=overlay", "-o", ",".join(f"{k}={v}" for k, v in layers.items()), "x"
    ):
        output = refusal(cluster.head, "--storage", SHARED / "layered")
    assert f"{WORKER} cannot keep checkpoints" in output
    assert "the driver does not see the file" in output


def test_all_that_is_wrong_with_a_node_is_named_at_once(cluster):
    """It has another torch, lacks a library of the method's, and cannot write to the folder."""
    folder = HOME / "needy"
    method = cluster.head.path(SPEC.with_name("toy_method.py")).read_text()
    cluster.head.write(folder / "toy_method.py", f"import only_on_the_head\n{method}")
    cluster.head.write(folder / "toy.yaml", cluster.head.path(SPEC).read_text())
    # For the driver. It is installed, since a module of the user's own would be sent along.
    installed = Path(sysconfig.get_path("purelib", "posix_user", {"userbase": HOME / "library"}))
    cluster.head.write(installed / "only_on_the_head.py", "")
    env = {"PYTHONUSERBASE": HOME / "library", "PYTHONPATH": installed}
    (cluster.head.site_packages / "only_on_the_head.py").touch()  # for the head's workers
    [torch] = cluster.worker.site_packages.glob("torch-*.dist-info")
    real = torch.readlink()
    torch.unlink()
    torch.write_text("Name: torch\nVersion: 2.0.1\n")
    try:
        with mounted(cluster.worker, "--bind", "--read-only", SHARED):
            output = refusal(cluster.head, spec=folder / "toy.yaml", env=env)
    finally:
        torch.unlink()
        torch.symlink_to(real)

    assert f"{WORKER} has torch 2.0.1, and the driver has " in output
    assert f"{WORKER} cannot import the method toy_method:Toy" in output
    assert "No module named 'only_on_the_head'" in output
    assert f"{WORKER} cannot keep checkpoints" in output
    assert "Read-only file system" in output
    assert "node head" not in output


def test_a_node_without_our_dependencies_is_refused(cluster):
    link = cluster.worker.site_packages / "torch"
    real = link.readlink()
    link.unlink()
    try:
        output = refusal(cluster.head)
    finally:
        link.symlink_to(real)
    assert f"{WORKER} cannot run instaparam" in output
    assert "No module named 'torch'" in output


def test_resources_that_no_node_has_are_refused(cluster):
    output = refusal(cluster.head, "--set", "resources.gpus=0.5", address="auto")
    assert "a trial asks for 1 CPU and 0.5 GPU" in output
    assert f"{WORKER} has 1 CPU and 0 GPU" in output


def joining_refusal(host, *, before="pass", env=None):
    """Skips the seconds that the whole command spends on imports."""
    script = f"{before}\nfrom sweep.cluster.head import joinable_address\njoinable_address({ADDRESS!r})"
    last = host.run(sys.executable, "-c", script, expect=1, env=env).strip().splitlines()[-1]
    assert last.startswith("instaparam_core.errors.InputError: --address")
    return last


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({"HOME": "/run/nobody"}, "there is no token in RAY_AUTH_TOKEN or /run/nobody/.ray/auth_token"),
        ({"RAY_AUTH_TOKEN": "f" * 64}, "does not accept the token in RAY_AUTH_TOKEN"),
        ({"RAY_AUTH_MODE": "disabled"}, "the cluster wants a token"),
    ],
)
def test_a_missing_or_wrong_token_is_named(cluster, env, expected):
    assert expected in joining_refusal(cluster.head, env=env)


@pytest.mark.parametrize(
    ("before", "expected"),
    [
        ("import ray; ray.__version__ = '2.0.0'", "this process has Ray 2.0.0 on"),
        ("import sys, sweep.cluster.head; sys.version_info = (3, 99, 0)", "on Python 3.99.0"),
    ],
)
def test_a_driver_with_another_ray_or_python_is_refused(cluster, before, expected):
    assert expected in joining_refusal(cluster.head, before=before)


def test_a_machine_outside_the_cluster_is_told_to_submit(cluster):
    laptop = cluster.network.add("laptop")
    give_token(laptop)
    assert "not a node of that cluster. Use `instaparam submit`" in joining_refusal(laptop)
