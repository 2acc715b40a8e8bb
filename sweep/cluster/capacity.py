"""How many trials a cluster can run: on the nodes that it has, and on those that it can get."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import yaml

from instaparam_core.errors import InputError
from sweep.runner import ray_internals
from sweep.runner.ray_internals import Node
from sweep.spec import Resources


@dataclass(frozen=True)
class WorkerKind:
    name: str
    resources: dict[str, float]
    """Empty when they are known only once such a node has joined, as with a lab's machines."""
    max_workers: int


@dataclass(frozen=True)
class Autoscaler:
    """The default stands for a cluster that has none."""

    kinds: tuple[WorkerKind, ...] = ()
    max_workers: int = 0

    @property
    def adds_only_gpus(self) -> bool:
        added = [kind for kind in self.kinds if kind.max_workers and self.max_workers]
        return bool(added) and all(kind.resources.get("GPU") for kind in added)

    @classmethod
    def of(cls, config: dict[str, Any]) -> Self:
        """From a cluster file, as `ray up` completes it and leaves it on the head."""
        limit = config.get("max_workers", 0)
        kinds = (
            WorkerKind(name, kind.get("resources") or {}, kind.get("max_workers", limit))
            for name, kind in config.get("available_node_types", {}).items()
        )
        return cls(tuple(kinds), limit)


def find_autoscaler() -> Autoscaler:
    """Runs in a worker on the head."""
    if ray_internals.on_kuberay():  # its limits are kept in Kubernetes
        return Autoscaler((WorkerKind("a pod", {}, sys.maxsize),), sys.maxsize)
    file = ray_internals.autoscaler_file()
    return Autoscaler.of(yaml.safe_load(file.read_bytes())) if file else Autoscaler()


def slots_now(nodes: Sequence[Node], resources: Resources) -> int:
    return sum(resources.trials_that_fit(node.resources) for node in nodes)


def slots_to_ask_for(nodes: Sequence[Node], autoscaler: Autoscaler, resources: Resources) -> int:
    """An autoscaler adds nodes only for trials that are waiting, so this counts the nodes to come."""
    planned, room = slots_now([node for node in nodes if node.is_head], resources), autoscaler.max_workers
    for kind in sorted(autoscaler.kinds, key=lambda kind: -resources.trials_that_fit(kind.resources)):
        count = min(room, kind.max_workers)
        planned += count * resources.trials_that_fit(kind.resources)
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
        f"resources: a trial asks for {_size({'CPU': resources.cpus, 'GPU': resources.gpus or 0})}, "
        "which no node has or can get:"
        + "".join(f"\n  {offer}" for offer in offers)
        + "\nAdd such a node, or ask for less with --set resources.cpus=N or --set resources.gpus=0."
    )


def _size(resources: dict[str, float]) -> str:
    return f"{resources.get('CPU', 0):g} CPU and {resources.get('GPU', 0):g} GPU"
