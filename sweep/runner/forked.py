"""Runs a job in a process of its own, which can be timed and listened to, and takes what it changes with it.

The process is a fork of the worker, so it starts with torch imported and shares the data. The worker itself
must never compute with torch, whose threads and CUDA context would not survive a fork.
"""

import codecs
import faulthandler
import gc
import importlib
import math
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection, wait
from typing import cast

import psutil

from sweep.messages.output import extended
from sweep.process.child import SLOW_IMPORTS
from sweep.runner.jobs import RESTARTS, Job, Progress, Supplies, timeout_error
from sweep.runner.training import JobRun
from sweep.runner.workspace import Workspace

_SECONDS_BETWEEN_OUTPUTS = 5.0


class ForkedRun:
    """As JobRun. A step may also end with nothing but new output."""

    def __init__(self, job: Job, supplies: Supplies, workspace: Workspace | None) -> None:
        self._job = replace(job, run=job.run.changed(method_folder=workspace.folder)) if workspace else job
        self._supplies, self._workspace = supplies, workspace
        self._limit = supplies.spec.search.trial_timeout_seconds or math.inf
        self._began = time.monotonic()
        self._child: _Child | None = None
        self._deaths = 0
        self._output = ""

    def step(self) -> Progress:
        progress = self._wait()
        if progress.finished or progress.error or progress.storage_error:
            self.close()
        texts = {"output": self._output, "error": progress.error, "traceback": progress.traceback}
        self._output = ""
        if self._workspace:
            texts = {name: text and self._workspace.with_real_paths(text) for name, text in texts.items()}
        return replace(progress, **texts)  # type: ignore[arg-type]

    def close(self) -> None:
        if self._child:
            self._child.end()
        self._child = None

    def _wait(self) -> Progress:
        asked = time.monotonic()
        while True:
            child = self._child = self._child or _Child(self._job, self._supplies, self._workspace)
            progress = child.listen(min(1.0, self._began + self._limit - time.monotonic()))
            self._output = extended(self._output, child.printed())
            if progress:
                return progress
            if cause := child.cause_of_death():
                trace = child.stack()
                self.close()  # the next goes on from the checkpoint
                self._deaths += 1
                if self._deaths > RESTARTS:
                    return Progress(
                        error=f"its worker died {self._deaths} times, the last {cause}.", traceback=trace
                    )
            elif time.monotonic() > self._began + self._limit:
                return Progress(
                    error=timeout_error(self._limit), exceeded_seconds=self._limit, traceback=child.stack()
                )
            elif self._output and time.monotonic() > asked + _SECONDS_BETWEEN_OUTPUTS:
                return Progress()


class _Child:
    def __init__(self, job: Job, supplies: Supplies, workspace: Workspace | None) -> None:
        self._line, theirs = multiprocessing.Pipe()
        self._printing, prints = os.pipe()
        os.set_blocking(self._printing, False)
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._stack = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115 - `end` closes it
        self._at_work = False
        arguments = (job, supplies, workspace, theirs, prints, self._stack.fileno())
        self._process = multiprocessing.get_context("fork").Process(target=_serve, args=arguments)
        self._process.start()
        theirs.close()
        self._prints = prints  # kept open, or the pipe would always be ready once the child has closed it

    def listen(self, seconds: float) -> Progress | None:
        """Has it learn a task, unless it is at that. Returns early if it prints or ends."""
        with suppress(EOFError, OSError):
            if not self._at_work:
                self._line.send(None)
                self._at_work = True
            if self._line in wait([self._line, self._printing], max(seconds, 0)):
                progress, imported = self._line.recv()
                self._at_work = False
                for name in imported:
                    importlib.import_module(name)
                return cast(Progress, progress)
            return None
        self._process.join(1)
        return None

    def printed(self) -> str:
        with suppress(BlockingIOError):
            return self._decoder.decode(os.read(self._printing, 2**20))
        return ""

    def cause_of_death(self) -> str | None:
        if (code := self._process.exitcode) is None:
            return None
        if code == -signal.SIGKILL:
            return "by SIGKILL, as when memory runs out"
        return f"with exit code {code}" if code >= 0 else f"by {signal.Signals(-code).name}"

    def stack(self) -> str | None:
        """Where it is, or where it crashed."""
        if self._process.is_alive():
            os.kill(self._process.pid or 0, signal.SIGUSR2)
            time.sleep(0.3)
        self._stack.seek(0)
        ours = f'  File "{__file__}"'
        return self._stack.read().partition(ours)[0].strip() or None

    def end(self) -> None:
        with suppress(psutil.Error):
            for process in (
                psutil.Process(self._process.pid).children(recursive=True) if self._process.is_alive() else ()
            ):
                process.kill()
        self._process.kill()
        self._process.join()
        self._process.close()
        self._line.close()
        self._stack.close()
        os.close(self._printing)
        os.close(self._prints)


def _serve(
    job: Job, supplies: Supplies, workspace: Workspace | None, line: Connection, prints: int, stack: int
) -> None:
    gc.freeze()  # collecting one of Ray's objects here would speak for the worker
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_end_with_the_worker, daemon=True).start()
    for descriptor in (1, 2):
        os.dup2(prints, descriptor)
    sys.stdout = sys.stderr = os.fdopen(1, "w", buffering=1, encoding="utf-8", errors="backslashreplace")
    faulthandler.disable()
    faulthandler.enable(stack, all_threads=False)
    faulthandler.register(signal.SIGUSR2, stack, all_threads=False)
    if workspace:
        workspace.enter()
    run = JobRun(job, supplies.dataset, supplies.checkpoints)
    # With a GPU the worker imports nothing, since an import might ask for it and keep later forks from it.
    slow_imports = () if job.run.resources.gpus else SLOW_IMPORTS
    with job.run.project.entered():
        while True:
            line.recv()
            progress = run.step()
            sys.stdout.flush()
            line.send((progress, [name for name in slow_imports if name in sys.modules]))


def _end_with_the_worker() -> None:
    if worker := multiprocessing.parent_process():
        worker.join()
        os._exit(1)
