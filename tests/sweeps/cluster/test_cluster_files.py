import copy
import json
import subprocess
from importlib.resources import files

import pytest
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config

from sweep.cluster.capacity import Autoscaler, slots_to_ask_for
from sweep.spec import Resources
from tests.sweeps.cluster.hosts import PROJECT

CLOUD, LAB = (
    yaml.safe_load((PROJECT / name).read_text()) for name in ("ray_cluster.yaml", "ray_cluster_lab.yaml")
)
each_file = pytest.mark.parametrize("config", [CLOUD, LAB], ids=["cloud", "lab"])


def completed(config):
    return prepare_config(copy.deepcopy(config))


@each_file
def test_rays_schema_accepts_it(config):
    validate_config(completed(config))


@each_file
def test_its_provider_has_only_keys_that_the_schema_names(config):
    """The schema lets any other through, so a typo there would be ignored."""
    schema = json.loads((files("ray.autoscaler") / "ray-schema.json").read_text())
    assert config["provider"].keys() <= schema["properties"]["provider"]["properties"].keys()


@each_file
def test_its_commands_are_shell_and_its_files_exist(config):
    for key in config:
        if key.endswith("_commands"):
            subprocess.run(["bash", "-n", "-c", "\n".join(config[key])], check=True)
    assert all((PROJECT / source).is_file() for source in config["file_mounts"].values())


def test_the_cloud_sets_up_and_starts_as_the_lab_does():
    """The lab file is really run, in test_ray_up.py."""
    for key in ("file_mounts", "setup_commands", "head_start_ray_commands", "worker_start_ray_commands"):
        assert CLOUD[key] == LAB[key]
    assert CLOUD["auth_mode"] == LAB["auth_mode"] == "token"


def test_the_cloud_opens_no_port_to_the_world():
    """For a kind of node without a group of its own, Ray makes one that admits SSH from anywhere."""
    assert all(kind["node_config"]["SecurityGroupIds"] for kind in CLOUD["available_node_types"].values())
    assert "0.0.0.0" not in json.dumps(CLOUD)


def test_the_clouds_workers_get_the_profile_that_ray_makes_for_the_head():
    head, worker = (kind["node_config"] for kind in CLOUD["available_node_types"].values())
    assert "IamInstanceProfile" not in head  # or Ray would not make it
    source = (files("ray.autoscaler") / "_private/aws/config.py").read_text()  # it imports boto3
    assert 'RAY = "ray-autoscaler"\nDEFAULT_RAY_INSTANCE_PROFILE = RAY + "-v1"' in source
    assert worker["IamInstanceProfile"] == {"Name": "ray-autoscaler-v1"}


def test_the_cloud_grows_from_nothing_to_four_spot_gpus():
    worker = CLOUD["available_node_types"]["gpu_worker"]
    assert worker["min_workers"] == 0
    assert worker["node_config"]["InstanceMarketOptions"] == {"MarketType": "spot"}
    assert slots_to_ask_for([], Autoscaler.of(completed(CLOUD)), Resources(gpus=1)) == 4
