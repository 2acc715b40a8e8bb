"""Inside a fork: its runs take turns. On a GPU a turn only queues steps, which the card runs side by side."""

import gc
import os
import sys
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, nullcontext
from multiprocessing.connection import Connection
from typing import NamedTuple

import torch

from instaparam_core import gpu
from sweep.process.child import SLOW_IMPORTS
from sweep.runner.jobs import Job, Progress, SweepInputs
from sweep.runner.scripts import ScriptRun
from sweep.runner.training import JobRun

_SECONDS_A_TURN = 0.002


class Report(NamedTuple):
    """After it, the run waits to be told whether it goes on."""

    name: str
    progress: Progress
    imported: list[str]
    """Modules that the worker should import, to spare its later forks the time."""
    free_bytes: int
    """What the GPU had free when the process began."""


class _Clock:
    """A run's share of the card's time. Runs that wait for the card take equal turns, and so equal shares."""

    def __init__(self, share: Callable[[], float]) -> None:
        self._share, self._seconds, self._since = share, 0.0, 0.0

    def start(self) -> None:
        self._since = time.perf_counter()

    def __call__(self) -> float:
        now = time.perf_counter()
        self._seconds += (now - self._since) * self._share()
        self._since = now
        return self._seconds


class _Run:
    def __init__(self, job: Job, own: SweepInputs, seat: gpu.Seat | None, share: Callable[[], float]) -> None:
        self.seat, self._clock = seat, _Clock(share)
        self._run = JobRun(job, own.dataset, own.checkpoints, self._clock if seat else None)
        self.task: Generator[bool | Progress, None, None] | None = None
        """None while it waits for an answer."""

    def go_on(self) -> None:
        self.task = self.task or self._run.step_in_turns()

    def take_turn(self) -> Progress | None:
        assert self.task is not None
        with self.seat.taken() if self.seat else nullcontext():
            self._clock.start()
            until = time.perf_counter() + _SECONDS_A_TURN
            while (paused := next(self.task)) is False and time.perf_counter() < until:
                pass
            self._clock()
        if isinstance(paused, Progress):
            self.task = None
            return paused
        return None

    def stop(self) -> None:
        if self.task:
            with self.seat.taken() if self.seat else nullcontext():
                self.task.close()


def serve(
    line: Connection, sweep_inputs: Sequence[SweepInputs], first: Job, share: Callable[[], float]
) -> None:
    """A job on the line starts or goes on, and its name stops it. `share` is the process's, of the card."""
    runs: dict[str, _Run] = {}
    free_seats: list[gpu.Seat] = []
    with ExitStack() as settings:
        settings.enter_context(first.run.project.entered())
        if first.on_gpu:
            os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")  # by default, streams share 8 queues
            settings.enter_context(gpu.in_use())
        free_bytes = gpu.free_bytes() if first.on_gpu else 0
        while True:
            while line.poll(0 if any(run.task for run in runs.values()) else None):
                order: Job | str = line.recv()
                if isinstance(order, str):
                    free_seats += _freed(runs, order)
                    continue
                if order.name not in runs:
                    seat = (free_seats.pop() if free_seats else gpu.Seat()) if order.on_gpu else None
                    runs[order.name] = _Run(order, sweep_inputs[order.sweep], seat, share)
                runs[order.name].go_on()
            for name in [name for name in runs if runs[name].task]:
                if progress := runs[name].take_turn():
                    sys.stdout.flush()
                    # An import might ask for the GPU, and keep the worker's later forks from it.
                    imported = [] if first.on_gpu else [each for each in SLOW_IMPORTS if each in sys.modules]
                    line.send(Report(name, progress, imported, free_bytes))


def serve_a_script(line: Connection, sweep_inputs: Sequence[SweepInputs]) -> None:
    """It has a fork to itself, which must leave the GPU to it."""
    job: Job = line.recv()
    progress = ScriptRun(job, sweep_inputs[job.sweep].dataset).step()
    sys.stdout.flush()
    line.send(Report(job.name, progress, [], 0))
    line.recv()  # an exit before it is ended would be taken for a crash


def _freed(runs: dict[str, _Run], name: str) -> list[gpu.Seat]:
    """torch keeps freed memory for the stream that had it, where no other run could use it."""
    runs[name].stop()
    seat = runs.pop(name).seat
    gc.collect()
    torch.cuda.empty_cache()
    return [seat] if seat else []
