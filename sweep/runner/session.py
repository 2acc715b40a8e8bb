"""Starts Ray on this machine, closed to the network."""

import gc
import logging
import shutil
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil
import ray
import torch

from instaparam_core.data.dataset import Dataset
from instaparam_core.errors import InputError
from sweep.process.environment import environment
from sweep.runner import ray_internals
from sweep.spec import Resources

_LOCAL_SETTINGS = {
    # Despite its name, this also holds on Linux. Without it Ray listens on every interface, and
    # finds its own address by connecting to a public DNS server.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled:",
    "RAY_enable_metrics_collection": "0",
    "RAY_worker_niceness": "0",  # at Ray's 15, trials all but stop on a machine that is in use
}
_SMALLEST_OBJECT_STORE = 200 * 2**20


@dataclass(frozen=True)
class Session:
    slots: Callable[[], int]
    """How many jobs to have in Tune's hands now."""
    admit: Callable[[str | None], None] = lambda node: None
    """Raises unless a report from that node can be believed. None stands for a worker that died."""
    ships_method: bool = False
    """Whether workers get all of the method from the driver, and so must not look in the spec's folder."""
    keeps_workers: bool = False
    """Whether idle workers wait for a job. On a cluster they would hold nodes that others could use."""
    outlasts_the_launch: bool = False
    """Whether the caller started Ray, and goes on using it."""


def check_this_machine(resources: Resources) -> int:
    """How many trials fit on this machine at a time. Tune would wait for ever for one that does not."""
    cpus, gpus = ray_internals.cpu_count(), torch.cuda.device_count() if resources.gpus else 0
    slots = resources.trials_that_fit({"CPU": cpus, "GPU": gpus})
    if resources.cpus > cpus:
        raise InputError(f"resources.cpus: a trial asks for {resources.cpus}, and this machine has {cpus}.")
    if not slots:
        raise InputError("resources.gpus: torch sees no CUDA device here. Add --set resources.gpus=0.")
    return slots


def shut_down_ray() -> None:
    # If another thread collects one of Ray's handles while Ray shuts down, Ray ends the whole process.
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        ray.shutdown()
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def local_session(resources: Resources, *datasets: Dataset, more_bytes: int = 0) -> Iterator[Session]:
    slots = check_this_machine(resources)
    arrays = sum({id(each): each.x_train.nbytes + each.x_test.nbytes for each in datasets}.values())
    others = set(psutil.Process().children())
    with environment(_LOCAL_SETTINGS), ray_internals.own_token(), ray_internals.local_daemons_only():
        try:
            context = ray_internals.init_ray(
                address="local",
                include_dashboard=False,
                num_gpus=None if resources.gpus else 0,
                object_store_memory=_SMALLEST_OBJECT_STORE + 2 * (arrays + more_bytes),
            )
            logs = context.address_info["session_dir"]
            yield Session(lambda: slots, keeps_workers=True)
        finally:
            _end_processes([child for child in psutil.Process().children() if child not in others])
    # An exception skips this, so Ray's logs are kept when they may explain one.
    shutil.rmtree(logs, ignore_errors=True)


def _end_processes(daemons: list[psutil.Process]) -> None:
    """ray.shutdown leaves workers and agents running for seconds, and all of a start that was cut short."""
    started = list(daemons)
    for daemon in daemons:
        with suppress(psutil.Error):
            started += daemon.children(recursive=True)
    try:
        shut_down_ray()
    finally:
        for process in started:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(started, timeout=1)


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
