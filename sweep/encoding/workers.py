"""The processes that hold an encoder: children on this machine, and actors on a cluster."""

import os
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeVar, cast

import torch
from numpy.typing import NDArray

from instaparam_core import gpu
from instaparam_core.data.sources.memory import free_bytes
from instaparam_core.encoders.encoder import Encoded, Encoder, Signature
from instaparam_core.encoders.recipe import Recipe
from instaparam_core.errors import InputError
from instaparam_core.project import Project
from sweep.messages import HOW_TO_RESUME, SweepError
from sweep.process.child import Child, ChildDiedError
from sweep.runner.machine import our_share, variables_without_gpus
from sweep.spec import Resources

Result = TypeVar("Result")
_RESTARTS = 3
_BYTES_OF_A_WORKER = 600 * 2**20
"""Besides the weights, which it holds twice while it loads them."""


@dataclass(frozen=True)
class Assignment:
    """The encoder that a worker is to build."""

    recipe: Recipe
    signature: Signature
    project: Project


class Worker(Protocol):
    on_gpu: bool

    def start(self) -> None:
        """Returns once the encoder is built. On a cluster, that may be never."""

    def encode(self, examples: NDArray[Any]) -> Encoded: ...

    def end(self) -> None:
        """It may be called from another thread, whose call then raises."""


class _Host:
    """Lives in the worker's process, and stays in the project for as long as that runs."""

    def __init__(self, assignment: Assignment, threads: int, *, on_gpu: bool) -> None:
        self._assignment, self._on_gpu = assignment, on_gpu
        self._encoder: Encoder | None = None
        self._project = ExitStack()
        self._project.enter_context(assignment.project.entered())
        torch.set_num_threads(threads)

    def start(self) -> None:
        self._built()

    def encode(self, examples: NDArray[Any]) -> Encoded:
        with gpu.in_use() if self._on_gpu else nullcontext():
            return self._built().encode(examples)

    def _built(self) -> Encoder:
        if self._encoder is None:
            recipe = self._assignment.recipe
            encoder = Encoder(recipe, gpu.DEVICE if self._on_gpu else torch.device("cpu"))
            if not encoder.signature.is_like(self._assignment.signature):
                raise InputError(
                    f"The encoder {recipe.name} gives other features on {os.uname().nodename} than it did "
                    "when it was checked. It must have the same weights and code everywhere, at all times."
                )
            self._encoder = encoder
        return self._encoder


_hosts: list[_Host] = []
"""In a child, its one host."""


def _start_in_a_child(assignment: Assignment, threads: int, card: int | None) -> None:
    if card is None:
        os.environ.update(variables_without_gpus())
    elif card:
        torch.cuda.set_device(card)
    _hosts[:] = [_Host(assignment, threads, on_gpu=card is not None)]
    _hosts[0].start()


def _encode_in_a_child(examples: NDArray[Any]) -> Encoded:
    return _hosts[0].encode(examples)


class LocalWorker:
    def __init__(self, assignment: Assignment, threads: int, card: int | None) -> None:
        self.on_gpu = card is not None
        self._name, self._child = assignment.recipe.name, Child(quiet=True)
        self._start = partial(_start_in_a_child, assignment, threads, card)

    def start(self) -> None:
        self._call(self._start)

    def encode(self, examples: NDArray[Any]) -> Encoded:
        return self._call(partial(_encode_in_a_child, examples))

    def end(self) -> None:
        self._child.kill()

    def _call(self, work: Callable[[], Result]) -> Result:
        try:
            return self._child.call(work)
        except ChildDiedError:
            raise SweepError(
                f"The encoder {self._name} has crashed its process or run out of memory. What it has encoded "
                "is kept. A lower search.max_concurrent runs fewer copies of it."
            ) from None


def local_workers(
    assignment: Assignment, resources: Resources, most: int, max_concurrent: int | None = None
) -> list[LocalWorker]:
    """One for each card, or for each core. Where there are fewer, as for lack of memory, each has several."""
    share = our_share(resources)
    cores = min(share.cpus, (max_concurrent or share.cpus) * resources.cpus)
    fitting = free_bytes() // (_BYTES_OF_A_WORKER + 2 * assignment.signature.weight_bytes)
    count = max(1, min(share.gpus or cores, most, max_concurrent or most, fitting))
    threads = max(1, cores // count)
    return [LocalWorker(assignment, threads, card if share.gpus else None) for card in range(count)]


class ClusterWorker:
    def __init__(self, assignment: Assignment, resources: Resources, *, ships_code: bool) -> None:
        import ray

        self.on_gpu = bool(resources.gpus)
        self._name = assignment.recipe.name
        asked = {"num_cpus": resources.cpus, "num_gpus": float(self.on_gpu)}
        actor = cast(Any, ray.remote(_OnANode)).options(
            max_restarts=_RESTARTS, max_task_retries=_RESTARTS, **asked
        )
        self._actor = actor.remote(assignment, resources.cpus, on_gpu=self.on_gpu, ships_code=ships_code)

    def start(self) -> None:
        self._result(self._actor.start.remote())

    def encode(self, examples: NDArray[Any]) -> Encoded:
        return Encoded(*self._result(self._actor.encode.remote(examples)))

    def end(self) -> None:
        import ray

        ray.kill(self._actor)

    def _result(self, task: Any) -> Any:
        import ray

        try:
            return ray.get(task)
        except ray.exceptions.RayError as error:
            if isinstance(cause := getattr(error, "cause", None), InputError):
                raise InputError(f"On a node of the cluster: {cause}") from None
            reason = str(error).strip().splitlines()[-1]
            raise SweepError(f"A worker of {self._name} has failed: {reason}\n{HOW_TO_RESUME}") from error


class _OnANode(_Host):
    def __init__(self, assignment: Assignment, threads: int, *, on_gpu: bool, ships_code: bool) -> None:
        if ships_code and assignment.project.folder:  # Ray has put the user's files in the working directory
            assignment = Assignment(assignment.recipe, assignment.signature, Project(Path.cwd()))
        super().__init__(assignment, threads, on_gpu=on_gpu)
