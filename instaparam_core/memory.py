"""Adds up the bytes of tensors and arrays, so that memory which several of them share counts once."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from instaparam_core.object_graph import reachable


class Tally:
    """`model` is what never counts: weights, and modules and optimisers with all that they are made of.

    `memories` are buffers that count all the same, also if they are not persistent.
    """

    def __init__(self, model: Iterable[Any] = (), memories: Iterable[Tensor] = ()) -> None:
        model, self._memories = list(model), {storage_of(each) for each in memories}
        network = nn.ModuleList(each for each in model if isinstance(each, nn.Module))
        weights = [*network.parameters(), *(each for each in model if isinstance(each, Tensor))]
        moments = reachable([each.state for each in model if isinstance(each, torch.optim.Optimizer)])
        parts = [*weights, *(each.grad for each in weights), *network.buffers(), *moments]
        self._of_the_model = {storage_of(each) for each in parts if isinstance(each, Tensor)} - self._memories
        self._seen: set[object] = set()
        self._counted = Counter[int]()

    def of(self, held: Iterable[Any]) -> int:
        """The bytes of those among these objects that have not been counted yet."""
        held = list(held)
        scratch = (buffer for each in held for buffer in _scratch_buffers(each))
        self._seen.update(id(buffer) for buffer in scratch if storage_of(buffer) not in self._memories)
        return sum(self._new_bytes(each) for each in held if isinstance(each, Tensor | np.ndarray))

    def _new_bytes(self, data: Tensor | np.ndarray[Any, Any]) -> int:
        if id(data) in self._seen:
            return 0
        self._seen.add(id(data))
        if isinstance(data, np.ndarray):
            return data.nbytes
        if not (storage := storage_of(data)) or storage in self._of_the_model:
            return 0
        if (view := (data.data_ptr(), data.shape, data.stride())) in self._seen:
            return 0
        self._seen.add(view)
        size = min(data.nbytes, data.untyped_storage().nbytes() - self._counted[storage])
        self._counted[storage] += size
        return size


def storage_of(tensor: Tensor) -> int:
    """The address of the memory that it is a view of. It is 0 for one that has none, as a sparse one."""
    plain = type(tensor) in (Tensor, nn.Parameter) and tensor.layout == torch.strided and not tensor.is_nested
    return tensor.untyped_storage().data_ptr() if plain else 0


def weight_bytes(network: nn.Module) -> int:
    """Of its parameters and its persistent buffers."""
    return Tally().of([*network.modules(), *network.parameters(), *network.buffers()])


def _scratch_buffers(module: object) -> list[Tensor]:
    """A buffer that is not persistent is no part of a module's state: it is scratch, or can be made again."""
    own = vars(module) if isinstance(module, nn.Module) else {}
    buffers = (own["_buffers"].get(name) for name in own.get("_non_persistent_buffers_set", ()))
    return [buffer for buffer in buffers if buffer is not None]
