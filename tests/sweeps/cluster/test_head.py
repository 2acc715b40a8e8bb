"""A head that autoscales, and one that dies."""

import json
import shutil

import pytest

import sweep
from tests.sweeps.cluster import local_nodes
from tests.sweeps.cluster.clusters import GatedSweep, start_head, write_spec
from tests.sweeps.cluster.hosts import HOME, Network

pytestmark = pytest.mark.system


def test_a_head_that_dies_stops_the_sweep_and_fails_no_trial(tmp_path):
    with Network(tmp_path) as network:
        head = start_head(network.add("head"))
        write_spec(head)
        with GatedSweep(network, head, "sweep", trials=2) as gated:
            gated.held(1)
            for daemon in head.processes("gcs/gcs_server") + head.processes("raylet/raylet "):
                daemon.kill()
            gated.wait(1)

    assert "The cluster's head has not answered" in gated.output
    assert "Traceback" not in gated.output
    assert [trial.state for trial in sweep.status(gated.directory).trials] == ["complete", "waiting"]


def test_a_cluster_with_no_room_grows_to_its_limit(tmp_path):
    """With Ray's real autoscaler."""
    first_node = "fffffffffffffffffffffffffffffffffffffffffffffffffff00000"
    config = {
        "cluster_name": "growing",
        "provider": {
            "type": "external",
            "module": "local_nodes.Provider",
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
        },
        "max_workers": 2,
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
            "small": {"resources": {"CPU": 1}, "node_config": {}, "min_workers": 0, "max_workers": 2},
        },
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
        "idle_timeout_minutes": 30,
        "upscaling_speed": 1.0,
    } | {
        f"{kind}_commands": []
        for kind in (
            "initialization",
            "setup",
            "head_setup",
            "worker_setup",
            "head_start_ray",
            "worker_start_ray",
        )
    }
    with Network(tmp_path) as network:
        head = network.add("head")
        shutil.copy(local_nodes.__file__, head.site_packages)
        head.write(HOME / "growing.json", json.dumps(config))
        env = {"RAY_FAKE_CLUSTER": "1", "RAY_OVERRIDE_NODE_ID_FOR_TESTING": first_node}
        start_head(head, "--autoscaling-config=growing.json", cpus=0, env=env)
        write_spec(head)
        with GatedSweep(network, head, "sweep", trials=3) as gated:
            gated.held(2)  # which takes both workers
            unpacked = head.path("/run/tmp/ray").glob("session_2*/code-*/working_dir_files/*/sweep")
            assert len(list(unpacked)) == 2
            gated.finish()

    assert "room for 0 trials at a time, and is asked for more nodes" in gated.output
