"""A strategy of Avalanche as plain data. Its plugins have no `state_dict`, and stored states are not pickles.

What it predicts may depend on anything that it holds: CoPE's prototypes, BiC's layer, a head that has grown.
So all its attributes are written down, and laid over those of a strategy that is built afresh. Functions,
optimisers, loggers and the like are left as that one has them. It imports Avalanche.
"""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from inspect import isroutine
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from avalanche.benchmarks import CLExperience
from avalanche.benchmarks.utils import AvalancheDataset
from avalanche.models import FeatureExtractorModel
from avalanche.training import MER, ExemplarsBuffer, StreamingLDA
from avalanche.training.plugins import AGEMPlugin, EvaluationPlugin, GEMPlugin, RARPlugin
from avalanche.training.templates import BaseTemplate
from torch import Tensor, nn

from instaparam_core.methods.parts.avalanche_loop import dataset_of
from instaparam_core.object_graph import attributes_of, walk

Saved = tuple[Any, ...]
"""A kind of value, and then what it is made of."""

_AS_BUILT: Saved = ("left",)
"""Stands for a value that is not saved. The loaded strategy keeps the one that it was built with."""
_SCALARS = (bool, int, float, str, bytes, type(None))
_COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, frozenset, deque)}
_NOT_SAVED = (torch.optim.Optimizer, torch.jit.ScriptModule, torch.utils.data.DataLoader, EvaluationPlugin)
_ACTIVATIONS = {name: member for name, member in vars(F).items() if isroutine(member) and name[0] != "_"}
"""A layer that training adds, such as a column of a progressive network, may hold one of these."""
_SCRATCH_NAMES = {
    BaseTemplate: r"mb_.*|mbatch|loss|experience|adapted_dataset|dataloader|replay_loader",
    AGEMPlugin: "reference_gradients",
    GEMPlugin: "G",
    RARPlugin: "replay_loader|iter_replay",
    MER: "w_bef",
    StreamingLDA: "Lambda|prev_num_updates",
    FeatureExtractorModel: "features",
}
_MISSING: Any = object()


def scratch_of(held: object) -> set[str]:
    """The attributes that only serve the present experience or batch, or are worked out again when needed."""
    patterns = [pattern for kind, pattern in _SCRATCH_NAMES.items() if issubclass(type(held), kind)]
    return {name for pattern in patterns for name in vars(held) if re.fullmatch(pattern, name)}


def state_of(strategy: object, leaving_out: Iterable[object]) -> list[Saved]:
    """A table, in which each value that is more than a scalar has one row, however many others hold it."""
    saver = _Saver(leaving_out)
    saver.saved(strategy)
    walk([strategy], saver.write_row)
    return [saver.rows[number] for number in range(len(saver.rows))]


def load_state(strategy: object, state: Sequence[Saved], device: torch.device) -> None:
    _Loader(state, device).loaded(("row", 0), strategy)


class _Saver:
    def __init__(self, leaving_out: Iterable[object]) -> None:
        self._left_out = set(map(id, leaving_out))
        self._numbers: dict[int, int] = {}
        self._members: list[Any] = []
        self.rows: dict[int, Saved] = {}

    def write_row(self, value: Any) -> list[Any]:
        """Writes the row of `value`, and returns its members that need rows of their own."""
        self._members = []
        self.rows[self._numbers[id(value)]] = self._described(value)
        return self._members

    def saved(self, value: Any) -> Saved:
        value = value.item() if isinstance(value, np.generic) else value
        if type(value) in _SCALARS:
            return "scalar", value
        if isroutine(value) and _ACTIVATIONS.get(name := getattr(value, "__name__", "")) is value:
            return "activation", name
        if isinstance(value, Enum):
            return "member", value.name
        if id(value) in self._left_out or isinstance(value, (*_NOT_SAVED, CLExperience)):
            return _AS_BUILT
        self._members.append(value)
        return "row", self._numbers.setdefault(id(value), len(self._numbers))

    def _described(self, value: Any) -> Saved:
        if isinstance(value, Tensor) and not nn.parameter.is_lazy(value):
            return "tensor", value.detach(), isinstance(value, nn.Parameter), value.requires_grad
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            return "array", torch.from_numpy(value.copy())
        if isinstance(value, AvalancheDataset):
            items = list(map(value.eval().__getitem__, range(len(value))))
            shapes = {(len(item), item[0].shape) if isinstance(item[0], Tensor) else () for item in items}
            if len(shapes) != 1 or shapes.pop()[:1] != (3,):  # of images with their labels and task labels
                return _AS_BUILT
            return "dataset", *(torch.stack([*map(torch.as_tensor, own)]) for own in zip(*items, strict=True))
        if type(value) in _COLLECTIONS.values():
            return type(value).__name__, [self.saved(each) for each in value]
        if isinstance(value, dict):
            keyed = ((key.item() if isinstance(key, np.generic) else key, own) for key, own in value.items())
            return "dict", {key: self.saved(own) for key, own in keyed if type(key) in _SCALARS}
        if (attributes := attributes_of(value)) is None:
            return _AS_BUILT
        scratch = scratch_of(value)
        names = (name for name in attributes if name not in scratch)
        return "object", _name_of(type(value)), {name: self.saved(attributes[name]) for name in names}


