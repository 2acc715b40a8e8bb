"""Trains a run in this process. It needs no Ray."""

import traceback
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any, TypeVar, cast

import numpy as np
import torch

from instaparam_core import gpu
from instaparam_core.config import SCRIPTS_OWN
from instaparam_core.data.dataset import Dataset
from instaparam_core.data.sources import load_dataset
from instaparam_core.errors import DivergedError
from instaparam_core.scenarios.data_defaults import with_data_defaults
from instaparam_core.scenarios.stream import TaskStream
from instaparam_core.training.contract import advice_on_files
from instaparam_core.training.evaluation import Prediction
from instaparam_core.training.loading import load_method
from instaparam_core.training.trainer import Trainer, Weights
from sweep.messages import listed
from sweep.process.child import Child
from sweep.runner.jobs import Job, Progress, Setback
from sweep.spec import RunSpec, Spec
from sweep.store.checkpoints import Checkpoints

AnySpec = TypeVar("AnySpec", Spec, RunSpec)


def settled_by(dataset: Dataset, spec: AnySpec) -> AnySpec:
    """The spec, with what it has left for the data to decide."""
    if spec.data.source == SCRIPTS_OWN:
        return spec
    data, protocol = with_data_defaults(dataset, spec.data, spec.protocol)
    return spec.changed(data=data, protocol=protocol)


def dataset_of(spec: Spec | RunSpec) -> Dataset:
    """A user's data function is called in a child, which takes what it has left in memory with it."""
    if not spec.data.function:
        return load_dataset(spec.data)
    with closing(Child()) as child:
        return child.call(partial(load_dataset, spec.data, spec.method_folder))


def stream_of(run: RunSpec, dataset: Dataset) -> TaskStream:
    return TaskStream(dataset, run.data, run.protocol, run.seed, run.protocol.tune_tasks)


def build_trainer(run: RunSpec, dataset: Dataset, **options: Any) -> Trainer:
    """`options` are those of Trainer. Call it, and use what it returns, inside `run.project`."""
    return trainer_on(stream_of(run, dataset), run, **options)


def trainer_on(stream: TaskStream, run: RunSpec, **options: Any) -> Trainer:
    method = load_method(str(run.method), run.project)
    return Trainer(stream, method, run.params, seed=run.seed, capture=run.resources.capture, **options)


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

    def __init__(
        self, job: Job, dataset: Dataset, checkpoints: Checkpoints, clock: Callable[[], float] | None = None
    ) -> None:
        self._job, self._clock = job, clock
        self._dataset = dataset if job.predict_test else dataset.without_test()
        self._checkpoints = checkpoints
        self._trainer: Trainer | None = None
        self._project = job.run.project

    def step(self) -> Progress:
        """Never raises: Tune would take an exception for a lost worker, and run the job again."""
        return cast(Progress, deque(self.step_in_turns(), maxlen=1).pop())

    def step_in_turns(self) -> Generator[bool | Progress, None, None]:
        """Pauses as a Trainer does, and ends with the progress."""
        try:
            with self._project.entered():
                trainer = self._trainer = self._trainer or self._restored()
                if not trainer.finished:
                    yield from trainer.step_in_turns()
                    self._save(trainer)
            progress = Progress(
                measurements=trainer.measurements.model_copy(
                    deep=True
                ),  # the trainer goes on adding to its own
                finished=trainer.finished,
                predictions=trainer.test_predictions if trainer.finished else [],
            )
        except _StorageError as error:
            progress = Progress(
                storage_error=f"Checkpoints cannot be kept in {self._checkpoints.location}: {error}"
            )
        except DivergedError as error:
            progress = Progress(error=str(error), diverged=True)
        except (Exception, SystemExit) as error:
            advice = advice_on_files(error) if self._project.folder else ""
            progress = Progress(
                error=f"{type(error).__name__}: {error}{advice}",
                traceback=traceback.format_exc(),
                setback=_setback(error) if self._job.on_gpu else None,
            )
        yield progress

    def _save(self, trainer: Trainer) -> None:
        state = {
            "trainer": trainer.state_dict(),
            "attributes": {} if trainer.finished else trainer.attribute_digests(),
            "probe": None if self._job.predict_test else trainer.probe(),
            **_packed(trainer.test_predictions),
        }
        with _storage():
            self._checkpoints.save(self._job.name, self._job.checkpoint_owner, state)

    def _restored(self) -> Trainer:
        job = self._job
        torch.set_num_threads(job.run.resources.cpus)
        # A bound method here would make a reference cycle, which keeps the model in memory after the job.
        cache = partial(_shared_pretraining, self._checkpoints, job.pretraining)
        options: dict[str, Any] = {"device": gpu.DEVICE if job.on_gpu else "cpu", "clock": self._clock}
        options |= {"pretraining_cache": cache, "predict_test": job.predict_test}
        build = partial(build_trainer, job.run, self._dataset, **options)
        with _storage():
            state = self._checkpoints.load(job.name, job.checkpoint_owner)
        if state is None:
            return build()
        if job.resumes and load_method(str(job.run.method), self._project).resumable:
            trainer = build()
            trainer.load_state_dict(state["trainer"])
            trainer.test_predictions = _unpacked(state)
            if not (lost := _lost(trainer, state)):
                return trainer
            print(
                f"This run starts over, since its state lacks {listed(lost)}. Put that into state_dict or, "
                "if each task sets it anew, name it in `transient`."
            )
            del trainer
        return build()


def _setback(error: BaseException) -> Setback | None:
    if isinstance(error, gpu.BrokenCaptureError) or gpu.has_failed():
        return "gpu_error"
    return "out_of_gpu_memory" if gpu.ran_out_of_memory(error) else None


def _lost(restored: Trainer, state: dict[str, Any]) -> list[str]:
    """The learner's attributes that are not what they were when the checkpoint was saved."""
    if restored.finished:
        return []
    before, now = state["attributes"], restored.attribute_digests()
    return [f"self.{name}" for name in before | now if before.get(name) != now.get(name)]


def _packed(predictions: list[Prediction]) -> dict[str, Any]:
    """As one tensor. A stream of 100 tasks has thousands, and torch saves each on its own."""
    if not predictions:
        return {"predictions": []}
    labels = torch.from_numpy(np.concatenate([prediction.labels for prediction in predictions]))
    return {"predictions": [(kind, task, len(own)) for kind, task, own in predictions], "labels": labels}


def _unpacked(state: dict[str, Any]) -> list[Prediction]:
    made = state["predictions"]
    labels = state["labels"].split([length for _, _, length in made]) if made else []
    return [Prediction(kind, task, own.numpy()) for (kind, task, _), own in zip(made, labels, strict=True)]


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
