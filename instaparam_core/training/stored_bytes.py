"""How much a learner keeps besides its model and optimiser."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from instaparam_core.learner import Learner
from instaparam_core.object_graph import reachable
from instaparam_core.project import OUR_PACKAGES, top_of


def stored_bytes(learner: Learner) -> dict[str, int]:
    """What its author says. A method that only inherits the figure may keep more, and is measured."""
    kind = type(learner)
    if _is_ours(kind) or not _is_ours(kind.stored_bytes):
        return {name: int(size) for name, size in learner.stored_bytes().items()}
    everything = reachable(learner)
    model = nn.ModuleList(held for held in everything if isinstance(held, nn.Module))
    moments = [held.state for held in everything if isinstance(held, torch.optim.Optimizer)]
    ours = (name for base in kind.__mro__ if _is_ours(base) for name in vars(base).get("transient", ()))
    scratch = [getattr(learner, name, None) for name in ours]
    given = [*model.parameters(), *model.buffers(), moments, scratch, learner.stream_info, learner.params]
    counted = set(map(id, reachable(given)))
    sizes = {}
    for name, value in vars(learner).items():
        own = [held for held in reachable(value) if id(held) not in counted]
        counted.update(map(id, own))
        sizes[name] = _bytes_of(own)
    return {name: size for name, size in sizes.items() if size}


def _is_ours(defined: Any) -> bool:
    return top_of(defined.__module__) in OUR_PACKAGES


def _bytes_of(held: Iterable[Any]) -> int:
    return sum(each.nbytes for each in held if _is_data(each))


def _is_data(held: Any) -> bool:
    if isinstance(held, Tensor):
        return held.layout == torch.strided and not (held.is_leaf and held.requires_grad)
    return isinstance(held, np.ndarray)
