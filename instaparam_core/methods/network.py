"""What the built-in methods share: a meta-graph, its optimiser, augmentation and pre-training."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch
from torch import Tensor

from instaparam_core.data.augment import augment
from instaparam_core.errors import DivergedError
from instaparam_core.learner import Batches, Learner, StreamInfo
from instaparam_core.methods.optimizer import Optimizer
from instaparam_core.methods.params import NetworkParams
from instaparam_core.models import MODELS
from instaparam_core.models.meta_graph import Architecture


class NetworkLearner(Learner):
    """A learner around one of our meta-graphs. With one module a layer, that is a plain network."""

    params: NetworkParams

    def __init__(
        self,
        params: NetworkParams,
        stream_info: StreamInfo,
        seed: int,
        device: torch.device,
        modules: int = 1,
    ) -> None:
        super().__init__(params, stream_info, seed, device)
        self.meta_graph = MODELS[params.model].meta_graph(stream_info, params.width, modules).to(device)
        self.optimizer = self._optimizer(params.graph_lr)
        self._task_of_class = stream_info.task_of_class.tolist()
        self._batches_seen = 0

    def begin_task(self, task: int) -> None:
        super().begin_task(task)
        self._batches_seen = 0

    def begin_batch(self) -> None:
        """Moves the learning rate along its schedule."""
        params, batches = self.params, self.stream_info.batches_per_task[self.task]
        risen = min(1.0, (self._batches_seen + 1) / max(1.0, params.lr_warmup * batches))
        left = 1 - params.lr_decay * min(1.0, self._batches_seen / batches)
        self.optimizer.lr = params.graph_lr * risen * left
        self._batches_seen += 1

    def augment(self, x: Tensor) -> Tensor:
        x = augment(x, flip=self.params.flip, crop=self.params.crop, cutout=self.params.cutout)
        return x.contiguous(memory_format=torch.channels_last)

    def heads_for(self, y: Tensor) -> Collection[int]:
        """The tasks whose classes compete with some label of the batch."""
        tasks = {self._task_of_class[label] for label in y.tolist()}
        return tasks if self.stream_info.task_known else tasks.union(range(self.task + 1))

    def backpropagate(self, x: Tensor, y: Tensor, architecture: Architecture | None = None) -> Tensor:
        """Sets the gradients to those of the loss on a batch, by default with all modules on."""
        if architecture is None:
            architecture = self.meta_graph.all_modules(len(x))
        logits = self.meta_graph(self.augment(x), architecture, self.heads_for(y))
        loss = self.stream_info.cross_entropy(logits, y, self.task)
        self.optimizer.zero_grad()
        loss.backward()
        return loss.detach()

    def predict(self, x: Tensor, task: int | None) -> Tensor:
        tasks = range(self.task + 1) if task is None else [task]
        logits: Tensor = self.meta_graph(x, self.meta_graph.all_modules(len(x)), tasks)
        return logits

    def pretrain(self, epoch: Callable[[int], Batches], epochs: int) -> dict[str, Any]:
        """All modules are on for half of the epochs; then each is kept with a chance that falls to 0.5."""
        optimizer = self._optimizer(self.params.pretrain_lr)
        for index in range(epochs):
            keep = min(1.0, 1.5 - (index + 1) / epochs)
            for x, y in epoch(self.params.pretrain_batch_size):
                draws = torch.rand(len(x), *self.meta_graph.shape)
                architecture = (draws < keep) | (draws == draws.amin(dim=2, keepdim=True))
                if not self.backpropagate(x, y, architecture.numpy()).isfinite():
                    raise DivergedError(f"the loss is not finite in epoch {index + 1} of pre-training")
                optimizer.step()
        return self.meta_graph.state_dict()

    def load_pretrained(self, weights: Mapping[str, Any]) -> None:
        self.meta_graph.load_state_dict(weights)

    @classmethod
    def pretrain_key(cls, params: Any) -> Mapping[str, Any]:
        online_only = {"graph_lr", "lr_warmup", "lr_decay", "iterations"}
        return dict(params.model_dump(include={"modules", *NetworkParams.model_fields} - online_only))

    def state_dict(self) -> dict[str, Any]:
        return {"meta_graph": self.meta_graph.state_dict(), "optimizer": self.optimizer.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.meta_graph.load_state_dict(state["meta_graph"])
        self.optimizer.load_state_dict(state["optimizer"])

    def _optimizer(self, lr: float) -> Optimizer:
        return Optimizer(self.meta_graph.parameters(), lr, self.params.optimizer, self.params.momentum)
