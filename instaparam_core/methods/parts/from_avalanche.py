"""Runs a strategy of Avalanche on our stream. Avalanche is an extra, and is imported only when it is used."""

from abc import abstractmethod
from collections import OrderedDict
from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from instaparam_core.learner import Learner
from instaparam_core.methods.parts.augmentation import augment
from instaparam_core.methods.parts.choice import BackboneChoice, chosen_backbone, require_fitting_backbone
from instaparam_core.methods.parts.network import LEARNING_RATES, LEARNING_RATES_OF_SGD
from instaparam_core.models.held_modes import hold_eval_parts
from instaparam_core.object_graph import data_bytes, model_parts, reachable
from instaparam_core.params import Flip
from instaparam_core.stream_info import StreamInfo


class AvalancheLearner(Learner):
    """A subclass writes `build_strategy`. Each batch is one experience, as in Avalanche's online streams.

    Args:
        params, stream_info, seed, device: As for `Learner`.

    Example:
        >>> class AvalancheNaive(AvalancheLearner):
        ...     def build_strategy(self, **common):
        ...         from avalanche.training import Naive
        ...         return Naive(**common)
    """

    class Params(BackboneChoice):
        lr: float = Field(0.05, ge=0)
        """The learning rate."""
        optimizer: Literal["sgd", "adam"] = "sgd"
        """Either has torch's defaults."""
        iterations: int = Field(1, ge=1)
        """Passes over each experience: the strategy's `train_epochs`."""
        whole_tasks: bool = False
        """Make each task one experience. The strategy is then not online, and tables say so."""
        flip: Flip = False
        """Mirror half of the images."""
        crop: int = Field(0, ge=0, le=256)
        """Shift each image by up to this many pixels."""

    params: Params
    resumable: ClassVar = False  # a strategy may hold anything, such as a generator over its buffer
    measures_its_bytes: ClassVar = True

    def __init__(self, params: Any, stream_info: StreamInfo, seed: int, device: torch.device) -> None:
        from avalanche.logging import BaseLogger
        from avalanche.training.plugins import EvaluationPlugin

        super().__init__(params, stream_info, seed, device)
        self.whole_tasks = params.whole_tasks
        backbone, features = chosen_backbone(params, stream_info, flip=params.flip)
        parts = OrderedDict(
            feature_extractor=backbone, classifier=nn.Linear(features, stream_info.num_classes)
        )
        model = nn.Sequential(parts).to(device)
        self.strategy = self.build_strategy(
            model=model,
            optimizer={"sgd": torch.optim.SGD, "adam": torch.optim.Adam}[params.optimizer](
                model.parameters(), params.lr
            ),
            criterion=nn.CrossEntropyLoss(),
            train_mb_size=stream_info.batch_size,
            train_epochs=params.iterations,
            device=device,
            evaluator=EvaluationPlugin(loggers=[BaseLogger()]),  # without any logger, it warns
        )
        hold_eval_parts(self.strategy.model)  # Avalanche calls `train()` before each experience
        self._waiting: list[tuple[Tensor, Tensor]] = []
        self._experiences, self._classes = 0, set[int]()

    @abstractmethod
    def build_strategy(self, **common: Any) -> Any:
        """`common` is model, optimizer, criterion, train_mb_size, train_epochs, device and evaluator."""

    @classmethod
    def space_for(cls, params: Mapping[str, Any]) -> Mapping[str, Any] | None:
        optimizer = params.get("optimizer", cls.Params.model_fields["optimizer"].default)
        return cls.default_space or {"lr": LEARNING_RATES_OF_SGD if optimizer == "sgd" else LEARNING_RATES}

    @classmethod
    def check_stream(cls, params: Any, stream_info: StreamInfo) -> None:
        require_fitting_backbone(params, stream_info)

    def observe(self, x: Tensor, y: Tensor) -> None:
        self._waiting.append((x.cpu(), y.cpu()))  # Avalanche's loaders take their images from the host
        if not self.whole_tasks:
            self._train()

    def end_task(self, task: int) -> None:
        if self._waiting:
            self._train()

    def _train(self) -> None:
        from avalanche.benchmarks import CLStream, DatasetExperience, OnlineCLExperience

        dataset, self._waiting = self._dataset(*map(torch.cat, zip(*self._waiting, strict=True))), []
        experience = DatasetExperience(dataset=dataset)
        if not self.whole_tasks:
            experience = OnlineCLExperience(dataset=dataset, origin_experience=experience)
        experience.current_experience = self._experiences
        experience.origin_stream = CLStream("train", [], set_stream_info=False)
        experience.task_label, experience.task_labels = 0, [0]
        experience.previous_classes = sorted(self._classes)
        experience.classes_in_this_experience = sorted(dataset.targets.uniques)
        self._classes.update(experience.classes_in_this_experience)
        experience.classes_seen_so_far = sorted(self._classes)
        self._experiences += 1
        try:
            self.strategy.train(experience, eval_streams=[])
        except Exception as error:
            if not self.whole_tasks:
                error.add_note("Each batch was an experience. For one a task, set params.whole_tasks: true.")
            raise

    def _dataset(self, x: Tensor, y: Tensor) -> Any:
        from avalanche.benchmarks.utils import DataAttribute, TaskAwareClassificationDataset, TransformGroups

        labels, augmented = y.tolist(), partial(_augmented, flip=self.params.flip, crop=self.params.crop)
        return TaskAwareClassificationDataset(
            [list(zip(x, labels, strict=True))],
            data_attributes=[
                DataAttribute(labels, "targets"),
                DataAttribute([0] * len(labels), "targets_task_labels", use_in_getitem=True),
            ],
            transform_groups=TransformGroups({"train": (augmented, None), "eval": (None, None)}),
        )

    def predict(self, x: Tensor, task: int | None) -> Tensor:
        no_labels = torch.zeros(len(x), dtype=torch.int64, device=x.device)
        self.strategy.is_training, self.strategy.mbatch = False, [x, no_labels, no_labels]
        logits: Tensor = self.strategy.forward()
        return logits

    def parameter_count(self) -> int:
        return sum(weights.numel() for weights in self.strategy.model.parameters())

    def stored_bytes(self) -> dict[str, int]:
        """A buffer is a view of all the experiences that it has drawn from. Only what it shows counts."""
        from avalanche.benchmarks.utils import AvalancheDataset

        held = reachable(self, not_into=(AvalancheDataset,))
        datasets = (each.eval() for each in held if isinstance(each, AvalancheDataset) and len(each))
        images = {id(item[0]): item for own in datasets for item in map(own.__getitem__, range(len(own)))}
        given = model_parts(held) | set(map(id, reachable(self.stream_info)))
        copies = nn.ModuleList(each for each in held if isinstance(each, nn.Module))  # such as a teacher
        copied = {*copies.parameters()} - {*self.strategy.model.parameters()}
        return {
            "buffer": sum(data_bytes(item) + torch.int64.itemsize for item in images.values()),
            "other": data_bytes(each for each in held if id(each) not in given)
            + sum(w.nbytes for w in copied),
        }

    def state_dict(self) -> dict[str, Any]:
        return {"model": self.strategy.model.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.strategy.model.load_state_dict(state["model"])


def _augmented(image: Tensor, *, flip: bool, crop: int) -> Tensor:
    return augment(image[None], flip=flip, crop=crop)[0]
