"""Starts a Ray of our own on this machine. Unless other nodes are to join, it is closed to the network."""

import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from sweep.messages import HOW_TO_RESUME, SweepError
from sweep.process.signals import children_spared_signals
from sweep.runner import ray_internals
from sweep.runner.daemons import own_daemons
from sweep.runner.jobs import SweepInputs
from sweep.runner.machine import check_this_machine, our_share, worker_here
from sweep.spec import Resources

_SMALLEST_OBJECT_STORE = 200 * 2**20


@dataclass(frozen=True)
class Session:
    slots: Callable[[Resources], int]
    """How many workers of that size to ask for now."""
    worker: Resources
    """What a run takes until it has been measured. It is settled whether that includes a GPU."""
    admit: Callable[[str | None], None] = lambda node: None
    """Raises unless a report from that node can be believed. None stands for a worker that died."""
    ships_method: bool = False
    """Whether workers get all of the method from the driver, and so must not look in the spec's folder."""
    keeps_workers: bool = False
    """Whether idle workers wait for a job. On a cluster they would hold nodes that others could use."""
    outlasts_the_launch: bool = False
    """Whether the caller started Ray, and goes on using it."""


def store_bytes_for(sweep_inputs: Sequence[SweepInputs]) -> int:
    """An object store that holds their data and code. Ray's default is a third of the machine's memory."""
    copied = (own.dataset for own in sweep_inputs if not own.dataset.file)
    sizes = {id(array): array.nbytes for data in copied for array in (data.x_train, data.x_test)}
    sizes |= {id(of.features): of.features.nbytes for own in sweep_inputs for of in own.frozen_features}
    sizes |= {id(content): len(content) for own in sweep_inputs for content in own.code.files.values()}
    return _SMALLEST_OBJECT_STORE + 2 * sum(sizes.values())


@contextmanager
def local_session(resources: Resources, store_bytes: int = _SMALLEST_OBJECT_STORE) -> Iterator[Session]:
    check_this_machine(resources)
    share = our_share(resources).within_memory(resources)

    def slots(worker: Resources) -> int:
        if ended := ray_internals.ended_daemons():  # Tune would wait for ever
            raise SweepError(f"Ray's {ended[0]} has died, as when memory runs out.\n{HOW_TO_RESUME}")
        return worker.trials_that_fit({"CPU": share.cpus, "GPU": share.gpus})

    with own_ray(resources, store_bytes):
        yield Session(slots, worker_here(resources), keeps_workers=True)


@contextmanager
def own_ray(resources: Resources, store_bytes: int, open_at: str | None = None) -> Iterator[str]:
    """Gives the head's address. Other nodes can reach it if `open_at` is an address of this machine."""
    share = our_share(resources).within_memory(resources)
    with (
        nullcontext() if open_at else ray_internals.loopback_only(),
        ray_internals.own_token(),
        own_daemons() as folder,
    ):
        with children_spared_signals(), _explaining_a_failed_start(folder):
            context = ray_internals.init_ray(
                address="local",
                include_dashboard=False,
                num_cpus=share.cpus,
                num_gpus=share.gpus,
                object_store_memory=min(store_bytes, ray_internals.largest_store()),
                _temp_dir=str(folder),
                _node_ip_address=open_at,
            )
        yield context.address_info["gcs_address"]


@contextmanager
def _explaining_a_failed_start(folder: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Ray raises just that if a busy machine takes over 30 s
        raise SweepError(
            f"Ray did not start: {error}\nIts logs are in {folder.resolve()}.\n{HOW_TO_RESUME}"
        ) from error


@contextmanager
def quiet_ray() -> Iterator[None]:
    """Wraps every session, and silences Ray's banners."""
    logger = logging.getLogger("ray")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"ray(\.|$)")
            yield
    finally:
        logger.setLevel(level)
