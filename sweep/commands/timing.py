"""Tells from a few batches what a run would cost."""

import math
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import cycle, islice
from statistics import median
from typing import NamedTuple

import torch

from instaparam_core import gpu
from instaparam_core.global_state import seeded
from instaparam_core.scenarios.stream import TaskStream
from instaparam_core.training.evaluation import logits_of
from instaparam_core.training.modes import being_evaluated
from instaparam_core.training.observing import Observer
from instaparam_core.training.trainer import Trainer
from sweep.runner.machine import on_this_machine
from sweep.runner.room import MOST_RUNS, Room
from sweep.runner.training import build_trainer
from sweep.spec import RunSpec

_BATCHES = 12
_SECONDS_A_SAMPLE = 3.0
_COPIES_ON_A_GPU = 4
"""So many runs are timed side by side. More may overlap further, so a fuller card is seldom slower a run."""


class Cost(NamedTuple):
    seconds: float
    """On a GPU, its share of the card's time."""
    gpu_bytes: int | None = None
    runs_a_gpu: int = 1


def cost_of(run: RunSpec, stream: TaskStream, *, alone: bool) -> Cost:
    """`alone` says that the run would have a process to itself."""
    with on_this_machine(run) as device, run.project.entered():
        build = partial(build_trainer, run, stream.dataset, device=device)
        with seeded(device, run.seed):
            steps = _Steps(build(), stream, run)
            a_step = steps.warm_up()
            steps.end_task()
            an_image = _seconds_an_image(steps.trainer, stream)
            if not gpu.is_gpu(device):
                return Cost(_seconds_in_all(stream, a_step, an_image))
            room, memory = Room(MOST_RUNS if run.resources.gpus is None else 1), gpu.memory_bytes()
            room.measured(memory, gpu.free_bytes() + memory, alone=alone)
            del steps
            a_step = _seconds_a_replay(build, stream, run, 1 if alone else min(_COPIES_ON_A_GPU, room.runs))
        return Cost(_seconds_in_all(stream, a_step, an_image), memory, room.runs)


class _Steps:
    """Those of a first task, on a few batches that come again and again."""

    def __init__(self, trainer: Trainer, stream: TaskStream, run: RunSpec) -> None:
        self.trainer, learner = trainer, trainer.learner
        self._task = stream.info.num_tasks - 1 if learner.joint else 0
        self._batches = list(islice(stream.batches(0, learner.device), _BATCHES))
        self._full = cycle([b for b in self._batches if len(b[1]) == len(self._batches[0][1])])
        self._observer = Observer(learner, stream.protocol.batch_size, capture=run.resources.capture)
        self._observer.begin_task(self._task)

    def take(self) -> None:
        deque(self._observer.observe(*next(self._full), "a trial batch"), maxlen=0)

    def warm_up(self) -> float:
        """Gives the usual time of a plain step."""
        steps: list[float] = []
        for x, y in self._batches:
            steps.append(_timed(partial(self.trainer.learner.observe, x, y)))
            if len(steps) > 1 and sum(steps) > _SECONDS_A_SAMPLE:
                break
        return median(steps[1:] or steps)

    def end_task(self) -> None:
        self.trainer.learner.end_task(self._task)
        self.trainer.state_dict()  # refuses one that could not be read back


def _seconds_a_replay(build: Callable[[], Trainer], stream: TaskStream, run: RunSpec, copies: int) -> float:
    seated = {}
    for seat in (gpu.Seat() for _ in range(copies)):
        with seat.taken():
            seated[seat] = _Steps(build(), stream, run)

    def take_turns() -> None:
        for seat, steps in seated.items():
            with seat.taken():
                for _ in range(_BATCHES):
                    steps.take()
        torch.cuda.synchronize()

    take_turns()  # in which they are captured
    return _timed(take_turns) / (copies * _BATCHES)


def _seconds_an_image(trainer: Trainer, stream: TaskStream) -> float:
    learner, told = trainer.learner, 0 if stream.protocol.task_known else None
    _, x = next(stream.held_out_batches("validation", [0], learner.device))
    with being_evaluated(learner):
        return min(_timed(partial(logits_of, learner, x, told)) for _ in range(2)) / len(x)


def _seconds_in_all(stream: TaskStream, a_step: float, an_image: float) -> float:
    total, held_out = 0.0, 0
    every = stream.protocol.evaluate_every or math.inf
    for number, (task, batches) in enumerate(zip(stream.tasks, stream.info.batches_per_task, strict=True), 1):
        held_out += len(task.validation)
        if number >= stream.protocol.first_scored_task:
            total += batches * a_step + (1 + batches // every) * held_out * an_image
    return total


def _timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started
