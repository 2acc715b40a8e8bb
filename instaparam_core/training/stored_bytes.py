"""How much a learner carries from one task to the next, besides its model and optimiser."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from instaparam_core.learner import Learner
from instaparam_core.memory import Tally, storage_of
from instaparam_core.object_graph import KeptCopy, digests, reachable
from instaparam_core.ownership import is_ours
from instaparam_core.training.scratch import Accesses


def is_measured(learner: Learner) -> bool:
    """Otherwise its author says how much it keeps. A method that only inherits the figure may keep more."""
    kind = type(learner)
    return not (_is_ours(kind) or kind.measures_its_bytes) and _is_ours(kind.stored_bytes)


def constants_of(learner: Learner) -> set[str]:
    """Of a new learner, the digests of its buffers. One that stays so, such as a mask, has stored nothing."""
    return set(_buffers_by_digest(learner)) if is_measured(learner) else set()


def stored_bytes(
    learner: Learner, scratch: Sequence[Tensor] = (), constants: Collection[str] | None = None
) -> dict[str, int]:
    """`scratch` and the transient attributes do not count, unless `state_dict` has them.

    Given the `constants`, other buffers count wherever they are registered, if `state_dict` has them.
    """
    if not is_measured(learner):
        return {name: int(size) for name, size in learner.stored_bytes().items()}
    transient = {name: kind for kind in type(learner).__mro__ for name in vars(kind).get("transient", ())}
    ours = [getattr(learner, name, None) for name, kind in transient.items() if _is_ours(kind)]
    given = [learner, *reachable([*ours, learner.stream_info, learner.params], leaving_out=[learner])]
    buffers = {} if constants is None else _buffers_by_digest(learner)
    filled = [each for digest, own in buffers.items() if digest not in (constants or ()) for each in own]
    in_state = _memory_in_state(learner) if scratch or filled or len(transient) > len(ours) else set()
    needed = in_state - set(map(storage_of, scratch))
    given += [each for each in scratch if storage_of(each) not in in_state]

    model = filter(_is_model, reachable(learner, not_into=(KeptCopy,)))
    tally, sizes = Tally(model, memories=[each for each in filled if storage_of(each) in needed]), {}
    for name, value in vars(learner).items():
        held = reachable(value, leaving_out=given)
        if name in transient:
            held = [each for each in held if isinstance(each, Tensor) and storage_of(each) in in_state]
        sizes[name] = tally.of(held)
    return {name: size for name, size in sizes.items() if size}


def _buffers_by_digest(learner: Learner) -> dict[str, list[Tensor]]:
    modules = (each for each in reachable(learner) if isinstance(each, nn.Module) and not _fits_itself(each))
    named = (pair for module in modules for pair in module.named_buffers(recurse=False))
    buffers = [each for name, each in named if not name.startswith(("running_", "num_batches_tracked"))]
    found: dict[str, list[Tensor]] = {}
    for place, digest in digests({str(n): each for n, each in enumerate(buffers)}, ()).items():
        found.setdefault(digest, []).append(buffers[int(place)])
    return found


def _fits_itself(module: nn.Module) -> bool:
    """The statistics of a norm, and what our own layers take from the data, belong to the model."""
    return "Norm" in type(module).__name__ or (
        _is_ours(type(module)) and not isinstance(module, nn.Sequential)
    )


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
    return is_ours(defined.__module__)
