"""Runs the command as a user does: in the test's process, or in one of its own."""

import io
import os
import subprocess
import sys
import time
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

from sweep import cli
from tests.forks import forked_command

COMMAND = [sys.executable, "-m", "sweep"]
COMMAND_WITHOUT_RAY = [sys.executable, "-P", str(Path(__file__).parent / "sweeps/in_process.py")]


def instaparam(*arguments, expect=0, cwd="."):
    """In this process, which spares the seconds that importing torch, Ray and MLflow takes."""
    with (
        mock.patch.object(sys, "argv", ["instaparam", *map(str, arguments)]),
        chdir(cwd),
        redirect_stdout(io.StringIO()) as stdout,
        redirect_stderr(io.StringIO()) as stderr,
        pytest.raises(SystemExit) as ended,
    ):
        cli.main()
    done = SimpleNamespace(stdout=stdout.getvalue(), stderr=stderr.getvalue())
    assert ended.value.code == expect, f"exit {ended.value.code}\n{done.stdout}\n{done.stderr}"
    return done


def start(*arguments, log, command=None, env=None, **options):
    """Starts the command in a process group of its own, with its output going to the file `log`.

    It is a fork that has done its imports, with the `options` of `forked_command`, unless `command` is given.
    """
    env = os.environ | (env or {})
    if command is None:
        return forked_command(arguments, log=log, env=env, **options)
    with log.open("a") as file:
        return subprocess.Popen(
            [*command, *map(str, arguments)],
            stdout=file,
            stderr=file,
            env=env,
            start_new_session=True,
        )


def wait_until(condition, timeout=180):
    """The condition's first true value. The timeout only keeps a broken test from hanging."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return value
