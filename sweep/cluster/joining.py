"""Joins a running cluster as a driver, and checks it before the first trial."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import ray
from ray.exceptions import GetTimeoutError, RayError

from instaparam_core.errors import InputError
from sweep.cluster.capacity import Autoscaler, find_autoscaler, require_room, slots_now
from sweep.cluster.head import joinable_address
from sweep.cluster.probe import Probe, releases
from sweep.cluster.shipping import shipment
from sweep.cluster.storage import storage_fault
from sweep.cluster.watch import SECONDS_FOR_A_CHECK, SECONDS_FOR_A_LOOK, NodeWatch, cannot_run, run_on
from sweep.messages import counted
from sweep.process.environment import environment
from sweep.runner.jobs import Supplies
from sweep.runner.ray_internals import Node, init_ray, live_nodes, shut_down_ray
from sweep.runner.session import Session


@contextmanager
def joined_cluster(
    address: str | None,
    supplies: Sequence[Supplies],
    say: Callable[[str], None],
    name: str = "the Ray that is running",
) -> Iterator[Session]:
    """Without an address, it is the Ray that this process has started or joined, which is left running.

    What is wrong from the start is an InputError. What goes wrong later is a SweepError.
    """
    address = address and joinable_address(address)
    resources = supplies[0].spec.resources
    with ExitStack() as stack:
        for own in supplies:  # they are all in one storage, so the nodes try only the last
            try:
                stack.enter_context((checkpoints := own.checkpoints).marked())
            except OSError as error:
                raise InputError(storage_fault("This machine", checkpoints.location, error)) from error
        if address:
            stack.callback(shut_down_ray)  # the head then ends this driver's actors, also in mid-step
            _connect(address, supplies)

        nodes = live_nodes(SECONDS_FOR_A_LOOK)
        where = f"the cluster at {address}" if address else name
        say(f"Checking {counted(len(nodes), 'node')} of {where}")
        autoscaler = _autoscaler(next(node for node in nodes if node.is_head))
        require_room(live_nodes(SECONDS_FOR_A_LOOK), autoscaler, resources)
        methods = list(dict.fromkeys(own.spec.method for own in supplies if address))
        probe = Probe(methods, releases(), checkpoints, needs_cuda=bool(resources.gpus))
        watch = stack.enter_context(NodeWatch(probe, resources, autoscaler, say))
        watch.settle()
        if watch.faults:
            raise InputError("\n".join(watch.faults))

        now = slots_now(watch.nodes, resources)
        growth = ", and is asked for more nodes" if watch.slots() > now else ""
        say(f"The cluster has room for {counted(now, 'trial')} at a time{growth}")
        alone = not address and len(nodes) == 1
        yield Session(
            watch.slots,
            watch.admit,
            ships_method=bool(address),
            keeps_workers=alone,
            outlasts_the_launch=not address,
        )


def _connect(address: str, supplies: Sequence[Supplies]) -> None:
    with (
        shipment(*((own.spec, own.code) for own in supplies)) as folder,
        # Inside a submitted job, which has a working directory already, Ray would refuse a second one.
        environment({"RAY_OVERRIDE_JOB_RUNTIME_ENV": "1"}),
    ):
        init_ray(address=address, runtime_env={"working_dir": str(folder)})


def _autoscaler(head: Node) -> Autoscaler:
    try:
        found: Autoscaler = ray.get(run_on(head, find_autoscaler), timeout=SECONDS_FOR_A_CHECK)
    except GetTimeoutError as error:
        raise InputError(
            f"The head, {head.name}, started no worker in {SECONDS_FOR_A_CHECK} s. Restart Ray there."
        ) from error
    except RayError as error:
        raise InputError(cannot_run(head, error)) from error
    return found
