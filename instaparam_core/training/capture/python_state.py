"""What a user's step could change in Python, where a replay would not: counters, lists and generators."""

import random
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from instaparam_core.learner import NEWLY_LOGGED, Learner
from instaparam_core.object_graph import digests, reachable, runs_users_code, walk
from instaparam_core.ownership import file_of, is_users_file
from instaparam_core.training.capture.obstacle import Line


class PythonState:
    """A learner's attributes, the variables that its code names, and the generators of Python and numpy.

    The values of tensors are left out, since a replay does change those.
    """

    def __init__(self, learner: Learner) -> None:
        self._learner = learner
        held = reachable(learner)
        self._is_users = runs_users_code(held)
        self._variables = _variables_of(held) if self._is_users else []
        self._digests = self._digested()
        self.iterators = [
            name
            for name, value in self._values().items()
            if any(isinstance(each, Iterator) for each in reachable(value))
        ]
        """The names of what holds one. Its position cannot be seen, so it may have changed."""

    def changed(self) -> list[str]:
        """The names of what is not as it was when this was made."""
        now = self._digested()
        return [name for name in self._digests | now if self._digests.get(name) != now.get(name)]

    @contextmanager
    def watching(self, names: Collection[str]) -> Iterator[list[Line]]:
        """The list that it gives gets the first line of a user's code that changes one of these."""
        found: list[Line] = []
        before, running = self._digested(names), list[Line]()

        def follow(frame: FrameType, event: str, _: Any) -> Any:
            if found or not is_users_file(frame.f_code.co_filename):
                return None
            if running and self._digested(names) != before:
                found.append(running[0])
            at = frame.f_back if event == "return" else frame
            if at and is_users_file(at.f_code.co_filename):
                running[:] = [Line(at.f_code.co_filename, at.f_lineno)]
            return follow

        debugger = sys.gettrace()
        sys.settrace(follow)
        try:
            yield found
        finally:
            sys.settrace(debugger)

    def _digested(self, names: Collection[str] | None = None) -> dict[str, str]:
        chosen = {name: value for name, value in self._values().items() if names is None or name in names}
        return digests(chosen, leaving_out=[self._learner, self._learner.stream_info], tensors=False)

    def _values(self) -> dict[str, Any]:
        if not self._is_users:  # tests hold that the built-in methods change nothing
            return {}
        attributes = vars(self._learner).items()
        values = {f"self.{name}": value for name, value in attributes if name != NEWLY_LOGGED}
        values |= {name: namespace.get(key) for name, namespace, key in self._variables}
        values["the state of Python's `random`"] = hash(random.getstate())
        values["the state of `numpy.random`"] = np.random.get_state()
        return values


class _Variable(NamedTuple):
    name: str
    namespace: Mapping[str, Any]
    key: str


def _variables_of(held: list[Any]) -> list[_Variable]:
    """The class attributes and global variables that the code of these objects can reach by name."""
    found: list[_Variable] = []

    def visit(value: Any) -> list[Any]:
        variables: list[_Variable] = []
        match value:
            case type():
                variables, code = list(_class_attributes(value)), list[Any](value.__bases__)
            case FunctionType():
                variables, code = list(_global_variables(value)), [getattr(value, "__wrapped__", None)]
            case property():
                code = [value.fget]
            case staticmethod() | classmethod():
                code = [value.__func__]
            case _:
                code = [type(value)]
        found.extend(variables)
        return code + [variable.namespace[variable.key] for variable in variables]

    walk(held, visit)
    return found


def _class_attributes(kind: type) -> Iterator[_Variable]:
    if _is_users_module(sys.modules.get(kind.__module__)):
        own = (key for key in vars(kind) if key == "__call__" or not key.startswith("__"))
        yield from (_Variable(f"{kind.__name__}.{key}", vars(kind), key) for key in own)


def _global_variables(function: FunctionType) -> Iterator[_Variable]:
    if not is_users_file(function.__code__.co_filename):
        return
    names = set(_names_in(function.__code__))
    for key in names & function.__globals__.keys():
        value = function.__globals__[key]
        yield _Variable(f"{function.__module__}.{key}", function.__globals__, key)
        if isinstance(value, ModuleType) and _is_users_module(value):
            yield from (
                _Variable(f"{value.__name__}.{n}", vars(value), n) for n in names & vars(value).keys()
            )


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_in(inner)


def _is_users_module(module: ModuleType | None) -> bool:
    """A notebook's has no file, and nor have those that are built into Python."""
    if file := file_of(module):
        return is_users_file(file)
    return module is None or module.__name__ not in sys.stdlib_module_names
