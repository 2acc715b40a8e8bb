"""Runs the command as a user does, in a process of its own."""

import os
import subprocess
import sys
import time

COMMAND = [sys.executable, "-m", "sweep"]


def instaparam(*arguments, expect=0, cwd=None, env=None, timeout=600):
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=cwd,
        env=os.environ | (env or {}),
        timeout=timeout,
    )
    assert done.returncode == expect, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def start(*arguments, log, cwd=None, env=None):
    """Starts the command in a process group of its own, with its output going to the file `log`."""
    with log.open("a") as file:
        return subprocess.Popen(
            [*COMMAND, *map(str, arguments)],
            stdout=file,
            stderr=file,
            cwd=cwd,
            env=os.environ | (env or {}),
            start_new_session=True,
        )


def wait_until(condition, timeout=180):
    """The condition's first true value. The timeout only keeps a broken test from hanging."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return value
