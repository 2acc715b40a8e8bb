"""Starts Ray across the nodes of the Slurm job that this process runs in, with its head here."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO

from sweep.cluster.joining import joined_cluster
from sweep.cluster.slurm.node import Order
from sweep.cluster.slurm.programs import output_of
from sweep.cluster.watch import SECONDS_FOR_A_CHECK, SECONDS_FOR_A_LOOK
from sweep.messages import HOW_TO_RESUME, SweepError, redact
from sweep.runner import ray_internals
from sweep.runner.jobs import SweepInputs
from sweep.runner.session import Session, own_ray, store_bytes_for

_SECONDS_TO_END = 10
_ONE_TASK_ON_EACH_NODE = (
    "--ntasks-per-node=1",
    "--whole",  # with all that the job has there
    "--cpu-bind=none",
    "--overlap",
    "--export=ALL",
    "--kill-on-bad-exit=0",  # the others go on without one that has ended
    "--wait=0",
    "--input=all",
    "--label",
)


def node_count() -> int:
    return int(os.environ.get("SLURM_JOB_NUM_NODES") or 1)


@contextmanager
def across_the_job(sweep_inputs: Sequence[SweepInputs], say: Callable[[str], None]) -> Iterator[Session]:
    """Every port is chosen by the system, so jobs that share a node do not collide."""
    here = os.environ["SLURMD_NODENAME"]
    resources, store_bytes = sweep_inputs[0].spec.resources, store_bytes_for(sweep_inputs)
    with own_ray(resources, store_bytes, _own_address(here)) as address:
        order = Order(head_node=here, address=address, resources=resources, store_bytes=store_bytes)
        with _other_nodes(order), joined_cluster(None, sweep_inputs, say, "the job") as session:
            yield replace(session, keeps_workers=True, outlasts_the_launch=False)


def _own_address(here: str) -> str:
    """The one by which the job's other nodes are reached. A node's own name may stand for loopback."""
    nodes = output_of(
        "sinfo", "--all", "-Nh", f"--nodes={os.environ['SLURM_JOB_NODELIST']}", "--format=%N %o"
    )
    other = next(address for name, address in map(str.split, nodes.splitlines()) if name != here)
    return ray_internals.address_towards(other)


@contextmanager
def _other_nodes(order: Order) -> Iterator[None]:
    """The step spans this node too, so that what the job asked for, such as --gpus, also fits the step."""
    count = node_count()
    command = [sys.executable, "-m", "sweep.cluster.slurm.node", order.model_dump_json()]
    with tempfile.TemporaryFile("a+") as log:
        srun = subprocess.Popen(
            ["srun", f"--nodes={count}", f"--ntasks={count}", *_ONE_TASK_ON_EACH_NODE, *command],
            # Each node names its own GPUs, of which it may have fewer than this one.
            env={name: value for name, value in os.environ.items() if name != "HIP_VISIBLE_DEVICES"},
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            cwd=Path(__file__).parents[3],  # where no sweep.py of the user's takes the place of ours
            start_new_session=True,  # Ctrl-C is for this process, which then ends the nodes
        )
        try:
            _wait_for_nodes(count, srun, log)
            yield
        finally:
            with suppress(subprocess.TimeoutExpired):
                srun.communicate(timeout=_SECONDS_TO_END)  # which closes the nodes' input
            srun.terminate()


def _wait_for_nodes(count: int, srun: "subprocess.Popen[bytes]", log: IO[str]) -> None:
    deadline = time.monotonic() + SECONDS_FOR_A_CHECK
    while (joined := len(ray_internals.live_nodes(SECONDS_FOR_A_LOOK))) < count:
        log.seek(0)
        printed = log.read()
        if srun.poll() is not None or "srun: error" in printed or time.monotonic() > deadline:
            raise SweepError(
                f"Ray started on {joined} of the job's {count} nodes. Each needs {sys.executable}, and must "
                f"reach the others on any port. srun printed:\n{redact(printed[-2000:])}\n{HOW_TO_RESUME}"
            )
        time.sleep(0.2)
