"""One run, in this process."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from typing import Any

import torch
from torch import Tensor

from instaparam_core.data.sources import load_dataset
from instaparam_core.errors import DivergedError, InputError
from instaparam_core.global_state import torch_settings_restored
from instaparam_core.likeness import alike
from instaparam_core.training.evaluation import probe
from instaparam_core.training.trained import TrainedModel
from instaparam_core.training.trainer import Trainer
from sweep.commands.set_values import running_here
from sweep.display.live import LiveView
from sweep.messages import SweepError, by_task
from sweep.results import Results, Run
from sweep.runner.machine import require_cuda
from sweep.runner.training import build_trainer, settled_by
from sweep.spec import RunSpec
from sweep.store.code import code_of
from sweep.store.edits import edited_files, have_changed
from sweep.store.migrate import stored_state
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
    # An outdated trial may have been chosen by `confirm`, on runs of the present code.
    main_run = None if number in results.outdated else results.trials[number].main_run
    if main_run and main_run.config.describes(run):
        checkpoint = stored_state(results.directory, main_run)
        if checkpoint is not None and checkpoint["trainer"]["tasks_done"] == run.data.tasks:
            return _if_whole(run, checkpoint["trainer"], checkpoint.get("probe"))
    if edited := edited_files(results.directory, results.code, results.runs, code_of(results.spec)):
        raise InputError(
            f"No checkpoint holds trial {number}, and {have_changed(edited)} since it ran, so training it "
            "again would give the weights of other code. Undo the edit, or sweep again."
        )
    with on_this_machine(run):
        dataset = load_dataset(run.data, run.method_folder).without_test()
        require_same_data(results.directory, run.data, dataset.fingerprint())
        if main_run and Results.of(results.directory, dataset=dataset).trials[number].superseded:
            raise InputError(
                f"No checkpoint holds trial {number}, and this release trains it otherwise than the one that "
                "scored it (see CHANGELOG.md). Sweep again, or export with that release."
            )
        with run.project.entered(), LiveView() as view:
            trainer = build_trainer(run, dataset)
            view.say(
                f"No checkpoint holds trial {number} at the end of its full run, so it is trained again."
            )
            _train_to_the_end(trainer, view)
            return _if_whole(run, trainer.state_dict(), trainer.probe())


def _if_whole(run: RunSpec, state: dict[str, Any], logits: Tensor | None) -> dict[str, Any]:
    """The check before a sweep has tried only the first parameters, and only on a few batches."""
    if logits is None:
        return state
    with on_this_machine(run.changed(resources=run.resources.changed(gpus=0.0))), run.project.entered():
        weights = run.model_dump(include={"method", "params", "seed"}) | {"state": copy.deepcopy(state)}
        if not alike(probe(TrainedModel(weights, run.project, torch.device("cpu")).learner), logits):
            raise SweepError(
                f"Once restored from its state, {run.method} predicts otherwise than it did, so its weights "
                "are not exported. Put all that it has learned into state_dict, and restore that in "
                "load_state_dict."
            )
    return state


def train_once(run: RunSpec, *, quiet: bool) -> Run:
    with on_this_machine(run):
        dataset = load_dataset(run.data, run.method_folder)
        run = settled_by(dataset, run)
        splits = ("validation", "test") if run.data.validation else ("test",)
        with run.project.entered(), running_here(run):
            trainer = build_trainer(run, dataset, splits=splits)
            with LiveView(quiet=quiet) as view:
                _train_to_the_end(trainer, view)
    measured, first = trainer.measurements, trainer.stream.protocol.first_scored_task
    return Run(
        validation=measured.scores("validation", first) if measured.validation else None,
        test=measured.scores("test", first),
        logged=measured.last_logged(),
        **measured.model_dump(include={"curve", "cpu_seconds", "parameter_count", "stored_bytes"}),
    )
