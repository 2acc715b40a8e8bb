"""Hands a sweep or a comparison to a cluster's jobs server, whose head then drives it."""

import re
import shlex
import uuid
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import ray
from ray.exceptions import AuthenticationError

from instaparam_core.errors import InputError
from sweep.cluster.head import token_refusal
from sweep.cluster.shipping import shipment
from sweep.cluster.storage import check_storage_option
from sweep.messages import SweepError, holds_a_secret, redact
from sweep.process.environment import environment
from sweep.runner.ray_internals import job_client
from sweep.spec import Spec, dump_spec
from sweep.spec.cells import ComparisonSpec, dumped, specs_of
from sweep.spec.writing import as_written
from sweep.user_code.code import Code

_SECONDS_TO_CONNECT = 10
_SECONDS_TO_ANSWER = 120
# `ray job stop` kills the driver 3 s after SIGTERM, which is too soon for it to close its MLflow runs.
_JOB_SETTINGS = {"RAY_JOB_STOP_WAIT_TIME_S": "60"}


def submit_job(
    resolved: Spec | ComparisonSpec,
    codes: Sequence[Code],
    address: str,
    out: str,
    storage: str | None,
    tracking_uri: str | None,
    *,
    same_code: bool = False,
) -> str:
    """Returns the job's id, once the head has all that it needs. `codes` go with `specs_of(resolved)`."""
    verb = "sweep" if isinstance(resolved, Spec) else "compare"
    command = entrypoint(out, storage, tracking_uri, verb) + " --same-code" * same_code
    client, name = _connect(address), re.sub(r"[^A-Za-z0-9]+", "-", resolved.name)[:40].strip("-")
    job = f"{name or 'sweep'}-{uuid.uuid4().hex[:8]}"
    with shipment(*zip(specs_of(resolved), codes, strict=True)) as folder:
        (folder / "spec.yaml").write_text(submitted_spec(resolved, codes), encoding="utf-8")
        try:
            client.submit_job(
                entrypoint=command,
                submission_id=job,
                runtime_env={"working_dir": str(folder), "env_vars": _JOB_SETTINGS},
            )
        except (OSError, RuntimeError) as error:
            raise SweepError(redact(f"{address} did not take the job: {error}")) from error
    return job


def submitted_spec(resolved: Spec | ComparisonSpec, codes: Sequence[Code]) -> str:
    if isinstance(resolved, Spec):
        return dump_spec(as_written(codes[0].stored_with(resolved)))
    pairs = zip(resolved.cells, codes, strict=True)
    cells = [replace(cell, spec=code.stored_with(cell.spec)) for cell, code in pairs]
    return dump_spec(dumped(replace(resolved, cells=cells)))


def entrypoint(out: str, storage: str | None, tracking_uri: str | None, verb: str = "sweep") -> str:
    """The job's shell command. Ray logs it, and shows it to all who can open the dashboard."""
    _require_lasting("--out", out)
    words = ["python", "-m", "sweep", verb, "spec.yaml", "--address", "auto", "--out", out]
    if storage is not None:
        check_storage_option(storage)
        if "://" not in storage:
            _require_lasting("--storage", storage)
        words += ["--storage", storage]
    if tracking_uri is not None:
        if holds_a_secret(tracking_uri):
            raise InputError(
                "--tracking-uri: a password or a token in it would end up in Ray's logs. Put it in "
                "~/.mlflow/credentials on the head, or set MLFLOW_TRACKING_TOKEN where `ray start` runs."
            )
        if not re.match(r"[\w+]+://(?!/[^/])", tracking_uri):  # sqlite:///name is relative
            raise InputError(f"--tracking-uri {tracking_uri}: give a server that the head can reach.")
        words += ["--tracking-uri", tracking_uri]
    return f"exec {shlex.join(words)}"


def _require_lasting(option: str, path: str) -> None:
    if not path.startswith(("/", "~/")):
        raise InputError(
            f"{option} {redact(path)}: give a folder on the cluster, beginning with / or '~/'. "
            "A relative one would lie in the job's working directory, which Ray deletes."
        )


def _connect(address: str) -> Any:
    shown = redact(address)
    if not address.startswith(("http://", "https://")):
        raise InputError(
            f"--address {shown}: give the dashboard's URL. "
            "While `ray dashboard CLUSTER.yaml` runs, that is http://127.0.0.1:8265."
        )
    try:
        # Ray would let either of these overrule the address that it is given.
        with environment({"RAY_ADDRESS": "", "RAY_API_SERVER_ADDRESS": ""}):
            client, theirs = job_client(address, (_SECONDS_TO_CONNECT, _SECONDS_TO_ANSWER))
    except AuthenticationError as error:
        raise token_refusal(address) from error
    except (OSError, RuntimeError, ValueError, KeyError) as error:
        raise InputError(
            f"--address {shown}: no Ray dashboard answers there. "
            "`ray dashboard CLUSTER.yaml` opens a tunnel to the head's, and must still be running."
        ) from error
    if theirs.split(".")[:2] != ray.__version__.split(".")[:2]:
        raise InputError(
            f"--address {shown}: the cluster has Ray {theirs}, and this machine has {ray.__version__}. "
            f"Install ray=={ray.__version__} on its nodes, and restart it."
        )
    return client
