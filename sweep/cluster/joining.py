"""Joins a running cluster as a driver, and checks it before the first trial."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TypeVar

import ray
from ray.exceptions import GetTimeoutError, RayError

from instaparam_core.errors import InputError
from sweep.cluster.capacity import Autoscaler, find_autoscaler, require_room, slots_now
from sweep.cluster.head import joinable_address
from sweep.cluster.probe import Probe, cuda_fault_here, releases
from sweep.cluster.shipping import shipment
from sweep.cluster.storage import storage_fault
from sweep.cluster.watch import SECONDS_FOR_A_CHECK, SECONDS_FOR_A_LOOK, NodeWatch, cannot_run, run_on
from sweep.messages import counted
from sweep.process.environment import environment
from sweep.runner.jobs import SweepInputs
from sweep.runner.ray_internals import Node, init_ray, live_nodes, shut_down_ray
from sweep.runner.session import Session

Answer = TypeVar("Answer")


@contextmanager
def joined_cluster(
    address: str | None,
    sweep_inputs: Sequence[SweepInputs],
    say: Callable[[str], None],
    name: str = "the Ray that is running",
) -> Iterator[Session]:
    """Without an address, it is the Ray that this process has started or joined, which is left running.

    What is wrong from the start is an InputError. What goes wrong later is a SweepError.
    """
    address = address and joinable_address(address)
    with ExitStack() as stack:
        for own in sweep_inputs:  # they are all in one storage, so the nodes try only the last
            try:
                stack.enter_context((checkpoints := own.checkpoints).marked())
            except OSError as error:
                raise InputError(storage_fault("This machine", checkpoints.location, error)) from error
        if address:
            stack.callback(shut_down_ray)  # the head then ends this driver's actors, also in mid-step
            _connect(address, sweep_inputs)

        nodes = live_nodes(SECONDS_FOR_A_LOOK)
        where = f"the cluster at {address}" if address else name
        say(f"Checking {counted(len(nodes), 'node')} of {where}")
        autoscaler = _answer_of(next(node for node in nodes if node.is_head), find_autoscaler)
        asked = sweep_inputs[0].spec.resources
        resources = asked.of_a_worker(gpu_present=asked.gpus is None and _offers_gpus(nodes, autoscaler, say))
        require_room(live_nodes(SECONDS_FOR_A_LOOK), autoscaler, resources)
        learners = (name for own in sweep_inputs for name in own.spec.method.learners)
        methods = list(dict.fromkeys(learners)) if address else []
        mapped = frozenset(own.dataset.file for own in sweep_inputs if own.dataset.file)
        probe = Probe(methods, releases(), checkpoints, bool(resources.gpus), mapped)
        watch = stack.enter_context(NodeWatch(probe, resources, autoscaler, say))
        watch.settle()
        if watch.faults:
            raise InputError("\n".join(watch.faults))

        now = slots_now(watch.nodes, resources)
        growth = ", and is asked for more nodes" if watch.slots(resources) > now else ""
        if resources.gpus and asked.gpus is None:
            say(f"The cluster has {counted(now, 'GPU')} for the runs{growth}")
        else:
            say(f"The cluster has room for {counted(now, 'trial')} at a time{growth}")
        alone = not address and len(nodes) == 1
        yield Session(
            watch.slots,
            resources,
            watch.admit,
            ships_method=bool(address),
            keeps_workers=alone,
            outlasts_the_launch=not address,
        )


def _connect(address: str, sweep_inputs: Sequence[SweepInputs]) -> None:
    with (
        shipment(*((own.spec, own.code) for own in sweep_inputs)) as folder,
        # Inside a submitted job, which has a working directory already, Ray would refuse a second one.
        environment({"RAY_OVERRIDE_JOB_RUNTIME_ENV": "1"}),
    ):
        init_ray(address=address, runtime_env={"working_dir": str(folder)})


def _offers_gpus(nodes: Sequence[Node], autoscaler: Autoscaler, say: Callable[[str], None]) -> bool:
    """Nodes with GPUs cost more, so they are not asked for if the autoscaler can add others."""
    node = next((node for node in nodes if node.resources.get("GPU")), None)
    if node is None:
        return autoscaler.adds_only_gpus
    if fault := _answer_of(node, cuda_fault_here):
        say(f"The GPUs stay idle. On {node.name}, {fault}")
    return not fault


def _answer_of(node: Node, question: Callable[[], Answer]) -> Answer:
    try:
        found: Answer = ray.get(run_on(node, question), timeout=SECONDS_FOR_A_CHECK)
    except GetTimeoutError as error:
        who = f"The head, {node.name}," if node.is_head else f"The cluster's {node.name}"
        raise InputError(f"{who} started no worker in {SECONDS_FOR_A_CHECK} s. Restart Ray there.") from error
    except RayError as error:
        raise InputError(cannot_run(node, error)) from error
    return found
