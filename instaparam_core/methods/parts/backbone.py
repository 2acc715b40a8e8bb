"""What a baseline is built on: a learner around any backbone, and one that also keeps a buffer."""

import copy
import inspect
from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor

from instaparam_core.learner import Batches
from instaparam_core.methods.parts.buffer import Reservoir
from instaparam_core.methods.parts.choice import (
    BackboneChoice,
    chosen_backbone,
    require_fitting_backbone,
    unused_by_backbone,
)
from instaparam_core.methods.parts.network import (
    ITERATIONS,
    LEARNING_RATES,
    PAPER_LR,
    PAPER_TRAINING,
    NetworkLearner,
    NetworkParams,
)
from instaparam_core.models.blocks import Backbone, CosineHead, Heads
from instaparam_core.stream_info import StreamInfo


class BackboneLearner(NetworkLearner):
    """Trains the backbone that its parameters name, under a head for each task. A subclass overrides `loss`.

    Args:
        params, stream_info, seed, device: As for `Learner`.

    Example:
        >>> class Confident(BackboneLearner):
        ...     class Params(BackboneLearner.Params):
        ...         temperature: float = 2.0
        ...     def loss(self, x, y):
        ...         return self.cross_entropy(self.logits(x) / self.params.temperature, y)
    """

    class Params(BackboneChoice, NetworkParams):
        defaults_by_model: ClassVar = dict.fromkeys(("paper", "single"), PAPER_TRAINING | {"lr": PAPER_LR})

        lr: float = Field(2e-3, ge=0)
        """The learning rate."""
        frozen: bool = False
        """Train only the heads."""
        head: Literal["linear", "cosine"] = "linear"
        """A cosine head gives ten times the cosine between the features and each class's weights."""
        mask_future: bool = True
        """Leave later tasks' classes out of a class-incremental loss. false is the papers' single head."""
        weight_decay: float = Field(0.0, ge=0)
        """Adds this multiple of each weight to its gradient."""
        clip: float | None = Field(None, gt=0)
        """Limits each element of the gradient to this size."""

        @property
        def graph_lr(self) -> float:
            """Another name for `lr`, here as in a spec."""
            return self.lr

        def __init_subclass__(cls, **options: Any) -> None:
            """A subclass may declare the rate under either name. pydantic collects the fields after this."""
            super().__init_subclass__(**options)
            declared = inspect.get_annotations(cls)
            if "graph_lr" not in declared:
                return
            if "lr" in declared:
                raise TypeError(f"{cls.__qualname__} declares lr and graph_lr, which are one. Rename one.")
            cls.__annotations__ = declared | {"lr": declared["graph_lr"], "graph_lr": ClassVar}
            if "graph_lr" in vars(cls):
                cls.lr = vars(cls)["graph_lr"]
            cls.graph_lr = BackboneLearner.Params.graph_lr  # type: ignore[method-assign]

    params: Params
    default_space: ClassVar[Mapping[str, Any]] = {"lr": LEARNING_RATES, "iterations": ITERATIONS}

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        """What one step lowers, for a batch of the stream. By default, the protocol's cross-entropy."""
        if not len(y):
            return x.sum()
        return self.cross_entropy(self._competing_logits(self.backbone(self.augment(x)), y), y)

    def logits(self, x: Tensor) -> Tensor:
        """Augments images, and gives their logits over all classes."""
        if not len(x):
            return x.new_zeros(0, self.stream_info.num_classes)
        return self._all_logits(self.backbone(self.augment(x)))

    def cross_entropy(self, logits: Tensor, y: Tensor, label_smoothing: float = 0.0) -> Tensor:
        """Among the classes that compete with each label. It is 0 for no images, as of an empty buffer."""
        if not len(y):
            return logits.sum()
        return self.stream_info.cross_entropy(logits, y, self._last_competing, label_smoothing)

    def step(self) -> None:
        """Moves the weights along the gradients that they have."""
        params = self.params
        for weights in self.network.parameters() if params.weight_decay or params.clip else ():
            if weights.grad is not None:
                weights.grad.add_(weights.detach(), alpha=params.weight_decay)
                if params.clip:
                    weights.grad.clamp_(-params.clip, params.clip)
        self.optimizer.step()

    def observe(self, x: Tensor, y: Tensor) -> Tensor:
        self.begin_batch()
        for _ in range(self.params.iterations):
            with self._autocast():
                loss = self.loss(x, y)
            self.optimizer.zero_grad()
            loss.backward()
            self.step()
        return loss.detach()

    def after_pretraining(self, batches: Batches) -> None:
        """Goes through the first task as through any other, but with the network held still.

        So whatever a method keeps of a task, such as images or a Fisher, it also keeps of this one.
        """
        weights = copy.deepcopy(self.network.state_dict())
        self.begin_task(0)
        peak, self._peak_lr = self._peak_lr, 0.0
        for x, y in batches:
            self.observe(x, y)
        self._peak_lr = peak
        # Even at a rate of 0, the optimiser's moments and BatchNorm's statistics have moved.
        self._forget_moments(self.network)
        self.network.load_state_dict(weights)
        self.end_task(0)

    @classmethod
    def check_stream(cls, params: Any, stream_info: StreamInfo) -> None:
        require_fitting_backbone(params, stream_info, default=params.model)

    @classmethod
    def pretrain_key(cls, params: Any) -> Mapping[str, Any]:
        own = params.model_dump(include={"backbone", "pretrained", "frozen", "head", "mask_future"})
        return {**super().pretrain_key(params), **own}

    @classmethod
    def unused_params(cls, params: Any) -> set[str]:
        unused = super().unused_params(params) | unused_by_backbone(params)
        return unused | {"model"} if params.backbone else unused

    @property
    def _last_competing(self) -> int:
        return self.task if self.params.mask_future else self.stream_info.num_tasks - 1

    def build_backbone(self) -> Backbone:
        params = self.params
        network, features = chosen_backbone(params, self.stream_info, default=params.model, flip=params.flip)
        if params.frozen:
            network.requires_grad_(False).eval()
        return network, features

    def _build_heads(self, features: int) -> Heads:
        head = CosineHead if self.params.head == "cosine" else torch.nn.Linear
        return Heads(features, self.stream_info.classes_per_task, head)


