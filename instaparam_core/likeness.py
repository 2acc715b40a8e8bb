"""Whether two Python objects hold the same, though each may come from its own import of the same code."""

from collections import deque
from collections.abc import Mapping
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor

_DEEPEST = 8
_DUNDERS_THAT_COUNT = ("__init__", "__call__")


def differing(first: Mapping[str, Any], second: Mapping[str, Any]) -> list[str]:
    """The names, of those in `first`, whose values are not alike."""
    return [name for name in first if not name.startswith("__") and not alike(first[name], second.get(name))]


def alike(first: Any, second: Any) -> bool:
    """Up to rounding in arrays, which on a GPU may vary. What it cannot look into counts as alike."""
    compared: dict[tuple[int, int], Any] = {}

    def same(a: Any, b: Any, depth: int) -> bool:
        if a is b or (id(a), id(b)) in compared or depth > _DEEPEST:
            return True
        if type(a).__qualname__ != type(b).__qualname__:
            return False
        if isinstance(a, Tensor | np.ndarray) and a.dtype != object:
            a, b = (
                v.detach().cpu().to_dense().double().numpy() if isinstance(v, Tensor) else v for v in (a, b)
            )
            return a.shape == b.shape and bool(
                np.all(a == b) or (a.dtype.kind == "f" and np.allclose(a, b, 1e-3, 1e-5, True))
            )
        if isinstance(
            a, int | float | str | bytes | set | PurePath | np.generic | torch.device | torch.dtype
        ):
            return bool(a == b or (a != a and b != b))
        compared[id(a), id(b)] = (a, b)  # held, so that their ids are not used again
        ours, theirs = _parts(a), _parts(b)
        return len(ours) == len(theirs) and all(
            same(x, y, depth + 1) for x, y in zip(ours, theirs, strict=True)
        )

    return same(first, second, 0)


def _parts(value: Any) -> list[Any]:
    match value:
        case torch.nn.Module() | torch.optim.Optimizer():
            return list(value.state_dict().values())
        case list() | tuple() | deque():
            return list(value)
        case dict():
            return list(value.values())
        case ModuleType():
            return [value.__name__]
        case type() if issubclass(value, BaseModel):
            return [[field.default, repr(field.metadata)] for field in value.model_fields.values()]
        case type():
            own = (n for n in vars(value) if n in _DUNDERS_THAT_COUNT or not n.startswith(("__", "_abc")))
            return [*value.__bases__, *(vars(value)[name] for name in own)]
        case FunctionType():
            closure = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
            enclosed = [cell.cell_contents for name, cell in closure if name != "__class__"]
            return [value.__code__, value.__defaults__, value.__kwdefaults__, *enclosed]
        case CodeType():  # its bytes depend on what else was compiled with it
            return [value.co_name, set(value.co_names), *value.co_consts]
        case classmethod() | staticmethod():
            return [value.__func__]
    return list(getattr(value, "__dict__", {}).values())
