"""Finds the Learner that a spec's `method` names."""

import importlib
import inspect

import torch
from pydantic import BaseModel

from instaparam_core.errors import InputError
from instaparam_core.global_state import seeded
from instaparam_core.learner import Learner
from instaparam_core.methods import BUILT_IN
from instaparam_core.project import Project


def load_method(method: str, project: Project | None = None) -> type[Learner]:
    """The class behind a built-in name or `module:Class`."""
    if method in BUILT_IN:
        return _built_in(f"instaparam_core.methods.{method}")
    module_name, _, class_name = method.partition(":")
    with seeded(torch.device("cpu")):  # a module may draw a constant, which all processes must agree on
        found = getattr((project or Project()).import_module(module_name), class_name, None)
    if not (isinstance(found, type) and issubclass(found, Learner)):
        raise InputError(f"{module_name} has no subclass of instaparam_core.Learner named {class_name}.")
    if inspect.isabstract(found):
        raise InputError(f"{class_name} must define {', '.join(sorted(found.__abstractmethods__))}.")
    params = getattr(found, "Params", None)
    if not (isinstance(params, type) and issubclass(params, BaseModel)):
        raise InputError(f"{class_name} must declare its parameters in a pydantic model named Params.")
    if found.pretrain is not Learner.pretrain and found.load_pretrained is Learner.load_pretrained:
        raise InputError(f"{class_name} defines pretrain, so it must define load_pretrained too.")
    return found


def _built_in(module: str) -> type[Learner]:
    """The one Learner that is defined in a module or below it. One that it imports does not count."""
    [learner] = (
        kind
        for _, kind in inspect.getmembers(importlib.import_module(module), inspect.isclass)
        if issubclass(kind, Learner) and f"{kind.__module__}.".startswith(f"{module}.")
    )
    return learner
