"""The trainer as a Ray Tune trainable: one task a step."""

import pickle
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import ray
import torch
from ray import tune

from instaparam_core.data.dataset import Dataset
from instaparam_core.errors import DivergedError
from instaparam_core.trainer import Trainer, Weights
from sweep.runner.jobs import Job, Progress
from sweep.store.checkpoints import Checkpoints
from sweep.training import build_trainer


class _StorageError(Exception):
    pass


@contextmanager
def _storage() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _StorageError(str(error)) from error


class JobRun:
    """A job in progress. It goes on from the job's checkpoint, and saves one after each task."""

    def __init__(self, job: Job, dataset: Dataset, checkpoints: Checkpoints) -> None:
        self._job = job
        self._dataset = dataset
        self._checkpoints = checkpoints
        self._trainer: Trainer | None = None
        self._guesses: list[torch.Tensor] = []

    def step(self) -> Progress:
        """Never raises: Tune would take an exception for a lost worker, and run the job again."""
        try:
            return self._learn_a_task()
        except _StorageError as error:
            return Progress(storage_error=str(error))
        except DivergedError as error:
            return Progress(error=str(error))
        except (Exception, SystemExit) as error:
            return Progress(error=f"{type(error).__name__}: {error}", traceback=traceback.format_exc())

    def _learn_a_task(self) -> Progress:
        trainer = self._trainer = self._trainer or self._restored()
        if not trainer.finished:
            trainer.step()
            if self._job.guess_test:
                self._guesses += map(torch.from_numpy, trainer.guesses("test", trainer.tasks_done))
            state = {"trainer": trainer.state_dict(), "guesses": self._guesses}
            with _storage():
                self._checkpoints.save(self._job.name, self._job.identity, state)
        return Progress(
            measurements=trainer.measurements,
            finished=trainer.finished,
            guesses=[labels.numpy() for labels in self._guesses] if trainer.finished else [],
        )

    def _restored(self) -> Trainer:
        job = self._job
        torch.set_num_threads(job.spec.resources.cpus)
        # Not a method of ours: the cycle would keep a finished job's model in memory during the next jobs.
        cache = partial(_shared_pretraining, self._checkpoints, job.pretraining)
        trainer = build_trainer(job.spec, self._dataset, task_limit=job.task_limit, pretraining_cache=cache)
        with _storage():
            state = self._checkpoints.load(job.name, job.identity)
        if state is not None:
            trainer.load_state_dict(state["trainer"])
            self._guesses = state["guesses"]
        return trainer


def _shared_pretraining(
    checkpoints: Checkpoints, name: str | None, pretrain: Callable[[], Weights]
) -> Weights:
    assert name is not None
    with _storage():
        weights = checkpoints.load(name, name)
    if weights is None:
        weights = pretrain()
        with _storage():
            checkpoints.save(name, name, weights)
    return weights


class JobTrainable(tune.Trainable):
    """Jobs and progress travel as bytes, which Tune neither flattens nor rewrites."""

    def setup(self, config: dict[str, Any], dataset: Dataset, checkpoints: Checkpoints) -> None:  # type: ignore[override]
        # The data set's arrays are read-only views of the node's object store, which all its trials share.
        self._shared = (dataset, checkpoints)
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._run = JobRun(pickle.loads(new_config["job"]), *self._shared)
        return True

    def step(self) -> dict[str, Any]:
        progress = replace(self._run.step(), node=ray.get_runtime_context().get_node_id()[:8])
        return {"progress": pickle.dumps(progress)}