class _Loader:
    """It makes no objects but containers, tensors, modules and buffers, and runs no code of theirs."""

    def __init__(self, table: Sequence[Saved], device: torch.device) -> None:
        self._table, self._device = table, device
        self._loaded: dict[int, Any] = {}
        self._taken: set[int] = set()

    def loaded(self, saved: Saved, fresh: Any = _MISSING) -> Any:
        """`fresh` is what a new strategy has in that place. It is filled in, if it is of the same kind."""
        match saved:
            case "scalar", value:
                return value
            case "member", name:
                return type(fresh).__members__.get(name, fresh) if isinstance(fresh, Enum) else fresh
            case "activation", name:
                return _ACTIVATIONS[name]
            case "row", number if number in self._loaded:
                return self._loaded[number]
            case ("left", *_):
                return fresh
        number = saved[1]
        # Two values that were one at first, such as a model and its later copy, need an object each.
        value = self._made(number, _MISSING if id(fresh) in self._taken else fresh)
        if value is _MISSING:
            return fresh
        self._loaded[number] = value
        self._taken.add(id(value))
        return value

    def _made(self, number: int, fresh: Any) -> Any:
        match self._table[number]:
            case ("left",):
                return _MISSING
            case "tensor", values, is_parameter, trained:
                values = values.to(fresh.device if isinstance(fresh, Tensor) else self._device, copy=True)
                if is_parameter and isinstance(fresh, nn.Parameter) and fresh.shape == values.shape:
                    fresh.data = values  # hooks and optimisers point at it
                    return fresh.requires_grad_(trained)
                return nn.Parameter(values, trained) if is_parameter else values
            case "array", values:
                return values.cpu().numpy().copy()
            case "dataset", x, y, tasks:
                return dataset_of(x, y, tasks)
            case "dict", members:
                return self._filled(fresh if isinstance(fresh, dict) else {}, members)
            case "object", name, members:
                value = fresh if _name_of(type(fresh)) == name else _blank(name)
                if value is not _MISSING:
                    self._loaded[number] = value  # its members may lead back to it
                    self._taken.add(id(value))
                    self._filled(vars(value), members)
                return value
        kind, members = self._table[number]
        before = list(fresh) if isinstance(fresh, list | tuple | deque) else []
        before += [_MISSING] * len(members)
        items = [item for item in map(self.loaded, members, before) if item is not _MISSING]
        return deque(items, fresh.maxlen) if isinstance(fresh, deque) else _COLLECTIONS[kind](items)

    def _filled(self, held: dict[Any, Any], members: dict[Any, Saved]) -> dict[Any, Any]:
        for key, saved in members.items():
            if (value := self.loaded(saved, held.get(key, _MISSING))) is not _MISSING:
                held[key] = value
        return held


def _blank(name: str) -> Any:
    """A module or a buffer that training has added. Its class is one that has been imported already."""
    kinds = {_name_of(kind): kind for base in (nn.Module, ExemplarsBuffer) for kind in _subclasses(base)}
    if name not in kinds:
        return _MISSING
    blank: Any = object.__new__(kinds[name])
    if isinstance(blank, nn.Module):
        nn.Module.__init__(blank)
    return blank


def _subclasses(kind: type[object]) -> Iterator[type]:
    yield kind
    for subclass in kind.__subclasses__():
        yield from _subclasses(subclass)


def _name_of(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"
