"""What a launch takes of the machine that it is on."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

import sweep
from instaparam_core import BackboneLearner
from sweep.runner.machine import check_this_machine, memory_warning, our_share
from sweep.spec import Resources
from tests.sweeps.cluster.hosts import require


@pytest.fixture
def large_node(monkeypatch):
    monkeypatch.setattr("sweep.runner.ray_internals.cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 8)
    for name in ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)

    def job(**variables):
        for name, value in ({"JOB_ID": 1, "CPUS_ON_NODE": 4} | variables).items():
            monkeypatch.setenv(f"SLURM_{name}", str(value))

    return job


def test_a_job_has_its_own_cores_and_none_of_other_jobs_gpus(large_node):
    assert our_share(Resources(gpus=1)) == (64, 8, None)
    large_node()
    assert check_this_machine(Resources()) == 4
    with pytest.raises(sweep.InputError, match="asks for 8, and this job has 4"):
        check_this_machine(Resources(cpus=8))
    with pytest.raises(sweep.InputError, match="this job has no GPU"):
        check_this_machine(Resources(gpus=1))


@pytest.mark.parametrize("memory", [{"MEM_PER_NODE": 2400}, {"MEM_PER_CPU": 600}])
def test_a_job_with_little_memory_runs_fewer_trials(large_node, memory):
    large_node(**memory)
    assert check_this_machine(Resources()) == 2
    assert "2 of the job's 4 cores" in memory_warning(Resources())
    assert (check_this_machine(Resources(cpus=2)), memory_warning(Resources(cpus=2))) == (2, None)


@pytest.mark.parametrize(
    ("starts", "capability", "said"),
    [(True, (7, 0), "no kernels for the Tesla V100"), (False, (8, 0), "NVIDIA driver"), (True, (7, 5), None)],
)
def test_a_gpu_that_this_torch_cannot_use_is_refused(large_node, monkeypatch, starts, capability, said):
    """With torch's answers stood in for, since it takes such a GPU to get them."""
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: starts)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "sm_120", "compute_120"])
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Tesla V100")
    if said is None:
        assert check_this_machine(Resources(gpus=1)) == 8
        return
    for command in (sweep.sweep, sweep.train):
        with pytest.raises(sweep.InputError, match=f"{said}.*pip install .* torch==2.* .*/whl/cu126$"):
            command("digits", overrides={"resources.gpus": 1})


def test_a_run_on_the_cpu_leaves_the_gpu_alone_and_gives_it_back(monkeypatch):
    """With torch's answers stood in for. Asking for the present stream is what opens a context."""
    asked, seen = [], set()

    class Noting(BackboneLearner):
        def step(self):
            seen.add((os.environ["CUDA_VISIBLE_DEVICES"], os.environ["HIP_VISIBLE_DEVICES"]))
            seen.add(torch.cuda.is_available())
            super().step()

    def current_stream(*_):
        asked.append(True)
        return SimpleNamespace(is_capturing=lambda: False)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.accelerator, "current_stream", current_stream)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "3")
    data = {"source": "digits", "tasks": 2, "samples_per_task": 10}
    sweep.train({"data": data, "method": Noting, "resources": {"gpus": 0}}, quiet=True)

    assert (seen, asked) == ({("", ""), False}, [])
    assert torch.cuda.is_available()
    assert os.environ["CUDA_VISIBLE_DEVICES"] == os.environ["HIP_VISIBLE_DEVICES"] == "3"


_IN_A_CONTAINER = """
import json, os, pathlib, socket, time, numpy, ray
from ray._private import ray_constants
from sweep.runner.session import local_session
from sweep.spec import Resources

ray_constants.REQUIRE_SHM_SIZE_THRESHOLD = 2**27  # from 10 GB, so that no machine is too small for the test
another_ray = socket.create_server(("127.0.0.1", ray_constants.DEFAULT_DASHBOARD_AGENT_LISTEN_PORT))
with local_session(Resources(), 2**29) as session:
    total = ray.get(ray.remote(lambda data: int(data.sum())).remote(ray.put(numpy.ones(2**27, "uint8"))))
    time.sleep(2)
    (log,) = pathlib.Path(os.environ["TMPDIR"]).glob("*/session_2*/logs/dashboard_agent.log")
    print(json.dumps([session.slots(session.worker), ray.cluster_resources()["CPU"], total, log.read_text()]))
"""


@pytest.mark.system
def test_ray_starts_under_taskset_with_a_small_shm_a_long_tmpdir_and_its_usual_port_taken(folder_in_tmp):
    require("unshare", "taskset", "ip")
    (long := folder_in_tmp / ("long" * 30)).mkdir()
    prepare = "ip link set lo up && mount -t tmpfs -o size=64m shm /dev/shm"
    script = f'{prepare} && exec taskset -c "$1" "$2" -c "$3"'
    arguments = [str(min(os.sched_getaffinity(0))), sys.executable, _IN_A_CONTAINER]
    env = {name: value for name, value in os.environ.items() if name != "RAY_TMPDIR"} | {"TMPDIR": str(long)}
    container = ["unshare", "--mount", "--net", "sh", "-c", script, "sh"]
    printed = subprocess.check_output([*container, *arguments], env=env)
    slots, cpus, total, agents_log = json.loads(printed)
    assert (slots, cpus, total) == (1, 1, 2**27)
    assert "EventAgent" in agents_log
    assert "Traceback" not in agents_log
    assert not list(long.glob("ray*"))
