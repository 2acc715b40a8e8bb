"""Gives a class or a function that was passed from Python a name of the form module:Name.

One from a notebook's cell or a script has no module that another process could import. So a module is
written for it, with its source and with what that uses of the other cells.
"""

import ast
import hashlib
import inspect
import io
import linecache
import symtable
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import is_dataclass
from functools import cache
from itertools import accumulate
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from instaparam_core.errors import InputError
from instaparam_core.project import is_users, top_of

_PASSED = "passed_from_python"
_LONGEST_LITERAL = 10_000
_LOADING = """import pathlib as _pathlib

import torch as _torch

_values = _torch.load(_pathlib.Path(__file__).with_suffix(".values"), weights_only=False)"""


def name_in_this_process(thing: Any) -> str:
    """For a run that needs no other process, and so takes the very object from a cell."""
    if _is_importable(thing):
        return importable_name(thing)
    setattr(sys.modules.setdefault(_PASSED, ModuleType(_PASSED)), _identifier(thing), thing)
    return f"{_PASSED}:{_identifier(thing)}"


def importable_name(thing: Any) -> str:
    name = _identifier(thing)
    if _is_importable(thing):
        return f"{thing.__module__}:{name}"
    module = _Module()
    module.define(name, thing, {})
    text, values = module.contents(name)
    # The name stands for the code, so that no stored sweep or export takes a later version for its own.
    stem = f"notebook_{hashlib.sha256(text.encode() + values).hexdigest()[:8]}"
    folder = _folder()
    if not (file := folder / f"{stem}.py").exists():
        if values:
            file.with_suffix(".values").write_bytes(values)
        file.write_text(text, encoding="utf-8")
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    return f"{stem}:{name}"


def generated_folders() -> list[Path]:
    """Where modules have been written. Asking makes no folder, since a killed process would leave it."""
    return [_folder()] if _scratch.cache_info().currsize else []


def _folder() -> Path:
    return Path(_scratch().name).resolve()


@cache
def _scratch() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(prefix="instaparam-cells-")


def _identifier(thing: Any) -> str:
    return name if (name := str(thing.__name__)).isidentifier() else "function"


def _is_importable(thing: Any) -> bool:
    """By its name, also if its module has been reloaded since."""
    module = sys.modules.get(getattr(thing, "__module__", None) or "")
    if (spec := getattr(module, "__spec__", None)) is None or thing.__module__ == "__main__":
        return False
    found = getattr(module, getattr(thing, "__name__", ""), None)
    if isinstance(thing, type | FunctionType) and is_users(top_of(thing.__module__), spec):
        return thing.__qualname__ == getattr(found, "__qualname__", None)
    return found is thing


def _public_module(thing: Any) -> str:
    """The outermost package that offers it. The one that defines it may be gone in a later version."""
    packages = accumulate(thing.__module__.split("."), "{}.{}".format)
    offering = (name for name in packages if getattr(sys.modules.get(name), thing.__name__, None) is thing)
    return str(next(offering, thing.__module__))


class _Module:
    """What has no source, such as a tensor or a network that a cell made, is pickled beside it."""

    def __init__(self) -> None:
        self._imports: set[str] = set()
        self._statements: list[str] = []
        self._bound: dict[str, Any] = {}
        self._values: dict[str, Any] = {}

    def define(self, name: str, value: Any, outer: dict[str, Any]) -> None:
        """`outer` is the namespace of the code that uses it."""
        if name in self._bound:
            return
        self._bound[name] = value
        if isinstance(value, ModuleType):
            self._imports.add(f"import {value.__name__}" + f" as {name}" * (name != value.__name__))
        elif _is_importable(value):
            self._imports.add(
                f"from {_public_module(value)} import {value.__name__}"
                + f" as {name}" * (name != value.__name__)
            )
        elif _is_literal(value):
            self._statements.append(f"{name} = {value!r}")
        elif isinstance(value, type | FunctionType) and (source := _source(value, outer)):
            self._define_from_source(name, value, *source)
        elif type(value) is set and _is_literal(list(value)):
            self._statements.append(f"{name} = set({sorted(value, key=repr)!r})")
        elif is_dataclass(value) and hasattr(value, "__dict__") and _is_literal(fields := vars(value)):
            # Pickled, its class would differ in each kernel.
            self.define(kind := type(value).__name__, type(value), outer)
            self._statements.append(f"{name} = object.__new__({kind})\nvars({name}).update({fields!r})")
        else:
            self._values[name] = value
            self._statements.append(f"{name} = _values[{name!r}]")

    def _define_from_source(self, name: str, value: Any, text: str, namespace: dict[str, Any]) -> None:
        self._bound[value.__name__] = value
        for used in sorted(set(_global_names(symtable.symtable(text, "", "exec"))) & namespace.keys()):
            if not used.startswith("__"):
                self.define(used, namespace[used], namespace)
        # `import a.b` binds only a.
        dotted = {ast.unparse(node) for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Attribute)}
        self._imports |= {
            f"import {m}" for m in dotted & sys.modules.keys() if f"import {top_of(m)}" in self._imports
        }
        self._statements += [text, *[f"{name} = {value.__name__}"] * (name != value.__name__)]

    def contents(self, name: str) -> tuple[str, bytes]:
        heading = f'"""{name}, as a notebook or a script defined it."""'
        statements = ["\n".join(sorted(self._imports)), *self._statements]
        if not self._gives_the_same("\n".join(statements)):
            whole = _pickled({name: self._bound[name]})
            return f"{heading}\n\n{_LOADING}\n{name} = _values[{name!r}]\n", whole
        statements[1:1] = [_LOADING] * bool(self._values)
        return f"{heading}\n\n" + "\n\n\n".join(statements) + "\n", _pickled(self._values)

    def _gives_the_same(self, text: str) -> bool:
        """A definition may have been patched since its cell ran, or made when a constant was another."""
        from instaparam_core.likeness import differing  # imports torch

        # dataclasses and pydantic look names up there.
        rebuilt = sys.modules["rebuilt"] = ModuleType("rebuilt")
        vars(rebuilt)["_values"] = self._values
        try:
            exec(text, vars(rebuilt))
            own = {name: value for name, value in self._bound.items() if not _is_importable(value)}
            return not differing(own, vars(rebuilt))
        except Exception:
            return False
        finally:
            del sys.modules["rebuilt"]


