"""Tells from a few batches what a run would cost."""

import io
import math
import time
from collections.abc import Callable
from functools import partial
from itertools import cycle, islice, product
from statistics import fmean
from typing import NamedTuple

import torch

from instaparam_core import gpu
from instaparam_core.global_state import seeded
from instaparam_core.scenarios.stream import TaskStream
from instaparam_core.training.evaluation import logits_of
from instaparam_core.training.modes import being_evaluated
from instaparam_core.training.observing import Observer
from instaparam_core.training.trainer import Trainer
from sweep.runner.gpu_shares import runs_that_fit
from sweep.runner.machine import on_this_machine
from sweep.runner.training import build_trainer
from sweep.spec import RunSpec

_TIMED_TASK, _BATCHES_BEFORE, _BATCHES = 2, 3, 12
_SECONDS_A_SAMPLE = (3.0, 0.2)
"""The most that is spent on the steps: until there are so many of them, and from then on."""


class Cost(NamedTuple):
    seconds: float
    """On a GPU, its share of the card's time."""
    seconds_an_image: float = 0.0
    """In an evaluation."""
    gpu_bytes: int | None = None
    runs_a_gpu: int = 1


def cost_of(run: RunSpec, stream: TaskStream, *, alone: bool) -> Cost:
    """`alone` says that the run would have a process to itself."""
    with on_this_machine(run) as device, run.project.entered():
        build = partial(build_trainer, run, stream.dataset, device=device)
        with seeded(device, run.seed):
            steps = _Steps(build(), stream, run)
            a_step = steps.warm_up()
            a_task = _timed(steps.end_task)
            a_row, an_image = _seconds_to_evaluate(steps.trainer, stream)
            seconds = partial(_seconds_in_all, stream, a_task=a_task, a_row=a_row, an_image=an_image)
            if not gpu.is_gpu(device):
                return Cost(seconds(a_step), an_image)
            memory = gpu.memory_bytes()
            runs = runs_that_fit(memory, gpu.free_bytes() + memory) if run.resources.gpus is None else 1
            del steps
            a_step = seconds_a_replay(build, stream, run, 1)
        return Cost(seconds(a_step), an_image, memory, runs)


class _Steps:
    """Those of an early task, on a few batches that come again and again.

    The tasks before it get those batches once, since many methods do more from the second task on.
    """

    def __init__(self, trainer: Trainer, stream: TaskStream, run: RunSpec) -> None:
        self.trainer, learner, last = trainer, trainer.learner, stream.info.num_tasks - 1
        self._observer = Observer(learner, stream.protocol.batch_size, capture=run.resources.capture)
        self._task = last if learner.joint else min(last, _TIMED_TASK)
        for task in range(0 if learner.joint else self._task):
            self._observer.begin_task(task)
            for x, y in islice(stream.batches(task, learner.device), _BATCHES_BEFORE):
                learner.observe(x, y)
            learner.end_task(task)
        batches = list(islice(stream.batches(self._task, learner.device), _BATCHES))
        self._full = cycle([batch for batch in batches if len(batch[1]) == len(batches[0][1])])
        self._count = stream.info.batches_per_task[self._task]
        self._observer.begin_task(self._task)

    def take(self) -> None:
        self._observer.observe(*next(self._full), "a trial batch")

    def warm_up(self) -> float:
        """Gives the usual time of a plain step. Quick ones go on for longer, which fills a buffer."""
        steps: list[float] = []
        for _ in range(self._count):
            steps.append(_timed(partial(self.trainer.learner.observe, *next(self._full))))
            if len(steps) > 1 and sum(steps) > _SECONDS_A_SAMPLE[len(steps) >= _BATCHES]:
                break
        return fmean(steps[1:] or steps)

    def end_task(self) -> None:
        self.trainer.learner.end_task(self._task)
        torch.save(self.trainer.state_dict(), io.BytesIO())  # which refuses a state that could not be read


def seconds_a_replay(build: Callable[[], Trainer], stream: TaskStream, run: RunSpec, copies: int) -> float:
    seated = {}
    for seat in (gpu.Seat() for _ in range(copies)):
        with seat.taken():
            seated[seat] = _Steps(build(), stream, run)

    def take_turns() -> None:
        for _, (seat, steps) in product(range(_BATCHES), seated.items()):
            with seat.taken():
                steps.take()
        torch.cuda.synchronize()

    take_turns()  # in which they are captured
    return _timed(take_turns) / (copies * _BATCHES)


def _seconds_to_evaluate(trainer: Trainer, stream: TaskStream) -> tuple[float, float]:
    """What an evaluation takes before its first image, as to fit a classifier, and what each image takes."""
    learner, told = trainer.learner, 0 if stream.protocol.task_known else None
    _, x = next(stream.held_out_batches("validation", [0], learner.device))
    started = time.perf_counter()
    with being_evaluated(learner):
        times = [_timed(partial(logits_of, learner, x, told)) for _ in range(2)]
    return time.perf_counter() - started - 2 * min(times), min(times) / len(x)


def _seconds_in_all(stream: TaskStream, a_step: float, a_task: float, a_row: float, an_image: float) -> float:
    total, held_out = 0.0, 0
    every = stream.protocol.evaluate_every or math.inf
    for number, (task, batches) in enumerate(zip(stream.tasks, stream.info.batches_per_task, strict=True), 1):
        held_out += len(task.validation)
        if number >= stream.protocol.first_scored_task:
            total += batches * a_step + a_task + (1 + batches // every) * (a_row + held_out * an_image)
    return total


def _timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started
