"""The parameters of the built-in methods, and the defaults that each model brings."""

from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from instaparam_core.config import Config

Defaults = dict[str, dict[str, Any]]

_PAPER_NETWORK = {
    "width": 64,
    "graph_lr": 5e-4,
    "optimizer": "sgd",
    "lr_warmup": 0.0,
    "lr_decay": 0.0,
    "crop": 4,
    "pretrain_lr": 0.01,
}
_PAPER_RECIPE = {
    "controller_lr": 5e-4,
    "gamma": 0.25,
    "iterations": 10,
    "alpha": 0.8,
    "beta": 0.8,
    "baseline": "greedy",
    "sparsity_reward": True,
    "history": "greedy",
    "greedy_penalty": False,
    "forced_module": "third",
    "fresh_controller": False,
    "controller_bias": 0.0,
    "head_start": 0.0,
    "freeze_stem": False,
    "freeze_heads": False,
    "inherit_modules": False,
    "consolidate": "batch",
}
_FIXED_MODULES = {"paper": 5, "single": 4}


class NetworkParams(Config):
    """What all built-in methods share. The defaults written here are those of `model: compact`."""

    defaults_by_model: ClassVar[Defaults] = {"paper": _PAPER_NETWORK, "single": _PAPER_NETWORK}

    model: Literal["compact", "paper", "single"] = "compact"
    """The network. It also chooses the defaults of the other parameters."""
    width: int = Field(32, ge=4, le=1024, multiple_of=4)
    """Channels of the stem. The last layer has eight times as many."""
    graph_lr: float = Field(2e-3, ge=0)
    """The network's learning rate."""
    optimizer: Literal["adam", "sgd"] = "adam"
    """The network's optimiser."""
    momentum: float = Field(0.0, ge=0, lt=1)
    """Momentum, for `optimizer: sgd`."""
    lr_warmup: float = Field(0.05, ge=0, le=1)
    """The fraction of each task over which the learning rate rises from 0."""
    lr_decay: float = Field(1.0, ge=0, le=1)
    """The fraction of `graph_lr` that is shed, linearly, in the course of each task."""
    iterations: int = Field(1, ge=1)
    """Steps on each batch."""
    flip: bool = True
    """Mirror half of the images."""
    crop: int = Field(0, ge=0, le=256)
    """Shift each image by up to this many pixels."""
    cutout: int = Field(0, ge=0, le=1024)
    """Blank a square of this side in each image."""
    pretrain_lr: float = Field(1e-3, ge=0)
    """The learning rate under `protocol.pretrain_epochs`."""
    pretrain_batch_size: int = Field(200, ge=1)
    """The batch size under `protocol.pretrain_epochs`."""

    @model_validator(mode="before")
    @classmethod
    def _apply_model_defaults(cls, given: Any) -> Any:
        if isinstance(given, dict) and isinstance(model := given.get("model"), str):
            return cls.defaults_by_model.get(model, {}) | given
        return given

    @model_validator(mode="after")
    def _momentum_needs_sgd(self) -> Self:
        if self.momentum and self.optimizer != "sgd":
            raise ValueError("momentum has no effect on adam. It needs optimizer: sgd")
        return self


class InstAParamParams(NetworkParams):
    """InstAParam's parameters. docs/method.md sets the two recipes side by side."""

    defaults_by_model: ClassVar[Defaults] = {
        model: _PAPER_NETWORK | _PAPER_RECIPE | {"modules": modules}
        for model, modules in _FIXED_MODULES.items()
    }

    controller_lr: float = Field(5e-5, ge=0)
    """The controller's learning rate."""
    gamma: float = Field(0.8, ge=0, le=1)
    """γ: how hard a new task is steered away from modules that earlier ones used."""
    mu: float = Field(0.5, ge=0, le=1)
    """μ: the probability from which the greedy architecture picks a module."""
    ewc_lambda: float = Field(0.0, ge=0)
    """λ: the weight of the EWC penalty on the picked modules."""
    modules: int = Field(5, ge=1, le=64)
    """K: modules in each layer, for `model: compact`."""
    alpha: float = Field(1.0, ge=0.5, le=1)
    """α: sampling probabilities are squeezed into [1 − α, α]."""
    beta: float = Field(0.0, ge=0)
    """β: the weight of the entropy term in the controller's loss."""
    baseline: Literal["mean", "greedy"] = "mean"
    """What a reward is compared with: the batch's mean, or the reward of the greedy architecture."""
    sparsity_reward: bool = False
    """Multiply the reward by the logarithm of the number of modules left unused."""
    history: Literal["greedy_forced", "greedy", "sampled"] = "greedy_forced"
    """What H counts: greedy architectures once a batch, with or without forced modules, or every sample."""
    greedy_penalty: bool = True
    """Subtract the exploration penalty before comparing with μ."""
    forced_module: Literal["best", "third"] = "best"
    """Where an image goes in a layer in which it has no module."""
    fresh_controller: bool = True
    """Start a new controller for each task."""
    controller_bias: float = -6.0
    """The initial bias of the controller's output."""
    head_start: float = Field(6.0, ge=0)
    """What a new controller adds to that bias for the least penalised module of each layer."""
    freeze_stem: bool = True
    """Stop training the stem after the first task."""
    freeze_heads: bool = True
    """Stop training a task's head when the task ends, if tasks are known. It matters under `data.blur`."""
    inherit_modules: bool = True
    """Start unused modules from the previous task's most used one, for `model: compact`."""
    consolidate: Literal["task", "batch"] = "task"
    """When EWC's anchor and Fisher are updated."""

    @model_validator(mode="after")
    def _fits_the_model(self) -> Self:
        fixed = _FIXED_MODULES.get(self.model)
        if fixed is not None and self.modules != fixed:
            raise ValueError(f"modules has no effect on the {self.model} model, which always has {fixed}")
        if fixed is not None and self.inherit_modules:
            raise ValueError(f"inherit_modules has no effect on the {self.model} model: its modules differ")
        if self.forced_module == "third" and self.modules < 3:
            raise ValueError("forced_module: third needs at least 3 modules")
        return self


class EWCParams(NetworkParams):
    ewc_lambda: float = Field(30.0, ge=0)
    """λ: the weight of the penalty."""
    fisher_decay: float = Field(1.0, ge=0, le=1)
    """The fraction of the Fisher of earlier tasks that is kept when a task ends."""


class ReplayParams(NetworkParams):
    buffer_size: int = Field(500, ge=1)
    """Images in the reservoir."""
    replay_batch_size: int = Field(10, ge=1)
    """Stored images that join each step."""
