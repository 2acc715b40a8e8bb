import numpy as np
import pytest

from instaparam_core.data.sources import memory
from instaparam_core.errors import InputError
from tests.core.data.sources.files import load

MACHINE = 10**6


def version_1(limit, usage=0, active=0, inactive=0):
    return {
        "memory.limit_in_bytes": limit,
        "memory.usage_in_bytes": usage,
        "memory.stat": f"active_file 1\ntotal_active_file {active}\ntotal_inactive_file {inactive}",
    }


def version_2(limit, usage=0, active=0, inactive=0):
    return {
        "memory.max": limit,
        "memory.current": usage,
        "memory.stat": f"anon 1\nactive_file {active}\ninactive_file {inactive}",
    }


@pytest.fixture
def confine(tmp_path, monkeypatch, set_free_bytes):
    set_free_bytes(MACHINE)
    monkeypatch.setattr(memory, "_MOUNTS", tmp_path / "groups")

    def confine_to(membership, groups):
        if membership:
            memory._MEMBERSHIP.write_text(f"{membership}\n")
        for group, files in groups.items():
            (folder := tmp_path / "groups" / group).mkdir(parents=True, exist_ok=True)
            for name, content in files.items():
                (folder / name).write_text(f"{content}\n")

    return confine_to


CASES = {
    "no control groups": (None, {}, MACHINE),
    "no limit": ("0::/", {"": version_2("max")}, MACHINE),
    "a limit above the machine's": ("4:memory:/", {"memory": version_1(2**63 - 4096)}, MACHINE),
    "a container": ("0::/", {"": version_2(900, 500, 20, 3)}, 423),
    "a container's group as the root": (
        "4:memory:/docker/1\n0::/",
        {"memory": version_1(900, 500, 20, 3)},
        423,
    ),
    "a step of a job": ("0::/job:1/step", {"job:1": version_2(900, 700), "job:1/step": version_2(800)}, 200),
    "another controller's group": ("3:cpu:/other\n4:memory:/", {"memory/other": version_1(900)}, MACHINE),
    "over the limit": ("0::/", {"": version_2(900, 901)}, 0),
}


@pytest.mark.parametrize(("membership", "groups", "expected"), CASES.values(), ids=CASES)
def test_free_memory_is_the_least_that_any_limit_leaves(confine, membership, groups, expected):
    confine(membership, groups)
    assert memory.free_bytes() == expected


def test_data_that_fits_the_machine_but_not_the_container_is_refused(confine, tmp_path):
    x, y = np.zeros((40, 8, 8), np.uint8), np.arange(40) % 2
    path = tmp_path / "data.npz"
    np.savez(path, x_train=x, y_train=y, x_test=x, y_test=y)
    assert len(load("npz", path).x_train) == 40

    confine("0::/", {"": version_2(1000)})
    with pytest.raises(InputError, match="GB is free"):
        load("npz", path)