def _pickled(values: dict[str, Any]) -> bytes:
    import cloudpickle
    import torch

    if not values:
        return b""
    try:
        torch.save(values, buffer := io.BytesIO(), pickle_module=cloudpickle)
    except Exception as error:
        raise InputError(
            f"method: {', '.join(values)}, or something that it uses, cannot be sent to another process: "
            f"{error}. Make that in __init__, or move the class to a file."
        ) from error
    return buffer.getvalue()


def _is_literal(value: Any) -> bool:
    if type(value) in (list, tuple):
        return len(value) < _LONGEST_LITERAL and all(map(_is_literal, value))
    if type(value) is dict:
        return _is_literal([*value, *value.values()])
    return type(value) in (bool, int, str, type(None)) or (type(value) is float and value - value == 0)


def _source(thing: Any, outer: dict[str, Any]) -> tuple[str, dict[str, Any]] | None:
    """Its statement, and the names that it sees. `inspect` cannot find a class in a cell, but its methods."""
    if "<" in thing.__qualname__:  # a lambda, or what a function made, and may have made several of
        return None
    functions = _functions(thing)
    namespace = dict(outer or vars(sys.modules.get(thing.__module__, ModuleType(""))))
    for function in functions:
        namespace |= function.__globals__
    if isinstance(thing, type):
        namespace |= {base.__name__: base for base in thing.__bases__ if base.__name__ not in namespace}
    code = functions[0].__code__ if functions else None
    # A class without methods is sought in the latest cell that has one of its name.
    for file in [code.co_filename] if code else [*reversed(linecache.cache), namespace.get("__file__", "")]:
        lines = linecache.getlines(file)
        with suppress(SyntaxError, ValueError):
            for node in reversed(
                list(ast.walk(ast.parse("".join(lines)))) if thing.__name__ in "".join(lines) else []
            ):
                if isinstance(node, ast.ClassDef | ast.FunctionDef) and node.name == thing.__name__:
                    first = min(part.lineno for part in (node, *node.decorator_list))
                    if code is None or first <= code.co_firstlineno <= (node.end_lineno or first):
                        own = "".join(lines[first - 1 : node.end_lineno]).rstrip()
                        return ast.unparse(node) if node.col_offset else own, namespace
    return None


def _functions(thing: Any) -> list[FunctionType]:
    """Those that were written in a class statement, without their decorators."""
    members = vars(thing).values() if isinstance(thing, type) else [thing]
    plain = (
        inspect.unwrap(getattr(m, "fget", m))
        for m in members
        if callable(m) or isinstance(m, property | classmethod)
    )
    return [
        f
        for f in plain
        if isinstance(f, FunctionType)
        and f.__module__ == thing.__module__
        and linecache.getlines(f.__code__.co_filename)
    ]


def _global_names(table: symtable.SymbolTable) -> Iterator[str]:
    # In a class's body, `lr = lr` reads a global too.
    in_a_function = isinstance(table, symtable.Function)
    yield from (
        s.get_name()
        for s in table.get_symbols()
        if s.is_referenced() and (s.is_global() or not in_a_function)
    )
    for child in table.get_children():
        yield from _global_names(child)
