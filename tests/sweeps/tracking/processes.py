"""Servers on loopback: a real `mlflow server` and `instaparam ui`, and a sweep that runs beside them."""

import os
import re
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from unittest import mock

import psutil
import requests

import sweep
from sweep.tracking import background
from sweep.tracking.database import prepare_own, uri_of
from tests.commands import start, wait_until
from tests.sweeps.in_process import without_ray


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def get(address, **query):
    with requests.Session() as session:
        session.trust_env = False  # no proxy
        return session.get(address, params=query, timeout=60)


class MlflowServer:
    """It keeps its port and its runs when it is stopped and started again."""

    def __init__(self, folder, options=None, env=None):
        self._options, self._env = options or {}, env or {}
        self._folder, self.port = folder, free_port()
        self.uri = f"http://127.0.0.1:{self.port}"
        prepare_own(folder / "server.db")

    def start(self):
        options = {"backend-store-uri": uri_of(self._folder / "server.db"), "host": "127.0.0.1"}
        options |= {"port": self.port, "workers": 1} | self._options
        with (self._folder / "server.log").open("a") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "mlflow", "server", *(f"--{k}={v}" for k, v in options.items())],
                cwd=self._folder,
                env=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"} | self._env,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        wait_until(self._answers)

    def stop(self):
        if self._process.poll() is None:
            family = [psutil.Process(self._process.pid)]
            for process in family + family[0].children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self._process.wait()

    def _answers(self):
        assert self._process.poll() is None, (self._folder / "server.log").read_text()
        with suppress(requests.ConnectionError):
            return get(f"{self.uri}/health").ok
        return False


@contextmanager
def running(*arguments, log, **options):
    """A command that is ended, if it has not ended by itself."""
    process = start(*arguments, log=log, **options)
    try:
        yield process
    finally:
        process.send_signal(signal.SIGTERM)
        process.wait()


@contextmanager
def sweeping(spec, gate, **options):
    """A toy sweep on a thread, which spares a new process's imports. `gate` is removed at the end."""
    with (
        mock.patch.dict(os.environ, TOY_GATE=str(gate), TOY_LOG=str(gate.with_name("tasks"))),
        mock.patch.multiple(background, _PAUSE_SECONDS=0.1, _RETRY_SECONDS=0.5),
        without_ray(),
        ThreadPoolExecutor(1) as thread,
    ):
        driver = thread.submit(sweep.sweep, spec, quiet=True, **options)
        try:
            yield driver
        finally:
            gate.unlink(missing_ok=True)
    driver.result()


@contextmanager
def ui(*arguments, log, **options):
    """The process, and the address that it printed. The default port is for test_server.py alone."""
    with running("ui", *arguments, log=log, **options) as process:
        yield process, printed_address(process, log)


def printed_address(process, log):
    def address():
        assert process.poll() is None, log.read_text()
        return re.search(r"(http://\S+)\n", log.read_text())

    return wait_until(address)[1]
