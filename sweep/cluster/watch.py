"""Follows a cluster's nodes as they come and go, and has each one checked."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import ray
from ray.exceptions import RayError, RayTaskError, RuntimeEnvSetupError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from sweep.cluster.capacity import Autoscaler, slots_now, slots_to_ask_for
from sweep.cluster.probe import Probe, faults_of_this_node
from sweep.cluster.storage import storage_fault
from sweep.messages import HOW_TO_RESUME, SweepError
from sweep.process.signals import raise_if_interrupted
from sweep.runner.ray_internals import Node, live_nodes
from sweep.spec import Resources

_SECONDS_BETWEEN_LOOKS = 0.5
SECONDS_FOR_A_LOOK = 5
# After 60 s without its head, Ray ends the driver's process on the spot. Until then Tune is
# usually stuck in a call to the head, so this thread reports the loss, and does so earlier.
_SECONDS_WITHOUT_HEAD = 20
_SECONDS_BEFORE_A_NOTICE = 60
_SECONDS_TO_NOTICE_A_DEATH = 180
SECONDS_FOR_A_CHECK = 600  # a new cloud machine reads torch from a cold disk


def run_on(node: Node, function: Callable[..., Any], *arguments: Any) -> Any:
    """It takes no CPU, so it also starts on a node that is full.

    Its process then ends, or a trial would inherit the method that it has imported.
    """
    there = NodeAffinitySchedulingStrategy(node.id, soft=False)
    return ray.remote(max_calls=1)(function).options(num_cpus=0, scheduling_strategy=there).remote(*arguments)


def cannot_run(node: Node, error: RayError) -> str:
    reason = str(error).strip().splitlines()[-1].rstrip(".")
    return (
        f"{node.name} cannot run instaparam: {reason}. Install instaparam-sweep's dependencies in the "
        "environment that Ray was started from there."
    )


@dataclass
class _Check:
    node: Node
    task: "ray.ObjectRef[list[str]]"
    reply: str
    began: float
    noticed: bool = False
    faults: list[str] | None = None


class NodeWatch:
    """It has a thread of its own, since Tune's blocks without a word when the head is gone."""

    def __init__(
        self, probe: Probe, resources: Resources, autoscaler: Autoscaler, say: Callable[[str], None]
    ) -> None:
        self.nodes: list[Node] = []
        self.faults: list[str] = []
        self._probe = probe
        self._resources = resources
        self._autoscaler = autoscaler
        self._say = say
        self._own_node = ray.get_runtime_context().get_node_id()
        self._checks: dict[str, _Check] = {}
        self._passed: set[str] = set()
        self._settled_at = 0.0  # when the latest look began that left no node unchecked
        self._leaving = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="cluster-watch", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._leaving.set()
        self._thread.join(2 * SECONDS_FOR_A_LOOK)

    def slots(self, worker: Resources) -> int:
        self._raise_faults()
        return max(1, slots_to_ask_for(self.nodes, self._autoscaler, worker))

    def admit(self, node: str | None) -> None:
        """Tune uses a new node at once, so its first report can come in before its check has."""
        if node is None or not any(passed.startswith(node) for passed in self._passed):
            self.settle()
        self._raise_faults()

    def settle(self) -> None:
        """Waits until every node that is there now has been checked, or there is a fault."""
        asked_at = time.monotonic()
        while self._settled_at < asked_at and not self.faults:
            raise_if_interrupted()
            time.sleep(0.05)

    def _raise_faults(self) -> None:
        if self.faults:
            raise SweepError("\n".join([*self.faults, HOW_TO_RESUME]))

    def _watch(self) -> None:
        heard_at = time.monotonic()
        while not self.faults:
            now = time.monotonic()
            try:
                self._look(now)
                heard_at = now
            except (RayError, OSError):
                if time.monotonic() - heard_at > _SECONDS_WITHOUT_HEAD:
                    self._lose_cluster(f"The cluster's head has not answered for {_SECONDS_WITHOUT_HEAD} s.")
            except Exception as error:  # whoever waits in `settle` must hear of it
                self.faults = [f"Watching the cluster failed: {error!r}"]
            if self._leaving.wait(_SECONDS_BETWEEN_LOOKS):
                return

    def _lose_cluster(self, how: str) -> None:
        self._say(f"{how} Stopping. The same command resumes the sweep.")
        self.faults = [f"{how} `ray status` on the head says what is left of the cluster."]

    def _look(self, now: float) -> None:
        alive = {node.id: node for node in live_nodes(SECONDS_FOR_A_LOOK)}
        if self._own_node not in alive:
            self._lose_cluster("Ray has stopped on this machine.")
            return
        for node in self.nodes:
            if node.id not in alive and slots_now([node], self._resources):
                self._say(f"The cluster has lost {node.name}. Any trials there resume on other nodes.")
        self.nodes = list(alive.values())

        self._checks = {node.id: self._checks.get(node.id) or self._begin(node) for node in self._unchecked()}
        for check in self._checks.values():
            if check.faults is None:
                check.faults = self._faults_of(check)
            if check.faults == []:
                self._passed = self._passed | {check.node.id}  # a new set, since another thread reads it
        found = [check.faults for check in self._checks.values()]
        if None not in found:  # so that one message names all that is wrong
            self.faults = [fault for faults in found for fault in faults or ()]
            self._settled_at = now

    def _unchecked(self) -> list[Node]:
        """The nodes that can get a trial, and have not passed."""
        return [n for n in self.nodes if slots_now([n], self._resources) and n.id not in self._passed]

    def _begin(self, node: Node) -> _Check:
        reply = f"{self._probe.checkpoints.marker}-{node.id}"
        task = run_on(node, faults_of_this_node, self._probe, node.name, reply)
        return _Check(node, task, reply, time.monotonic())

    def _faults_of(self, check: _Check) -> list[str] | None:
        """A node's faults, or None while that is open."""
        node, waited = check.node, time.monotonic() - check.began
        if ray.wait([check.task], timeout=0)[0]:
            try:
                return ray.get(check.task) or self._read_reply(check)
            except (RayTaskError, RuntimeEnvSetupError) as error:
                return [cannot_run(node, error)]
            except RayError as error:  # either its workers crash, or it has died and Ray has yet to notice
                if waited > _SECONDS_TO_NOTICE_A_DEATH:
                    return [cannot_run(node, error)]
        if waited > SECONDS_FOR_A_CHECK:
            return [
                f"{node.name} did not finish its checks in {SECONDS_FOR_A_CHECK} s. Its Ray, or its mount of "
                f"{self._probe.checkpoints.location}, may be stuck. Fix it, or run `ray stop` there."
            ]
        if waited > _SECONDS_BEFORE_A_NOTICE and not check.noticed:
            check.noticed = True
            self._say(f"Still waiting for {node.name} to import torch and the method, and try the storage.")
        return None

    def _read_reply(self, check: _Check) -> list[str]:
        checkpoints = self._probe.checkpoints
        try:
            if not checkpoints.has_marker(check.reply):
                raise OSError("the driver does not see the file that it wrote there")
        except OSError as error:
            return [storage_fault(check.node.name, checkpoints.location, error)]
        return []
