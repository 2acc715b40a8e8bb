"""Reaches a cluster's head. Where ray.init would retry for minutes without a word, this refuses at once."""

import os
import socket
from pathlib import Path
from urllib.parse import urlsplit

from ray.exceptions import AuthenticationError, RayError

from instaparam_core.errors import InputError
from sweep.messages import redact
from sweep.runner import ray_internals

_SECONDS = 10


def joinable_address(address: str) -> str:
    """HOST:PORT of a head that answers, and will have this process as a driver."""
    if address == "auto":
        address = _running_here()
    _require_listener(address)
    try:
        mismatch, is_a_node = ray_internals.ask_head(address, _SECONDS)
    except AuthenticationError as error:
        raise token_refusal(address) from error
    except (RayError, OSError) as error:
        raise InputError(
            f"--address {address}: what listens there does not answer as a Ray head. "
            "Give the port that `ray start --head` printed, usually 6379."
        ) from error
    if mismatch:
        raise InputError(
            f"--address {address}: {mismatch}. Run the sweep from the environment that started the cluster."
        )
    if not is_a_node:
        raise InputError(
            f"--address {address}: this machine is not a node of that cluster. Use `instaparam submit`, "
            f"run the sweep on a node, or become one: ray start --address {address} --num-cpus 0"
        )
    return address


def _running_here() -> str:
    try:
        return ray_internals.address_of_ray_here()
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


def token_refusal(address: str) -> InputError:
    """Ray words a missing token, a wrong one and an open cluster much alike, and not where it looked."""
    file = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or "~/.ray/auth_token").expanduser()
    if os.environ.get("RAY_AUTH_MODE", "").lower() == "disabled":
        problem = "the cluster wants a token, and RAY_AUTH_MODE=disabled here. Unset it."
    elif os.environ.get("RAY_AUTH_TOKEN"):
        problem = "the cluster does not accept the token in RAY_AUTH_TOKEN."
    elif file.is_file():
        problem = f"the cluster does not accept the token in {file}."
    else:
        problem = f"there is no token in RAY_AUTH_TOKEN or {file}."
    return InputError(
        f"--address {redact(address)}: {problem} `ray get-auth-token` on the head prints the cluster's. "
        "If the cluster was started without one, set RAY_AUTH_MODE=disabled."
    )
