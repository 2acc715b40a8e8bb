"""One run, in this process."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from typing import Any

import torch

from instaparam_core.data.sources import load_dataset
from instaparam_core.errors import DivergedError
from instaparam_core.global_state import torch_settings_restored
from instaparam_core.project import callers_copies
from instaparam_core.training.trainer import Trainer
from sweep.commands.set_values import unlike_the_loaded, warn_of_values
from sweep.display.live import LiveView
from sweep.messages import SweepError, by_task
from sweep.results import Results, Run
from sweep.runner.jobs import trial_job
from sweep.runner.machine import require_cuda
from sweep.runner.training import build_trainer, settled_by
from sweep.spec import RunSpec
from sweep.store.checkpoints import Checkpoints
from sweep.store.resuming import require_same_data


@contextmanager
def on_this_machine(run: RunSpec) -> Iterator[None]:
    """Runs torch on the run's number of threads, on which the last bits of a result depend."""
    if run.resources.gpus:
        require_cuda()
    with torch_settings_restored():
        torch.set_num_threads(run.resources.cpus)
        yield


def _train_to_the_end(trainer: Trainer, view: LiveView) -> None:
    stream, tasks = trainer.stream, trainer.stream.info.num_tasks

    def show_batch(task: int, seen: Iterator[int]) -> None:
        if task + 1 < stream.protocol.first_scored_task:
            view.update("pre-training on task 1", 0.0)
        else:
            done = task + next(seen) / stream.info.batches_per_task[task]
            view.update(f"task {task + 1} of {tasks}", done / tasks)

    while not trainer.finished:
        try:
            trainer.step(partial(show_batch, trainer.tasks_done, count(1)))
        except DivergedError as error:
            raise SweepError(f"Training diverged: {error}. Try a lower learning rate.") from error
        measured = trainer.measurements
        split, matrix = "validation" if measured.validation else "test", measured.validation or measured.test
        view.event(f"{split} accuracy by task: {by_task(matrix[-1])}")


def trained_state(results: Results, number: int, run: RunSpec) -> dict[str, Any]:
    """The trainer's state after `run`: from the trial's checkpoint if that holds it, and else by training."""
    trial = results.trials[number]
    job = trial_job(trial, run.changed(resources=trial.resources))
    checkpoint = Checkpoints(str(results.directory.checkpoints)).load(job.name, job.identity)
    if checkpoint is not None and checkpoint["trainer"]["tasks_done"] == run.data.tasks:
        return dict(checkpoint["trainer"])
    with on_this_machine(run):
        dataset = load_dataset(run.data, run.method_folder).without_test()
        require_same_data(results.directory, run.data, dataset.fingerprint())
        with run.project.entered(), LiveView() as view:
            trainer = build_trainer(run, dataset)
            view.say(f"No checkpoint holds trial {number} after the whole stream, so it is trained again.")
            _train_to_the_end(trainer, view)
            return trainer.state_dict()


def train_once(run: RunSpec, *, quiet: bool) -> Run:
    with on_this_machine(run):
        dataset = load_dataset(run.data, run.method_folder)
        run = settled_by(dataset, run)
        splits = ("validation", "test") if run.data.validation else ("test",)
        with run.project.entered():
            warn_of_values(unlike_the_loaded(callers_copies()), LiveView().warn)
            trainer = build_trainer(run, dataset, splits=splits)
        with run.project.entered(), LiveView(quiet=quiet) as view:
            _train_to_the_end(trainer, view)
    measured, first = trainer.measurements, trainer.stream.protocol.first_scored_task
    return Run(
        validation=measured.scores("validation", first) if measured.validation else None,
        test=measured.scores("test", first),
        logged=measured.last_logged(),
        **measured.model_dump(include={"curve", "cpu_seconds", "parameter_count", "stored_bytes"}),
    )
