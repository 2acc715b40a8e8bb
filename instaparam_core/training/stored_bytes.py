"""How much a learner carries from one task to the next, besides its model and optimiser."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from instaparam_core.learner import Learner
from instaparam_core.memory import Tally, storage_of
from instaparam_core.object_graph import KeptCopy, reachable
from instaparam_core.project import OUR_PACKAGES, top_of
from instaparam_core.training.scratch import Accesses


def is_measured(learner: Learner) -> bool:
    """Otherwise its author says how much it keeps. A method that only inherits the figure may keep more."""
    kind = type(learner)
    return not (_is_ours(kind) or kind.measures_its_bytes) and _is_ours(kind.stored_bytes)


def stored_bytes(learner: Learner, scratch: Sequence[Tensor] = ()) -> dict[str, int]:
    """`scratch` and the transient attributes do not count, unless `state_dict` has them."""
    if not is_measured(learner):
        return {name: int(size) for name, size in learner.stored_bytes().items()}
    transient = {name: kind for kind in type(learner).__mro__ for name in vars(kind).get("transient", ())}
    ours = [getattr(learner, name, None) for name, kind in transient.items() if _is_ours(kind)]
    given = [learner, *reachable([*ours, learner.stream_info, learner.params], leaving_out=[learner])]
    in_state = _memory_in_state(learner) if scratch or len(transient) > len(ours) else set()
    given += [each for each in scratch if storage_of(each) not in in_state]

    tally, sizes = Tally(model=filter(_is_model, reachable(learner, not_into=(KeptCopy,)))), {}
    for name, value in vars(learner).items():
        held = reachable(value, leaving_out=given)
        if name in transient:
            held = [each for each in held if isinstance(each, Tensor) and storage_of(each) in in_state]
        sizes[name] = tally.of(held)
    return {name: size for name, size in sizes.items() if size}


def _is_model(held: Any) -> bool:
    """A module without any parameter is not, since that is how other libraries write their replay buffers."""
    if isinstance(held, nn.Module):
        return next(held.parameters(), None) is not None
    is_weight = isinstance(held, Tensor) and held.is_leaf and held.requires_grad
    return is_weight or isinstance(held, torch.optim.Optimizer)


def _memory_in_state(learner: Learner) -> set[int]:
    """That of the tensors which `state_dict` gives or copies. If it fails, that is said where it matters."""
    state = None
    with Accesses() as accesses, suppress(Exception):
        state = learner.state_dict()
    return {*accesses.needed, *(storage_of(each) for each in reachable(state) if isinstance(each, Tensor))}


def _is_ours(defined: Any) -> bool:
    return top_of(defined.__module__) in OUR_PACKAGES
