"""Processes that are forked from one server, which spares each the ten seconds of tests/preloaded.py.

A command that is started here has its own session, environment and exit code. It has the server's command
line, and Python and the libraries have read their variables already. A test of those needs a new Python.
"""

import atexit
import ctypes
import importlib
import multiprocessing
import multiprocessing.forkserver
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import chdir, nullcontext
from pathlib import Path

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["tests.preloaded"])


class Forked:
    """Calls a function in a new process. It has the methods of `subprocess.Popen` that the tests use."""

    def __init__(self, function, *arguments):
        with chdir(Path(__file__).parents[1]):  # where the server finds `tests`
            multiprocessing.forkserver.ensure_running()
        self._process = CONTEXT.Process(target=function, args=arguments)
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    returncode = property(poll)

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(f"process {self.pid}", timeout)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def forked_command(arguments, *, log, env, cwd=".", within=nullcontext, beside=None):
    """Starts `instaparam` with just the variables `env`, inside the context manager `within()`.

    Its output is added to the file `log`. With `beside`, it runs in the namespaces of that process.
    """
    log.touch()
    return Forked(_run_command, [*map(str, arguments)], log, env, cwd, within, beside)


def _run_command(arguments, log, env, cwd, within, beside):
    os.setsid()
    with log.open("a") as file:
        for descriptor in (1, 2):
            os.dup2(file.fileno(), descriptor)
    if beside:
        _enter_namespaces(beside)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    importlib.reload(importlib.import_module("sweep.tracking"))  # which sets MLflow's variables again
    tempfile.tempdir, sys.argv = None, ["instaparam", *arguments]
    try:
        with within():
            importlib.import_module("sweep.cli").main()
    finally:
        atexit._run_exitfuncs()  # multiprocessing leaves by `os._exit`


def _enter_namespaces(pid):
    """As `nsenter` does, it goes on in a child, since only that gets a process id there."""
    libc = ctypes.CDLL(None, use_errno=True)
    for descriptor in [
        os.open(f"/proc/{pid}/ns/{kind}", os.O_RDONLY) for kind in ("net", "uts", "pid", "mnt")
    ]:
        assert libc.setns(descriptor, 0) == 0, os.strerror(ctypes.get_errno())
    if child := os.fork():
        os._exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
