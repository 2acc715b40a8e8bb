"""Tells whether a user's learner is the same after `load_state_dict` as it was when its state was taken.

Only then may its run resume. Built-in methods are spared this, since tests hold them to it.
"""

import io
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor

from instaparam_core import gpu
from instaparam_core.learner import NEWLY_LOGGED, Learner
from instaparam_core.object_graph import attributes_of, digests, reachable, runs_users_code
from instaparam_core.ownership import file_of, is_ours, is_users_file, top_of

Digests = dict[str, str]
"""By the name of a variable, the digest of its value."""

_READABLE = (
    *(dict, list, tuple, deque, set, frozenset, CellType, FunctionType, MethodType, partial),
    *(Tensor, np.ndarray, torch.device, torch.dtype),
    *(torch.Generator, np.random.RandomState, np.random.Generator),
)
_WITHOUT_STATE = {
    "__future__",
    "_abc",
    "_thread",
    "enum",
    "logging",
    "pathlib",
    "random",
    "re",
    "types",
    "typing",
    "weakref",
}
"""Modules whose objects a digest reads in its own way, or that do not bear on what is learned."""


class NotRestoredError(Exception):
    """A run cannot go on from a checkpoint. The message is the reason."""


def is_users(learner: Learner) -> bool:
    """Also true of a built-in method that holds a user's backbone."""
    return runs_users_code(reachable(learner))


def digests_between_tasks(learner: Learner) -> Digests:
    """Of the attributes that it carries into its next task."""
    return _digests(learner, _attributes(learner, without=_declared(learner, "transient")))


def digests_inside_a_task(learner: Learner) -> Digests:
    """Of all that may carry over from batch to batch, and that `begin_task` might have set back."""
    variables = _variables(learner)
    functions = (
        each for each in reachable([*variables.values()]) if isinstance(each, FunctionType | MethodType)
    )
    # A digest tells functions apart only by their closures. Gradients are restored by their weights' order.
    variables["the choice of its functions"] = sorted(getattr(each, "__qualname__", "") for each in functions)
    variables["the order of its weights"] = trained_weights(learner)
    return _digests(learner, variables)


def can_be_compared(learner: Learner) -> bool:
    """False if it holds an object whose content a digest cannot read, such as an iterator or a queue."""
    held = reachable([*_variables(learner).values()], leaving_out=[learner])
    return all(map(_is_readable, held))


def require_same_attributes(before: Digests, now: Digests) -> None:
    """For `digests_between_tasks`. Raises NotRestoredError."""
    advice = "Put that into state_dict or, if each task sets it anew, name it in `transient`."
    _require_same(before, now, advice, prefix="self.")


def _require_same(before: Digests, now: Digests, advice: str, prefix: str = "") -> None:
    if lost := [prefix + name for name in before | now if before.get(name) != now.get(name)]:
        raise NotRestoredError(f"its state lacks {', '.join(lost)}. {advice}")


def load_and_check(
    learner: Learner, state: Mapping[str, Any], gradients: list[Tensor | None], before: Digests
) -> None:
    """For a state from inside a task. Raises NotRestoredError."""
    try:
        learner.load_state_dict(state)
    except Exception as error:
        if gpu.is_gpu(learner.device) and (gpu.has_failed() or gpu.ran_out_of_memory(error)):
            raise  # no fault of the state
        raise NotRestoredError(f"load_state_dict raised {type(error).__name__} there: {error}") from None
    advice = (
        "Put that into state_dict or, if each batch sets it anew, name it in `transient` and `per_batch`."
    )
    _require_same(before, digests_inside_a_task(learner), advice)
    for weights, gradient in zip(trained_weights(learner), gradients, strict=True):
        weights.grad = None if gradient is None else gradient.to(weights.device, copy=True)


def trained_weights(learner: Learner) -> list[Tensor]:
    """Those that can have a gradient. No `state_dict` has gradients, but a method may add them up."""
    held = reachable([*_variables(learner).values()], leaving_out=[learner])
    return [each for each in held if isinstance(each, Tensor) and each.is_leaf and each.requires_grad]


def _digests(learner: Learner, variables: dict[str, Any]) -> Digests:
    return digests(variables, leaving_out=[learner, getattr(learner, "stream_info", None)])


def _declared(learner: Learner, member: str) -> set[str]:
    return {name for kind in type(learner).__mro__ for name in vars(kind).get(member, ())}


def _attributes(learner: Learner, without: set[str]) -> dict[str, Any]:
    names = sorted(vars(learner).keys() - without - {NEWLY_LOGGED})
    return {name: vars(learner)[name] for name in names}


def _variables(learner: Learner) -> dict[str, Any]:
    """Its attributes, and the global variables and class attributes of the user's code that it uses."""
    own = _attributes(learner, without=_declared(learner, "transient") & _declared(learner, "per_batch"))
    found = {f"self.{name}": value for name, value in own.items()}
    held = reachable(learner)
    code = [*(each for each in held if isinstance(each, FunctionType)), *map(type, held)]
    for owner, namespace in sorted(_users_namespaces(code, type(learner)), key=lambda pair: pair[0]):
        for name, value in sorted(namespace.items()):
            is_code = isinstance(value, type | ModuleType) or hasattr(type(value), "__get__")
            if not (name.startswith("__") or is_code):
                found[f"{owner}.{name}"] = value
    return found


def _users_namespaces(code: Iterable[Any], method: type) -> Iterator[tuple[str, Any]]:
    """Those of these classes and functions, and of all that they name, as far as that is the user's."""
    waiting, seen = list(code), set[int]()
    while waiting:
        each = waiting.pop()
        if id(each) in seen:
            continue
        seen.add(id(each))
        if isinstance(each, FunctionType):
            module, name, namespace = str(each.__module__), each.__globals__.get("__name__"), each.__globals__
        elif isinstance(each, ModuleType):
            module, name, namespace = each.__name__, each.__name__, vars(each)
        elif isinstance(each, type) and not issubclass(each, BaseModel):
            module, name, namespace = each.__module__, each.__qualname__, dict(vars(each))
            waiting += each.__bases__
        else:
            continue
        if _is_users_module(module, method) and (isinstance(each, type) or id(namespace) not in seen):
            seen.update([] if isinstance(each, type) else [id(namespace)])
            waiting += namespace.values()
            yield str(name), namespace


def _is_users_module(name: str, method: type) -> bool:
    """A library is not, unless it defines the method. Code from a notebook has no file."""
    if is_ours(name) or top_of(name) in sys.stdlib_module_names:
        return False
    file = file_of(sys.modules.get(top_of(name)))
    return top_of(name) == top_of(method.__module__) or not file or is_users_file(file)


def _is_readable(held: Any) -> bool:
    if isinstance(held, (*_READABLE, io.TextIOWrapper, range, slice)):
        return True
    if isinstance(held, Iterator):
        return False
    return (
        attributes_of(held) is not None or callable(held) or top_of(type(held).__module__) in _WITHOUT_STATE
    )
