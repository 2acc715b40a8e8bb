"""One run, in this process."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from instaparam_core.data.dataset import Dataset
from instaparam_core.data.sources import load_dataset
from instaparam_core.data.stream import Split, TaskStream
from instaparam_core.errors import DivergedError, InputError
from instaparam_core.methods.loading import load_method
from instaparam_core.metrics import score
from instaparam_core.trainer import PretrainingCache, Trainer
from sweep.display.figures import percent
from sweep.display.live import LiveView
from sweep.errors import SweepError
from sweep.outcomes import Run
from sweep.spec import Spec


def build_trainer(
    spec: Spec,
    dataset: Dataset,
    *,
    splits: tuple[Split, ...] = ("validation",),
    task_limit: int | None = None,
    pretraining_cache: PretrainingCache = lambda pretrain: pretrain(),
) -> Trainer:
    return Trainer(
        TaskStream(dataset, spec.data, spec.protocol, spec.seed, task_limit),
        load_method(spec.method, spec.method_folder),
        spec.params,
        seed=spec.seed,
        device="cuda" if spec.resources.gpus else "cpu",
        splits=splits,
        pretraining_cache=pretraining_cache,
    )


@contextmanager
def on_this_machine(spec: Spec) -> Iterator[None]:
    """Runs torch on the spec's number of threads, on which the last bits of a result depend."""
    if spec.resources.gpus and not torch.cuda.is_available():
        raise InputError("resources.gpus: torch sees no CUDA device here. Add --set resources.gpus=0.")
    before = torch.get_num_threads()
    torch.set_num_threads(spec.resources.cpus)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def train_to_the_end(trainer: Trainer, view: LiveView) -> None:
    stream = trainer.stream
    tasks = stream.info.num_tasks

    def batch_counter(task: int) -> Callable[[], None]:
        online = task + 1 >= stream.first_scored_task
        headline = f"task {task + 1} of {tasks}" if online else "pre-training on task 1"
        seen = 0

        def count() -> None:
            nonlocal seen
            seen += online
            view.update(headline, (task + seen / stream.info.batches_per_task[task]) / tasks)

        return count

    while not trainer.finished:
        try:
            trainer.step(batch_counter(trainer.tasks_done))
        except DivergedError as error:
            raise SweepError(f"Training diverged: {error}. Try a lower learning rate.") from error
        measured = trainer.measurements
        split, matrix = (
            ("validation", measured.validation) if measured.validation else ("test", measured.test)
        )
        view.event(f"{split} accuracy by task: {' '.join(map(percent, matrix[-1]))}")


def train_once(spec: Spec, *, quiet: bool) -> Run:
    with on_this_machine(spec):
        splits: tuple[Split, ...] = ("validation", "test") if spec.data.validation else ("test",)
        trainer = build_trainer(spec, load_dataset(spec.data), splits=splits)
        with LiveView(quiet=quiet) as view:
            train_to_the_end(trainer, view)
    measured, first = trainer.measurements, trainer.stream.first_scored_task
    return Run(
        validation=score(measured.validation, first) if measured.validation else None,
        test=score(measured.test, first),
        curve=measured.curve,
        cpu_seconds=measured.cpu_seconds,
        parameter_count=measured.parameter_count,
        stored_bytes=measured.stored_bytes,
    )
