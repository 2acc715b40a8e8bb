"""When a run saves a checkpoint, and how it goes on from one."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from time import monotonic
from typing import Any

import numpy as np
import torch

from instaparam_core.training.evaluation import Prediction
from instaparam_core.training.frozen import FrozenWeights, OtherFrozenWeightsError
from instaparam_core.training.restoring import NotRestoredError, is_users, require_same_attributes
from instaparam_core.training.trainer import Trainer, Weights
from sweep.runner.jobs import Job
from sweep.store.checkpoints import Checkpoints

INTERVAL_VARIABLE = "INSTAPARAM_CHECKPOINT_SECONDS"
"""Lets a test have checkpoints sooner, also in the processes that it starts."""
_INTERVAL_SECONDS = 60.0


class StorageError(Exception):
    """A checkpoint could not be read or written. That is no fault of the run."""


@contextmanager
def _storage() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(str(error)) from error


class Checkpointer:
    """Saves a job's run about once a minute, between tasks or inside one, and at its end for its weights.

    A user's learner is also saved after each task. Its state from inside a task is loaded on top of that
    one, and the run falls back on that one if the check of the restored learner fails.
    """

    def __init__(self, job: Job, checkpoints: Checkpoints) -> None:
        self._job, self._checkpoints = job, checkpoints
        self._interval = float(os.environ.get(INTERVAL_VARIABLE) or _INTERVAL_SECONDS)
        self._saved_at = monotonic()
        self._saves_inside_tasks = job.resumes
        self._has_one_inside = False
        self._frozen: FrozenWeights | None = None

    def restored(self, build: Callable[[], Trainer]) -> Trainer:
        """The run as far as its checkpoints bring it. `build` gives a new trainer."""
        try:
            return self._restored(build())
        except (NotRestoredError, OtherFrozenWeightsError) as error:
            print(f"This run starts over, since {str(error).rstrip('.')}.")
        trainer = build()  # outside the handler, whose traceback would keep the first model in memory
        self._frozen = trainer.frozen
        return trainer

    def give_up_inside_tasks(self, error: NotRestoredError) -> None:
        """From here on, the job saves and restores only between tasks."""
        print(f"This run goes on from the start of its task, since {str(error).rstrip('.')}.")
        self._saves_inside_tasks = False

    def after_batch(self, trainer: Trainer) -> bool:
        """Says whether it has saved the run."""
        if not (self._saves_inside_tasks and self._is_due and trainer.can_pause):
            return False
        with trainer.state_inside_task() as state:
            if state is not None:
                whole = {"trainer": trainer.frozen.left_out_of(state), **_packed(trainer.test_predictions)}
                with _storage():
                    self._checkpoints.save_inside_task(self._job.name, self._job.checkpoint_owner, whole)
                self._has_one_inside = True
        self._saved_at = monotonic()
        return state is not None

    def after_task(self, trainer: Trainer) -> bool:
        """Says whether it has saved the run."""
        job = self._job
        resumes = job.resumes and trainer.learner.resumable
        # Once its first task has shown its size, a run on a GPU may be moved to a share of the card.
        may_be_moved = job.on_gpu and trainer.tasks_done == 1
        if trainer.finished:
            wanted = job.keeps_weights
        else:
            wanted = resumes and (self._is_due or may_be_moved or is_users(trainer.learner))
        if not wanted:
            return False
        state = trainer.state_dict()
        whole = {
            # A job does not resume if two runs on one seed differ, and then frozen weights may differ too.
            "trainer": trainer.frozen.left_out_of(state) if job.resumes else state,
            "attributes": {} if trainer.finished else trainer.attribute_digests(),
            "probe": None if job.predict_test else trainer.probe(),
            **_packed(trainer.test_predictions),
        }
        with _storage():
            self._checkpoints.save(job.name, job.checkpoint_owner, whole)
            if self._has_one_inside:
                self._checkpoints.delete_inside_task(job.name)
        self._saved_at, self._has_one_inside = monotonic(), False
        return True

    def shared_pretraining(self, pretrain: Callable[[], Weights]) -> Weights:
        """The weights that another run has stored, or else those of `pretrain`, which are then stored."""
        name, frozen = self._job.pretraining, self._frozen
        assert name is not None
        assert frozen is not None
        with _storage():
            stored = self._checkpoints.load(name, name)
        if stored is not None:
            with suppress(OtherFrozenWeightsError):
                return dict(frozen.put_into(stored))
        weights = pretrain()
        with _storage():
            self._checkpoints.save(name, name, frozen.left_out_of(weights))
        return weights

    @property
    def _is_due(self) -> bool:
        return monotonic() - self._saved_at >= self._interval

    def _restored(self, trainer: Trainer) -> Trainer:
        job, self._frozen = self._job, trainer.frozen
        if not (job.resumes and trainer.learner.resumable):
            return trainer
        with _storage():
            between = self._checkpoints.load(job.name, job.checkpoint_owner)
            inside = self._checkpoints.load_inside_task(job.name, job.checkpoint_owner)
        self._has_one_inside = inside is not None
        # Both before either is loaded, while the learner still has its first weights.
        between, inside = (trainer.frozen.put_into(state) for state in (between, inside))
        if between:
            trainer.load_state_dict(between["trainer"])
            trainer.test_predictions = _unpacked(between)
            if not trainer.finished:
                require_same_attributes(between["attributes"], trainer.attribute_digests())
        if inside and self._saves_inside_tasks and inside["trainer"]["tasks_done"] >= trainer.tasks_done:
            with suppress(NotRestoredError):  # the checkpoint from that task's start is lost
                trainer.resume_inside_task(inside["trainer"])
                trainer.test_predictions = _unpacked(inside)
        return trainer


def _packed(predictions: list[Prediction]) -> dict[str, Any]:
    """As one tensor. A stream of 100 tasks has thousands, and torch saves each on its own."""
    if not predictions:
        return {"predictions": []}
    labels = torch.from_numpy(np.concatenate([prediction.labels for prediction in predictions]))
    return {
        "predictions": [(occasion, task, len(own)) for occasion, task, own in predictions],
        "labels": labels,
    }


def _unpacked(state: dict[str, Any]) -> list[Prediction]:
    made = state["predictions"]
    labels = state["labels"].split([length for _, _, length in made]) if made else []
    return [
        Prediction(occasion, task, own.numpy()) for (occasion, task, _), own in zip(made, labels, strict=True)
    ]
