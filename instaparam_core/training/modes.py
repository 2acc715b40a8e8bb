"""Finds the torch modules that a learner holds, and puts them in eval mode while it is evaluated."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

import torch
from torch import Tensor, nn

from instaparam_core.learner import Learner
from instaparam_core.models.blocks import evaluating


@contextmanager
def being_evaluated(learner: Learner) -> Iterator[None]:
    with torch.no_grad(), evaluating(*(_modules_in(learner) if learner.eval_mode else ())):
        yield


def _modules_in(learner: Learner) -> list[nn.Module]:
    """Also those in lists and dicts, and in objects of the method's own, such as a teacher's wrapper."""
    found, seen = [], set()
    waiting: list[object] = [learner]
    while waiting:
        held = waiting.pop()
        if isinstance(held, Tensor | type | ModuleType) or id(held) in seen:
            continue
        seen.add(id(held))
        if isinstance(held, nn.Module):
            found.append(held)
        if isinstance(held, dict):
            waiting += held.values()
        elif isinstance(held, list | tuple | set | deque):
            waiting += held
        elif isinstance(attributes := getattr(held, "__dict__", None), dict):
            # `eval` reaches a module's children, but not what it keeps in a plain list.
            waiting += (value for name, value in attributes.items() if name != "_modules")
    return found
