"""The interface between a continual-learning method and everything that trains or tunes it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from pydantic import BaseModel
from torch import Tensor

Batches = Iterator[tuple[Tensor, Tensor]]


@dataclass(frozen=True, kw_only=True)
class StreamInfo:
    """What a learner may know before the first batch. Tasks count from 0, and labels follow their order."""

    image_shape: tuple[int, int, int]
    """(channels, height, width)."""
    classes_per_task: tuple[int, ...]
    batches_per_task: tuple[int, ...]
    task_known: bool

    @property
    def num_tasks(self) -> int:
        return len(self.classes_per_task)

    @property
    def num_classes(self) -> int:
        return sum(self.classes_per_task)

    @cached_property
    def task_of_class(self) -> Tensor:
        """The task of each label, of shape (classes,)."""
        return torch.repeat_interleave(torch.tensor(self.classes_per_task))

    def cross_entropy(self, logits: Tensor, y: Tensor, task: int) -> Tensor:
        """The protocol's loss for logits of shape (batch, classes), while `task` is being learned."""
        return F.cross_entropy(self.mask_logits(logits, y, task), y)

    def mask_logits(self, logits: Tensor, y: Tensor, task: int) -> Tensor:
        """Sets to -inf the logits of classes that do not compete with an image's label.

        The classes of the label's own task always compete. Where the task is withheld at test
        time, so do those of all tasks up to `task`.
        """
        tasks = self.task_of_class.to(y.device)
        left_out = tasks != tasks[y, None]
        if not self.task_known:
            left_out &= tasks > task
        return logits.masked_fill(left_out, -torch.inf)


class Learner(ABC):
    """A method. Subclasses declare their parameters in a pydantic model named `Params`.

    Images are normalised float32 tensors of shape (batch, channels, height, width), on `device`.
    The trainer seeds the global generators of torch, numpy and Python before it builds the learner
    and before each task, so a learner that draws from them repeats and resumes exactly.
    """

    Params: type[BaseModel]

    def __init__(self, params: Any, stream_info: StreamInfo, seed: int, device: torch.device) -> None:
        self.params = params
        self.stream_info = stream_info
        self.seed = seed
        self.device = device
        self.task = 0

    def begin_task(self, task: int) -> None:
        """Called before a task's first batch."""
        self.task = task

    @abstractmethod
    def observe(self, x: Tensor, y: Tensor) -> float | Tensor | None:
        """Learns from a batch that will not come again. Under blur, its labels may be of any task.

        Returning the loss lets a run that diverges stop at once, not at its next evaluation.
        """

    def end_task(self, task: int) -> None:  # noqa: B027 - optional
        """Called after a task's last batch, before it is evaluated."""

    @abstractmethod
    def predict(self, x: Tensor, task: int | None) -> Tensor:
        """Logits of shape (batch, all classes). `task` is None when the task's identity is withheld.

        The trainer turns gradients off, and reads only the classes that compete.
        """

    @abstractmethod
    def state_dict(self) -> dict[str, Any]:
        """All that has been learned, optimisers included: tensors, numbers, strings, lists and dicts."""

    @abstractmethod
    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restores a state that was taken between two tasks."""

    def pretrain(self, epoch: Callable[[int], Batches], epochs: int) -> dict[str, Any]:
        """Optional. Learns the first task offline, and returns what `load_pretrained` needs.

        Each call of `epoch(batch_size)` gives one shuffled pass. A learner without this method
        observes the first task `epochs` times instead.
        """
        raise NotImplementedError

    def load_pretrained(self, weights: Mapping[str, Any]) -> None:
        """Goes with `pretrain`. Takes the place of the first task, in a fresh learner."""
        raise NotImplementedError

    @classmethod
    def pretrain_key(cls, params: Any) -> Mapping[str, Any]:
        """The parameters that `pretrain` depends on. Trials that agree on them share one pre-training."""
        return dict(params.model_dump(mode="json"))

    def architectures(self, x: Tensor, task: int) -> tuple[Tensor, Tensor] | None:
        """Optional. Each module's probability and whether it is picked, both (batch, layers, modules)."""
        return None

    def parameter_count(self) -> int:
        """The size of the model. By default, that of the torch modules among the learner's attributes."""
        modules = torch.nn.ModuleList(v for v in vars(self).values() if isinstance(v, torch.nn.Module))
        return sum(parameter.numel() for parameter in modules.parameters())

    def stored_bytes(self) -> dict[str, int]:
        """Optional. What is kept besides the model and its optimiser, by name: a buffer, a Fisher."""
        return {}
