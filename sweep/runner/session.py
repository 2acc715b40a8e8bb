"""Starts Ray on this machine, closed to the network, or joins a cluster."""

import gc
import logging
import secrets
import shutil
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any
from unittest import mock

import psutil
import ray
import torch
from ray._private import node, ray_constants, utils
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

from instaparam_core.data.dataset import Dataset
from instaparam_core.errors import InputError
from sweep.environment import environment
from sweep.secrets import redact
from sweep.spec import Resources, Spec
from sweep.store.checkpoints import Checkpoints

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
    """Whether workers get a copy of the method, and so must not look in the spec's folder."""


def check_this_machine(resources: Resources) -> int:
    """How many trials fit on this machine at a time. Tune would wait for ever for one that does not."""
    cpus, gpus = utils.get_num_cpus(), torch.cuda.device_count() if resources.gpus else 0
    slots = trials_that_fit({"CPU": cpus, "GPU": gpus}, resources)
    if resources.cpus > cpus:
        raise InputError(f"resources.cpus: a trial asks for {resources.cpus}, and this machine has {cpus}.")
    if not slots:
        raise InputError("resources.gpus: torch sees no CUDA device here. Add --set resources.gpus=0.")
    return slots


def trials_that_fit(available: dict[str, float], resources: Resources) -> int:
    """On one node. A share of a GPU cannot span two."""
    by_cpu = int(available.get("CPU", 0) // resources.cpus)
    if not resources.gpus:
        return by_cpu
    return min(by_cpu, int(available.get("GPU", 0)) * int(1 / resources.gpus + 1e-9))


@contextmanager
def ray_session(
    spec: Spec, dataset: Dataset, checkpoints: Checkpoints, address: str | None, say: Callable[[str], None]
) -> Iterator[Session]:
    if ray.is_initialized():
        raise InputError("Ray is already running in this process. Call ray.shutdown() first.")
    with ExitStack() as stack:
        stack.enter_context(_without_banners())
        if address is None:
            session = Session(stack.enter_context(_local_ray(spec, dataset)))
        else:
            from sweep.cluster.joining import joined_cluster

            session = stack.enter_context(joined_cluster(address, spec, checkpoints, say))
        yield replace(session, slots=lambda: min(session.slots(), spec.search.max_concurrent or sys.maxsize))


def init_ray(**options: Any) -> Any:
    # Ray would take over SIGTERM, and exit with 1. Its crash handler would abort the process 3 s after one.
    with (
        mock.patch.object(utils, "set_sigterm_handler"),
        mock.patch.object(ray_constants, "RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True),
        # Under `uv run`, Ray would start each worker with uv, on a project that it has not been sent.
        mock.patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
        # Ray keeps the driver's command line, in which --tracking-uri may have a password.
        mock.patch.object(utils, "get_entrypoint_name", return_value=redact(utils.get_entrypoint_name())),
    ):
        return ray.init(configure_logging=False, log_to_driver=False, **options)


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
def _local_ray(spec: Spec, dataset: Dataset) -> Iterator[Callable[[], int]]:
    slots = check_this_machine(spec.resources)
    arrays = dataset.x_train.nbytes + dataset.x_test.nbytes
    others = set(psutil.Process().children())
    logs = None
    with (
        environment(_LOCAL_SETTINGS),
        _own_token(),
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),  # read when Ray was imported
        # Even with the dashboard and usage statistics off, this server probes cloud metadata addresses.
        mock.patch.object(node.Node, "start_api_server"),
        # An autoscaler and forwarded logs have no use here, and would take time from the trials.
        mock.patch.object(node.Node, "start_monitor"),
        mock.patch.object(node.Node, "start_log_monitor"),
    ):
        try:
            context = init_ray(
                address="local",
                include_dashboard=False,
                num_gpus=None if spec.resources.gpus else 0,
                object_store_memory=_SMALLEST_OBJECT_STORE + 2 * arrays,
            )
            logs = context.address_info["session_dir"]
            yield lambda: slots
        finally:
            _end_processes([child for child in psutil.Process().children() if child not in others])
    # They are kept after an error, when they may explain it.
    shutil.rmtree(logs, ignore_errors=True)


@contextmanager
def _own_token() -> Iterator[None]:
    """Keeps the machine's other users out. Left to itself, Ray would write a token to the home folder."""
    tokens = AuthenticationTokenLoader.instance()
    try:
        with environment({"RAY_AUTH_TOKEN": secrets.token_hex(32)}):
            tokens.reset_cache()
            yield
    finally:
        tokens.reset_cache()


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
def _without_banners() -> Iterator[None]:
    logger = logging.getLogger("ray")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"ray(\.|$)")
            yield
    finally:
        logger.setLevel(level)
