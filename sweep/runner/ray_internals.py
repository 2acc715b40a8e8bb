"""Every use of Ray's private parts. pyproject.toml bounds Ray for them: raise it only with CI passing."""

import gc
import os
import secrets
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, chdir, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import psutil
import ray
from ray._common.network_utils import build_address
from ray._common.usage.usage_lib import get_cluster_metadata
from ray._common.utils import get_system_memory
from ray._private import node, parameter, ray_constants, services, utils, worker
from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled
from ray._raylet import AuthenticationTokenLoader, GcsClient  # type: ignore[attr-defined]
from ray.air._internal import usage
from ray.air.execution._internal import RayActorManager
from ray.experimental.internal_kv import internal_kv_get_gcs_client
from ray.tune.execution import tune_controller
from ray.tune.experiment import Trial
from ray.tune.utils.object_cache import _ObjectCache

from sweep.messages import redact
from sweep.process.environment import environment

# Ray finds free ports for all but this one, which would be fought over by any two Rays on a machine.
_on_free_ports = partial(parameter.RayParams, dashboard_agent_listen_port=0)


def init_ray(**options: Any) -> Any:
    # Ray would take over SIGTERM, and exit with 1. Its crash handler would abort the process 3 s after one.
    with (
        mock.patch.object(utils, "set_sigterm_handler"),
        mock.patch.object(ray_constants, "RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True),
        mock.patch.object(parameter, "RayParams", _on_free_ports),
        # Under `uv run`, Ray would start each worker with uv, on a project that it has not been sent.
        mock.patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
        # Ray keeps the driver's command line, in which --tracking-uri may have a password.
        mock.patch.object(utils, "get_entrypoint_name", return_value=redact(utils.get_entrypoint_name())),
        # Ray puts the working directory first on its workers' path, where a user's sweep.py would replace us.
        chdir(Path(__file__).parents[2]),
    ):
        return ray.init(configure_logging=False, log_to_driver=False, **options)


def start_node(address: str, **options: Any) -> None:
    """As `ray start --address`, whose ports are fixed, and whose processes outlive the one that ran it."""
    ensure_token_if_auth_enabled(create_token_if_missing=False)
    here = services.get_node_ip_address(address)
    options["object_store_memory"] = min(options["object_store_memory"], largest_store())
    node.Node(_on_free_ports(gcs_address=address, node_ip_address=here, **options), shutdown_at_exit=False)


def address_towards(host: str) -> str:
    """This machine's address on the way to that one. Nothing is sent."""
    return str(services.get_node_ip_address(build_address(host, 1)))


def ended_daemons() -> list[str]:
    """The names of those that `init_ray` started here, and that are gone."""
    own = worker._global_node
    return [name for name, _ in own.dead_processes()] if own else []


def shut_down_ray() -> None:
    # Ray would first send each of its daemons a SIGTERM, which they are spared, and wait.
    kill_at_once = partial(node.Node.kill_all_processes, check_alive=False, allow_graceful=False, wait=True)
    # If another thread collects one of Ray's handles while Ray shuts down, Ray ends the whole process.
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        with mock.patch.object(node.Node, "kill_all_processes", lambda own, **_: kill_at_once(own)):
            ray.shutdown()
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def loopback_only() -> Iterator[None]:
    """Otherwise Ray listens on every interface, and finds its address by way of a public DNS server."""
    with (
        environment({"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}),  # despite its name, it also holds on Linux
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),  # read when Ray was imported
    ):
        yield


@contextmanager
def needed_daemons_only() -> Iterator[None]:
    start_process = services.start_ray_process

    def with_a_quiet_agent(command: list[str], *arguments: Any, **options: Any) -> Any:
        # Under this switch, the agent waits for the server in silence. A node cannot start without it.
        agent = "--dashboard_agent_command="
        command = [word.replace(agent, f"{agent}env RAY_ENABLE_GCS_LEADER_ELECTION=1 ") for word in command]
        return start_process(command, *arguments, **options)

    with (
        # Even with the dashboard and usage statistics off, this server probes cloud metadata addresses.
        mock.patch.object(node.Node, "start_api_server"),
        # Without that server, its agent logs a traceback every second.
        mock.patch.object(services, "start_ray_process", with_a_quiet_agent),
        # An autoscaler and forwarded logs have no use here, and would take time from the trials.
        mock.patch.object(node.Node, "start_monitor"),
        mock.patch.object(node.Node, "start_log_monitor"),
    ):
        yield


def without_counting_callbacks() -> AbstractContextManager[Any]:
    """Even with usage statistics off, Tune would import each installed tracker, such as wandb."""
    return mock.patch.object(usage, "tag_callbacks")


class _KeepingCache(_ObjectCache):
    def cache_object(self, key: Any, obj: Any) -> bool:
        self._cached_objects[key].append(obj)
        self._num_cached_objects += 1
        return True

    def flush_cached_objects(self, force_all: bool = False) -> Generator[Any, None, None]:
        # An idle worker holds its share of a GPU, for which a trial with another share may be waiting.
        wanted = {key for key, count in self._max_num_objects.items() if count}
        if force_all or any(idle and wanted - {key} for key, idle in self._cached_objects.items()):
            yield from super().flush_cached_objects(force_all)


def keeping_idle_workers() -> AbstractContextManager[Any]:
    """Tune ends all idle workers but one, so each round of a race would wait for new ones to import torch."""
    return mock.patch.object(tune_controller, "_ObjectCache", _KeepingCache)


@contextmanager
def ending_workers() -> Iterator[None]:
    """When Tune is left in mid-step, its workers go on, and keep their cores until Ray is shut down."""
    managers: list[Any] = []

    def manager(**options: Any) -> Any:
        managers.append(RayActorManager(**options))
        return managers[-1]

    try:
        with mock.patch.object(tune_controller, "RayActorManager", manager):
            yield
    finally:
        for made in managers:
            made.cleanup()


def clean_up_worker_of(trial: Trial) -> None:
    """Tune keeps a stopped trial's worker for the next one, and does not tell it of the stop."""
    if actor := trial.temporary_state.ray_actor:
        actor.cleanup.remote()


@contextmanager
def own_token() -> Iterator[None]:
    """Keeps the machine's other users out. Left to itself, Ray would write a token to the home folder."""
    tokens = AuthenticationTokenLoader.instance()
    try:
        with environment({"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}):
            tokens.reset_cache()
            yield
    finally:
        tokens.reset_cache()


def cpu_count() -> int:
    """It knows a container's quota, but neither the affinity nor a cpuset of cgroup v2."""
    return int(utils.get_num_cpus())


def largest_store() -> int:
    """Ray refuses an object store that leaves it too little of the memory."""
    return int(get_system_memory() - utils.get_used_memory()) * 9 // 10


def on_kuberay() -> bool:
    return "RAY_USAGE_STATS_KUBERAY_IN_USE" in os.environ


def autoscaler_file() -> Path | None:
    """For a worker on the head: the cluster file, as the autoscaler's command line names it."""
    assert worker.global_worker.node is not None
    logs = worker.global_worker.node.get_logs_dir_path()  # tells this cluster's processes from others'
    for process in psutil.process_iter(["cmdline"]):
        options = dict(word.partition("=")[::2] for word in process.info["cmdline"] or ())
        if options.get("--logs-dir") == logs and (file := options.get("--autoscaling-config")):
            return Path(process.cwd(), Path(file).expanduser())
    return None


class Node(NamedTuple):
    id: str
    name: str
    """For messages."""
    resources: dict[str, float]
    is_head: bool = False


def live_nodes(timeout: float, head: Any = None) -> list[Node]:
    """By default, of the cluster that was joined. Unlike ray.nodes(), it raises when the head is silent."""
    nodes = []
    for info in (head or internal_kv_get_gcs_client()).get_all_node_info(timeout=timeout).values():
        if info.state == info.ALIVE:
            name = f"node {info.node_manager_hostname} ({info.node_manager_address})"
            nodes.append(Node(info.node_id.hex(), name, dict(info.resources_total), info.is_head_node))
    return nodes


def address_of_ray_here() -> str:
    """Raises ConnectionError if Ray is not running on this machine."""
    services.find_gcs_addresses.cache_clear()  # type: ignore[attr-defined]
    return str(services.get_ray_address_from_environment("auto", None))


def ask_head(address: str, timeout: float) -> tuple[str | None, bool]:
    """How the head's Ray or Python differs from ours, if it does, and whether this machine is a node."""
    ensure_token_if_auth_enabled(create_token_if_missing=False)  # without one, GcsClient aborts
    head = GcsClient(address=address)
    theirs, nodes = get_cluster_metadata(head), live_nodes(timeout, head)
    try:
        if theirs:
            utils.check_version_info(theirs, address)
    except RuntimeError:
        assert theirs is not None
        versions = (theirs["ray_version"], theirs["python_version"], *utils.compute_version_info())
        return "the head has Ray {} on Python {}, and this process has Ray {} on Python {}".format(
            *versions
        ), False
    return None, not {found.id for found in nodes}.isdisjoint(services.find_node_ids())


def job_client(address: str, timeout: tuple[float, float]) -> tuple[Any, str]:
    """A JobSubmissionClient with a time limit, which Ray's own lacks, and the version of the server's Ray."""
    from ray.job_submission import JobSubmissionClient

    class Client(JobSubmissionClient):
        def _do_request(self, method: str, endpoint: str, **options: Any) -> Any:
            return super()._do_request(method, endpoint, timeout=timeout, **options)

    client = Client(address)
    return client, str(client._server_ray_version)
