"""Lets a run answer for a frozen backbone with features that have been computed before."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn

Lookup = Callable[[nn.Module, Tensor], Tensor | None]
"""Gives a network's features for a batch, or None if the network must compute them."""

_lookups: ContextVar[Mapping[str, Lookup] | None] = ContextVar("lookups", default=None)


@contextmanager
def looking_up(lookups: Mapping[str, Lookup]) -> Iterator[None]:
    """By a backbone's name. A learner must be built in such a context, and is served only within one."""
    token = _lookups.set(lookups)
    try:
        yield
    finally:
        _lookups.reset(token)


def make_reusable(network: nn.Module, name: str) -> None:
    """The network keeps its type and its state, and holds no features itself, so that copies stay small."""
    is_plain = not isinstance(network, torch.jit.ScriptModule) and "forward" not in vars(network)
    if is_plain and name in (_lookups.get() or ()):
        vars(network)["forward"] = _Forward(network, name)


class _Forward:
    def __init__(self, network: nn.Module, name: str) -> None:
        self._network, self._name = network, name

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        network = self._network
        is_plain_call = len(inputs) == 1 and not options and not torch.compiler.is_compiling()
        lookup = (_lookups.get() or {}).get(self._name) if is_plain_call else None
        features = lookup(network, *inputs) if lookup else None
        return type(network).forward(network, *inputs, **options) if features is None else features
