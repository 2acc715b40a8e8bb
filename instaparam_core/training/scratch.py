"""Finds the tensors of a learner that carry nothing from one step to the next, such as its latest batch."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode  # the import that torch's manual gives

from instaparam_core.memory import storage_of
from instaparam_core.object_graph import attributes_of, reachable

_OVERWRITING = {"copy_", "zero_", "fill_", "normal_", "uniform_", "bernoulli_", "random_"}
_Attribute = tuple[int, str]
"""The id of an object that the learner holds, and a name."""


class Scratch:
    """An attribute is scratch if each watched step replaces or overwrites it without reading it first."""

    def __init__(self, learner: object) -> None:
        self._learner = learner
        self._is_scratch: dict[_Attribute, bool] = {}

    @contextmanager
    def watching(self, *, a_step: bool) -> Iterator[None]:
        """Other work, such as `end_task`, can only show that an attribute is needed."""
        if not (a_step or any(self._is_scratch.values())):
            yield
            return
        before = self._attributes()  # which keeps them alive, so that their addresses are not used again
        with Accesses() as accesses:
            yield
        kept = {storage_of(each) for each in reachable(self._learner) if isinstance(each, Tensor)}
        kept -= accesses.overwritten.keys()
        for attribute, tensors in before.items():
            if set(map(storage_of, tensors)) & (accesses.needed | kept if a_step else accesses.needed):
                self._is_scratch[attribute] = False
            elif a_step:
                self._is_scratch.setdefault(attribute, True)

    def tensors(self) -> list[Tensor]:
        """Those that the scratch holds now, unless another attribute has them too."""
        if not any(self._is_scratch.values()):
            return []
        found = self._attributes().items()
        others = {id(each) for attribute, own in found if not self._is_scratch.get(attribute) for each in own}
        return [each for _, own in found for each in own if id(each) not in others]

    def _attributes(self) -> dict[_Attribute, list[Tensor]]:
        """Those that hold a tensor, or a tuple, a list or a dict of them, and the buffers of modules."""
        found = {}
        for owner in reachable(self._learner):
            attributes = {} if isinstance(owner, Tensor) else dict(attributes_of(owner) or {})
            if isinstance(owner, nn.Module):
                attributes |= attributes.pop("_buffers", {}).items()
            for name, value in attributes.items():
                if tensors := _tensors_in([*value.values()] if isinstance(value, dict) else value):
                    found[id(owner), name] = tensors
        return found


class Accesses(TorchDispatchMode):
    """Notes, by address, the memory whose earlier content is `needed`, and how much is `overwritten`."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self.needed: set[int] = {0}  # of a tensor that has no address, nothing is known
        self.overwritten: dict[int, int] = {}

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, named = function.__name__.partition(".")[0], dict(kwargs or {})
        written, read = (args[0], args[1:]) if name in _OVERWRITING else (named.pop("out", None), args)
        # A view reads nothing. But `numpy()` shows only as a `detach`.
        if name == "detach" or not getattr(function, "is_view", False):
            for tensor in (each for value in (*read, *named.values()) for each in _tensors_in(value)):
                if (storage := storage_of(tensor)) and _end(tensor) > self.overwritten.get(storage, 0):
                    self.needed.add(storage)
        for tensor in filter(storage_of, _tensors_in(written)):
            storage = storage_of(tensor)
            done = self.overwritten.get(storage, 0)
            if _end(tensor) - tensor.nbytes <= done:
                self.overwritten[storage] = max(done, _end(tensor))
            else:  # it leaves what lies before, as a ring buffer does
                self.needed.add(storage)
        return function(*args, **kwargs or {})


def _tensors_in(value: Any) -> list[Tensor]:
    items = value if isinstance(value, list | tuple) else [value]
    return [each for each in items if isinstance(each, Tensor)]


def _end(tensor: Tensor) -> int:
    """How many bytes of its memory lie up to its last element."""
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return int(tensor.storage_offset() + last + 1) * tensor.element_size() if tensor.numel() else 0
