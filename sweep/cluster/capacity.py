"""How many trials a cluster can run: on the nodes that it has, and on those that it can get."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from instaparam_core.errors import InputError
from sweep.cluster.autoscaler import Autoscaler
from sweep.runner.session import trials_that_fit
from sweep.spec import Resources


@dataclass(frozen=True, kw_only=True)
class Node:
    id: str
    name: str
    """For messages."""
    resources: dict[str, float]
    is_head: bool = False

    @classmethod
    def of(cls, info: Any) -> Self:
        """From Ray's GcsNodeInfo."""
        return cls(
            id=info.node_id.hex(),
            name=f"node {info.node_manager_hostname} ({info.node_manager_address})",
            resources=dict(info.resources_total),
            is_head=info.is_head_node,
        )


def slots_now(nodes: Sequence[Node], resources: Resources) -> int:
    return sum(trials_that_fit(node.resources, resources) for node in nodes)


def slots_to_ask_for(nodes: Sequence[Node], autoscaler: Autoscaler, resources: Resources) -> int:
    """An autoscaler adds nodes only for trials that are waiting, so this counts the nodes to come."""
    planned, room = slots_now([node for node in nodes if node.is_head], resources), autoscaler.max_workers
    for kind in sorted(autoscaler.kinds, key=lambda kind: -trials_that_fit(kind.resources, resources)):
        count = min(room, kind.max_workers)
        planned += count * trials_that_fit(kind.resources, resources)
        room -= count
    # Where nodes of unknown size are still to come, one waiting trial keeps them coming.
    unsized = any(kind.max_workers and not kind.resources for kind in autoscaler.kinds)
    to_come = unsized and sum(not node.is_head for node in nodes) < autoscaler.max_workers
    return max(planned, slots_now(nodes, resources) + to_come)


def require_room(nodes: Sequence[Node], autoscaler: Autoscaler, resources: Resources) -> None:
    """Tune would wait for ever for a trial that fits nowhere."""
    if slots_to_ask_for(nodes, autoscaler, resources):
        return
    offers = [f"{node.name} has {_size(node.resources)}" for node in nodes]
    offers += [
        f"the autoscaler can add {kind.name}, with {_size(kind.resources)}"
        for kind in autoscaler.kinds
        if kind.resources and kind.max_workers
    ]
    raise InputError(
        f"resources: a trial asks for {_size({'CPU': resources.cpus, 'GPU': resources.gpus})}, "
        "which no node has or can get:"
        + "".join(f"\n  {offer}" for offer in offers)
        + "\nAdd such a node, or ask for less with --set resources.cpus=N or --set resources.gpus=0."
    )


def _size(resources: dict[str, float]) -> str:
    return f"{resources.get('CPU', 0):g} CPU and {resources.get('GPU', 0):g} GPU"