class ReplayLearner(BackboneLearner):
    """A `BackboneLearner` that puts each batch into its `buffer`, a `Reservoir`, once it has learned from it.

    Args:
        params, stream_info, seed, device: As for `Learner`.

    Example:
        >>> class Weighted(ReplayLearner):
        ...     def loss(self, x, y):
        ...         old_x, old_y = self.buffer.sample(self.params.replay_batch_size)
        ...         return super().loss(x, y) + 2 * self.cross_entropy(self.logits(old_x), old_y)
    """

    class Params(BackboneLearner.Params):
        buffer_size: int = Field(500, ge=1)
        """Images in the reservoir. It is a budget, and not searched: more would always be better."""
        replay_batch_size: int = Field(10, ge=1)
        """Stored images that join each step."""

    params: Params
    default_space: ClassVar[Mapping[str, Any]] = {
        "lr": LEARNING_RATES,
        "replay_batch_size": [5, 10, 20, 40],
        "iterations": ITERATIONS,
    }

    def __init__(self, params: Any, stream_info: StreamInfo, seed: int, device: torch.device) -> None:
        super().__init__(params, stream_info, seed, device)
        self.buffer = Reservoir(params.buffer_size, stream_info.image_shape, device)

    def observe(self, x: Tensor, y: Tensor) -> Tensor:
        loss = super().observe(x, y)
        self.remember(x, y)
        return loss

    def remember(self, x: Tensor, y: Tensor) -> None:
        """Called after a batch's last step."""
        self.buffer.add(x, y)

    def stored_bytes(self) -> dict[str, int]:
        return {"buffer": self.buffer.nbytes}

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | self.buffer.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self.buffer.load_state_dict(state)
