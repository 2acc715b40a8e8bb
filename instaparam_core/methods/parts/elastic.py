"""Elastic weight consolidation: the penalty λ · ½ Σ F · (θ − θ*)², with a diagonal Fisher F."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor


class ElasticPenalty:
    """Works on the gradients of named parameters, and leaves alone those whose gradient is None.

    F is the square of each batch's mean gradient, summed over the batches of a whole task. Nothing is
    stored for a parameter that never had a gradient, and nothing at all when λ is 0.
    """

    def __init__(self, parameters: Mapping[str, Tensor], strength: float) -> None:
        self.strength = strength
        self._parameters = parameters
        self._pending: dict[str, Tensor] = {}
        self._fisher: dict[str, Tensor] = {}
        self._anchor: dict[str, Tensor] = {}

    def accumulate(self, fraction: float = 1.0) -> None:
        """Adds the present gradients, squared, to the Fisher that `consolidate` will put in force.

        Where only a `fraction` of the task is served, each batch also stands for those that are left out.
        So λ has the same force in a short run as in a full one.
        """
        for name, _, gradient in self._with_gradients():
            if name not in self._pending:
                self._pending[name] = torch.zeros_like(gradient)
            self._pending[name].addcmul_(gradient, gradient, value=1 / fraction)

    def consolidate(self, keep: float = 1.0) -> None:
        """Sets F to `keep` · F plus what has accumulated, and θ* to the present weights."""
        if keep != 1:
            for fisher in self._fisher.values():
                fisher.mul_(keep)
        for name, pending in self._pending.items():
            if name in self._fisher:
                self._fisher[name].add_(pending)
            else:
                self._fisher[name], self._anchor[name] = pending, torch.empty_like(pending)
        self._pending = {}
        for name, anchor in self._anchor.items():
            anchor.copy_(self._parameters[name].detach())

    def end_task(self, keep: float = 1.0) -> None:
        """Consolidates, and drops each Fisher that is all 0. A static step gives such to unused modules."""
        self.consolidate(keep)
        self.release([self._parameters[name] for name, fisher in self._fisher.items() if not fisher.any()])

    def add_gradient(self) -> None:
        """Adds the penalty's gradient, λ · F · (θ − θ*), without building a graph for it."""
        for name, weights, gradient in self._with_gradients():
            if name in self._fisher:
                gradient.addcmul_(self._fisher[name], weights - self._anchor[name], value=self.strength)

    def release(self, parameters: Iterable[Tensor]) -> None:
        """Forgets the anchor and Fisher of parameters that have been overwritten."""
        released = set(parameters)
        for name in [name for name in self._fisher if self._parameters[name] in released]:
            del self._fisher[name], self._anchor[name]

    def stored_bytes(self) -> dict[str, int]:
        kept = {"fisher": self._fisher, "anchor": self._anchor}
        return {name: sum(t.nbytes for t in tensors.values()) for name, tensors in kept.items()}

    def state_dict(self) -> dict[str, dict[str, Tensor]]:
        pending = {"pending": self._pending} if self._pending else {}  # only inside a task
        return {"fisher": self._fisher, "anchor": self._anchor} | pending

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._fisher, self._anchor, self._pending = (
            {name: tensor.to(self._parameters[name].device, copy=True) for name, tensor in tensors.items()}
            for tensors in (state["fisher"], state["anchor"], state.get("pending", {}))
        )

    def _with_gradients(self) -> Iterator[tuple[str, Tensor, Tensor]]:
        if self.strength:
            for name, parameter in self._parameters.items():
                if parameter.grad is not None:
                    yield name, parameter.detach(), parameter.grad
