"""Refuses values that a script has set in a method's modules, as in `config.LR = 0.1`.

Runs import those modules from their files, so they would not get the values. Each public name in a module
that the caller has imported is compared with what a child process gets by importing the same file.
"""

import logging
import sys
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path, PurePath
from types import FunctionType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch

from instaparam_core.errors import InputError
from instaparam_core.object_graph import digests
from instaparam_core.ownership import root_of, spec_of, top_of
from instaparam_core.project import Project, modules_below, users_modules
from sweep.messages import listed
from sweep.process.child import Child
from sweep.spec import Spec
from sweep.user_code.modules import Modules

_DEEPEST = 5
_Values = dict[str, str]
"""By name, a text that is equal for equal values, also in another process."""
_accepted: WeakKeyDictionary[ModuleType, _Values] = WeakKeyDictionary()
"""What an import or a run is known to have left. After an edit, a new import differs from it too."""


def modules_of(spec: Spec, loaded: Mapping[str, ModuleType] | None = None) -> dict[str, ModuleType]:
    """Those of the `loaded` modules that the spec leads to. By default, of all that this process has."""
    loaded = modules_below(users_modules()) if loaded is None else loaded
    if spec.method_folder is None or not loaded:
        return {}
    roots = Modules(spec, spec.method_folder).roots
    tops = {name for name, root in roots.items() if name in loaded and root_of(spec_of(loaded[name])) == root}
    return {name: module for name, module in loaded.items() if top_of(name) in tops}


def refuse_set_values(modules: Mapping[str, ModuleType], folder: Path | None) -> None:
    held = {name: _values_of(module) for name, module in modules.items()}
    suspects = _differences(held, {name: _accepted.get(module, {}) for name, module in modules.items()})
    if suspects:
        fresh = _after_an_import(folder, list(modules))
        suspects = {
            (module, name)
            for module, name in suspects & _differences(held, fresh)
            # A package that imports its parts lazily gains functions and classes as it is used.
            if module in fresh and (name in fresh[module] or not callable(getattr(modules[module], name)))
        }
    if suspects:  # what differs between any two imports, such as the time or a random number, does not count
        suspects -= _differences(fresh, _after_an_import(folder, list(modules)))
    if suspects:
        raise InputError(
            f"{listed(sorted(map('.'.join, suspects)))} in this process is not what importing the file "
            "gives, and runs would get the latter. To change a value, make it a parameter or edit the file. "
            "Then reload the module. If it is only a cache or a registry, begin its name with _."
        )
    _accepted.update({module: held[name] for name, module in modules.items()})


@contextmanager
def running_here(spec: Spec, callers: Mapping[str, ModuleType]) -> Iterator[None]:
    """Goes around a run in this process, inside its project. `callers` were loaded before that was entered.

    The run uses the caller's modules with their values, unless the project has had to import its own.
    """
    modules = modules_of(spec, callers)
    refuse_set_values({n: m for n, m in modules.items() if sys.modules.get(n) is not m}, spec.method_folder)
    before = {module: _values_of(module) for module in modules.values()}
    try:
        yield
    finally:  # what a run changes, such as a cache, is not the script's doing
        for module in modules_of(spec).values():
            changed = _values_of(module).items() - before.get(module, {}).items()
            _accepted.setdefault(module, {}).update(changed)


def _differences(ours: Mapping[str, _Values], theirs: Mapping[str, _Values]) -> set[tuple[str, str]]:
    return {
        (module, name)
        for module, values in ours.items()
        for name, _ in values.items() - theirs.get(module, {}).items()
    }


def _after_an_import(folder: Path | None, names: list[str]) -> dict[str, _Values]:
    with closing(Child(quiet=True)) as child:
        return child.call(partial(_import, Project(folder), names))


def _import(project: Project, names: list[str]) -> dict[str, _Values]:
    torch.seed()  # forks would all draw the same numbers
    np.random.seed()
    modules = {}
    with project.entered():
        for name in names:
            with suppress(InputError):  # a run that needs it says so
                modules[name] = project.import_module(name)
        return {name: _values_of(module) for name, module in modules.items()}


def _values_of(module: ModuleType) -> _Values:
    public = {name: value for name, value in vars(module).items() if not name.startswith("_")}
    described = {name: _described(value, module.__name__, _DEEPEST) for name, value in public.items()}
    return {name: text for name, text in described.items() if text}


def _described(value: Any, module: str, depth: int) -> str:
    """Settings are compared by value, and a function by its name. For anything else the text is empty."""
    match value:
        case None | int() | float() | str() | PurePath() | np.generic() | torch.device() | torch.dtype():
            return repr(value)
        case torch.Tensor() | np.ndarray():
            return digests({"": value}, leaving_out=())[""]
        case FunctionType():
            return f"{value.__qualname__} in {PurePath(value.__code__.co_filename).name}"
        case type() if value.__module__ != module:
            return f"{value.__qualname__} in {value.__module__}"
        case torch.nn.Module():
            return _described(value.state_dict(), module, _DEEPEST)
        case _ if not depth:
            return ""
        case set() | frozenset():
            return repr(sorted(_described(item, module, depth - 1) for item in value))
        case list() | tuple():
            return repr([_described(item, module, depth - 1) for item in value])
        case dict():
            return repr(sorted(_described(item, module, depth - 1) for item in value.items()))
        case ModuleType() | logging.Logger():
            return ""
    members = getattr(value, "__dict__", {})
    public = {name: member for name, member in members.items() if not name.startswith("_")}
    return _described(public, module, depth) if public or isinstance(value, type) else ""
