import pytest

from instaparam_core.errors import InputError
from sweep.cluster.capacity import Autoscaler, WorkerKind, require_room, slots_to_ask_for
from sweep.runner.ray_internals import Node
from sweep.spec import Resources

HEAD = Node(id="0", name="node head", resources={"CPU": 2}, is_head=True)
WORKER = Node(id="1", name="node worker", resources={"CPU": 8, "GPU": 1})
SMALL = WorkerKind("small", {"CPU": 4}, 10)
LARGE = WorkerKind("large", {"CPU": 8, "GPU": 1}, 2)
LAB = Autoscaler((WorkerKind("lab", {}, 2),), 2)


@pytest.mark.parametrize(
    ("nodes", "autoscaler", "resources", "expected"),
    [
        ([HEAD, WORKER], Autoscaler(), Resources(), 10),
        ([HEAD, WORKER], Autoscaler(), Resources(cpus=3), 2),  # cores do not add up across nodes
        ([HEAD, WORKER], Autoscaler(), Resources(gpus=0.25), 4),
        ([HEAD], Autoscaler((SMALL, LARGE), 3), Resources(), 2 + 8 + 8 + 4),
        ([HEAD, WORKER], Autoscaler((SMALL, LARGE), 3), Resources(), 2 + 8 + 8 + 4),
        ([HEAD], Autoscaler((SMALL, LARGE), 3), Resources(gpus=0.5), 4),
        ([HEAD], LAB, Resources(gpus=1), 1),
        ([HEAD, WORKER], LAB, Resources(gpus=1), 2),
        ([HEAD, WORKER, WORKER], LAB, Resources(gpus=1), 2),
    ],
)
def test_slots_count_the_nodes_to_come(nodes, autoscaler, resources, expected):
    assert slots_to_ask_for(nodes, autoscaler, resources) == expected


def test_a_gpu_that_only_the_autoscaler_has_is_enough():
    require_room([HEAD], Autoscaler((LARGE,), 1), Resources(gpus=1))


def test_a_refusal_lists_what_there_is_and_what_could_come():
    with pytest.raises(InputError) as refusal:
        require_room([HEAD], Autoscaler((SMALL,), 5), Resources(gpus=1))
    assert "node head has 2 CPU and 0 GPU\n  the autoscaler can add small, with 4 CPU" in str(refusal.value)


def test_a_lab_is_refused_only_once_all_its_machines_have_joined():
    require_room([HEAD, WORKER], LAB, Resources(cpus=16))
    with pytest.raises(InputError, match="16 CPU"):
        require_room([HEAD, WORKER, WORKER], LAB, Resources(cpus=16))
