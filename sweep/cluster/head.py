"""Reaches a cluster's head. Where ray.init would retry for minutes without a word, this refuses at once."""

import socket
from urllib.parse import urlsplit

from ray._common.usage.usage_lib import get_cluster_metadata
from ray._private import services, utils
from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled
from ray._raylet import GcsClient  # type: ignore[attr-defined]
from ray.exceptions import AuthenticationError, RayError

from instaparam_core.errors import InputError
from sweep.cluster.tokens import token_refusal
from sweep.secrets import redact

_SECONDS = 10


def joinable_address(address: str) -> str:
    """HOST:PORT of a head that answers, and will have this process as a driver."""
    if address == "auto":
        address = _running_here()
    _require_listener(address)
    try:
        ensure_token_if_auth_enabled(create_token_if_missing=False)  # without one, GcsClient aborts
        head = GcsClient(address=address)
        theirs = get_cluster_metadata(head)
        nodes = head.get_all_node_info(timeout=_SECONDS).values()
    except AuthenticationError as error:
        raise token_refusal(address) from error
    except (RayError, OSError) as error:
        raise InputError(
            f"--address {address}: what listens there does not answer as a Ray head. "
            "Give the port that `ray start --head` printed, usually 6379."
        ) from error

    try:
        if theirs:
            utils.check_version_info(theirs, address)
    except RuntimeError as error:
        assert theirs is not None
        ray_here, python_here = utils.compute_version_info()
        raise InputError(
            f"--address {address}: the head has Ray {theirs['ray_version']} on Python "
            f"{theirs['python_version']}, and this process has Ray {ray_here} on Python {python_here}. "
            "Run the sweep from the environment that started the cluster."
        ) from error

    if {node.node_id.hex() for node in nodes if node.state == node.ALIVE}.isdisjoint(
        services.find_node_ids()
    ):
        raise InputError(
            f"--address {address}: this machine is not a node of that cluster. Use `instaparam submit`, "
            f"run the sweep on a node, or become one: ray start --address {address} --num-cpus 0"
        )
    return address


def _running_here() -> str:
    services.find_gcs_addresses.cache_clear()  # type: ignore[attr-defined]
    try:
        return str(services.get_ray_address_from_environment("auto", None))
    except ConnectionError as error:
        raise InputError(
            "--address auto: Ray is not running on this machine. "
            "Start it with `ray start`, or leave --address out."
        ) from error


def _require_listener(address: str) -> None:
    if "://" in address:
        raise InputError(
            f"--address {redact(address)}: give the head's HOST:PORT, or auto. "
            "From outside the cluster, use `instaparam submit`."
        )
    try:
        parts = urlsplit(f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not host or not port or "@" in address:
        raise InputError("--address: give the head's HOST:PORT, such as head:6379, or auto.")
    try:
        socket.create_connection((host, port), _SECONDS).close()
    except (OSError, UnicodeError) as error:
        raise InputError(
            f"--address {address}: nothing answers there ({error}). Is Ray running on the head? "
            "`ray status` there says."
        ) from error
