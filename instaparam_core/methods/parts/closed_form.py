"""A learner that sums up its features in large blocks, and solves for its classifier after each task."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from instaparam_core.methods.parts.class_statistics import ClassStatistics, Scatter
from instaparam_core.methods.parts.frozen_backbone import FrozenBackboneLearner
from instaparam_core.models.blocks import Backbone
from instaparam_core.stream_info import StreamInfo

Classifier = Callable[[Tensor], Tensor]
"""From features to the logits of the classes that have been seen, in the order of their labels."""

_BLOCK = 1000
"""So many examples are added at once. Ten at a time, a large matrix would be read more than multiplied."""


@dataclass(frozen=True)
class Linear:
    """A classifier in float64."""

    weights: Tensor
    biases: Tensor | None = None

    def __call__(self, features: Tensor) -> Tensor:
        return F.linear(features.double(), self.weights, self.biases)


class _Solution(NamedTuple):
    feature_map: nn.Module
    seen: Tensor
    classifier: Classifier


class ClosedFormLearner(FrozenBackboneLearner):
    """A subclass says which statistics it needs, and writes `solve`.

    A GPU does not capture its steps, since all that most of them do is to put their features aside.
    """

    scatter: ClassVar[Scatter]
    dtype: ClassVar[torch.dtype] = torch.float64
    """Of the statistics."""
    works_in_bursts: ClassVar = True
    transient: ClassVar[tuple[str, ...]] = ("_solution",)
    per_batch: ClassVar[tuple[str, ...]] = ("_solution",)

    def __init__(self, params: Any, stream_info: StreamInfo, seed: int, device: torch.device) -> None:
        super().__init__(params, stream_info, seed, device)
        feature_map, size = self.build_feature_map(self.feature_count)
        self.feature_map = feature_map.requires_grad_(False).to(device)
        self.statistics = ClassStatistics(size, stream_info.num_classes, self.scatter, device, self.dtype)
        self._waiting: list[tuple[Tensor, Tensor]] = []
        """The backbone's features and the labels of the batches that are not in the statistics yet."""
        self._solution: _Solution | None = None

    def build_feature_map(self, features: int) -> Backbone:
        """What is applied to so many features of the backbone, and how many it makes of them.

        It gets the first block before anything else, so it may fit itself to that.
        """
        return nn.Identity(), features

    @abstractmethod
    def solve(self, statistics: ClassStatistics) -> Classifier:
        """At least one class has been seen."""

    def observe(self, x: Tensor, y: Tensor) -> None:
        self._solution = None
        self._waiting.append((self._features(x).to(torch.float32, copy=True), y.clone()))
        if sum(len(labels) for _, labels in self._waiting) >= _BLOCK:
            self._add_waiting(self.feature_map, self.statistics)
            self._waiting = []

    def end_task(self, task: int) -> None:
        self._add_waiting(self.feature_map, self.statistics)
        self._waiting = []
        self._solution = self._solved()

    def predict(self, x: Tensor, task: int | None) -> Tensor:
        """A class that has not been seen cannot win."""
        lowest = torch.finfo(torch.float64).min
        logits = x.new_full((len(x), self.stream_info.num_classes), lowest, dtype=torch.float64)
        self._solution = self._solution or self._solved()
        if self._solution:
            feature_map, seen, classifier = self._solution
            logits[:, seen] = classifier(feature_map(self._features(x).float())).double()
        return logits

    def _solved(self) -> _Solution | None:
        feature_map, statistics = self.feature_map, self.statistics
        if self._waiting:  # they go into a copy, so that an evaluation inside a task changes no later block
            feature_map, statistics = copy.deepcopy((feature_map, statistics))
            self._add_waiting(feature_map, statistics)
        seen = statistics.seen
        return _Solution(feature_map, seen, self.solve(statistics)) if seen.any() else None

    def _add_waiting(self, feature_map: nn.Module, statistics: ClassStatistics) -> None:
        if self._waiting:
            features, y = (torch.cat(parts) for parts in zip(*self._waiting, strict=True))
            blocks = max(1, len(y) // _BLOCK)  # one batch may be a whole task
            for block, labels in zip(features.tensor_split(blocks), y.tensor_split(blocks), strict=True):
                statistics.add(feature_map(block), labels)

    def parameter_count(self) -> int:
        return super().parameter_count() + sum(each.numel() for each in self.feature_map.parameters())

    def stored_bytes(self) -> dict[str, int]:
        """The classifier does not count, since it can be solved for again."""
        return {"statistics": self.statistics.nbytes}

    def state_dict(self) -> dict[str, Any]:
        own = {"feature_map": self.feature_map.state_dict(), "waiting": list(self._waiting)}
        return super().state_dict() | own | self.statistics.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self.feature_map.load_state_dict(state["feature_map"])
        self.statistics.load_state_dict(state)
        self._waiting = [(features.to(self.device), y.to(self.device)) for features, y in state["waiting"]]
        self._solution = None
