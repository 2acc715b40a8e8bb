"""Gives a class or a function that was passed from Python a name of the form module:Name.

One from a notebook's cell or a script has no module that another process could import. So it is pickled by
value, and a module is written that loads the pickle and shows the source.
"""

import dis
import hashlib
import inspect
import io
import re
import sys
import tempfile
import textwrap
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from instaparam_core.errors import InputError
from instaparam_core.ownership import spec_of, top_of, users_root

_IN_THIS_PROCESS = "passed_from_python"
_MODULE = '''"""{name}, as a notebook or a script defined it. What runs is the pickle beside this file."""

import pickle
from pathlib import Path

{name} = pickle.loads(Path(__file__).with_suffix(".pickle").read_bytes())


def _needs():
    """The modules that it uses, and its strings, which may name files. All of these are copied with it."""
{imports}    return {strings!r}


# Its source, for reading:
#
{source}
'''


def name_in_this_process(thing: Any) -> str:
    """For a run that needs no other process, and so takes the very object from a cell."""
    if _is_importable(thing):
        return importable_name(thing)
    setattr(sys.modules.setdefault(_IN_THIS_PROCESS, ModuleType(_IN_THIS_PROCESS)), _identifier(thing), thing)
    return f"{_IN_THIS_PROCESS}:{_identifier(thing)}"


def importable_name(thing: Any) -> str:
    name = _identifier(thing)
    if _is_importable(thing):
        return f"{thing.__module__}:{name}"
    try:
        _Pickler(pickled := io.BytesIO()).dump(thing)
        contents = _Contents(thing)
    except Exception as error:
        raise InputError(
            f"method: {name}, or something that it uses, cannot be sent to another process: {error}. "
            "Make that in __init__, or move the class to a file."
        ) from error
    modules = {top_of(module) for module in contents.modules} - {"", "__main__"}
    text = _MODULE.format(
        name=name,
        imports="".join(f"    import {module}\n" for module in sorted(modules)),
        strings=sorted(contents.strings),
        source=textwrap.indent(
            "\n".join(dict.fromkeys(filter(None, contents.sources))), "# ", lambda _: True
        ),
    )
    # The name stands for the code, so that no stored sweep or export takes a later version for its own.
    stem = f"notebook_{hashlib.sha256(text.encode() + contents.stream.getvalue()).hexdigest()[:8]}"
    folder = Path(_scratch().name).resolve()
    (folder / f"{stem}.pickle").write_bytes(pickled.getvalue())
    (folder / f"{stem}.py").write_text(text, encoding="utf-8")
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    return f"{stem}:{name}"


def is_pickled_code(file: Path) -> bool:
    """Its name stands for its content. Its bytes differ in each kernel, so they are not to be compared."""
    return bool(re.fullmatch(r"notebook_[0-9a-f]{8}\.pickle", file.name))


def generated_folders() -> list[Path]:
    """Where modules have been written. Asking makes no folder, since a killed process would leave it."""
    return [Path(_scratch().name).resolve()] if _scratch.cache_info().currsize else []


@cache
def _scratch() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(prefix="instaparam-cells-")


def _identifier(thing: Any) -> str:
    return name if (name := str(thing.__name__)).isidentifier() else "function"


def _is_importable(thing: Any) -> bool:
    """By its name, also if its module has been reloaded since."""
    module = sys.modules.get(getattr(thing, "__module__", None) or "")
    if (spec := spec_of(module)) is None or thing.__module__ == "__main__":
        return False
    found = getattr(module, getattr(thing, "__name__", ""), None)
    if isinstance(thing, type | FunctionType) and users_root(top_of(thing.__module__), spec):
        return thing.__qualname__ == getattr(found, "__qualname__", None)
    return found is thing


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        """cloudpickle gives each class an id, by which loading an export would overwrite the kernel's own."""
        reduced = super().reducer_override(value)
        if not (isinstance(value, type) and isinstance(reduced, tuple) and reduced[2:]):
            return reduced
        make, (*arguments, _, extra), *state = reduced
        return make, (*arguments, None, extra), *state


class _Contents(cloudpickle.Pickler):  # type: ignore[misc]
    """Goes through all that a class or function uses. `stream` comes out the same in every kernel.

    A pickle does not: it holds the names of cells, addresses, and sets in the order of their hashes.
    """

    def __init__(self, thing: Any) -> None:
        self.stream = io.BytesIO()
        super().__init__(self.stream)
        self.modules, self.strings, self.sources = set[str](), set[str](), list[str]()
        self._seen: list[Any] = []
        self.dump(thing)

    def persistent_id(self, value: Any) -> Any:
        """What is written in the place of a value, or None for the value itself."""
        import torch

        match value:
            case str() | PurePath():
                self.strings |= {str(value)} if re.fullmatch(r"\S{1,200}", str(value)) else set()
                return repr(value).encode()  # a pickle shows whether two equal strings are one object
            case set() | frozenset():
                return sorted(value, key=repr)
            case torch.Tensor() if not torch.nn.parameter.is_lazy(value):
                values = value.detach().cpu().to_dense().reshape(-1).contiguous().view(torch.uint8)
                return [f"{value.shape}{value.dtype}{value.requires_grad}".encode(), values.numpy().tobytes()]
            case CodeType():
                for step in dis.get_instructions(value):
                    self.modules |= {step.argval} if step.opname == "IMPORT_NAME" else set()
                return [value.co_code, repr(value.co_names).encode(), value.co_consts]
            case ModuleType():
                self.modules.add(value.__name__)
            case type() | FunctionType() if _is_importable(value):
                self.modules.add(value.__module__)
            case type() | FunctionType() if value in self._seen:
                return self._seen.index(value)
            case type() if value.__module__ != "builtins":
                return self._of_class(value)
            case FunctionType():
                return self._of_function(value)
        return None

    def _of_class(self, kind: type) -> list[Any]:
        self._seen.append(kind)
        derived = ("__", "_abc_")  # Python and pydantic work these out
        members = {
            name: getattr(member, "__func__", member)
            for name, member in vars(kind).items()
            if isinstance(member, FunctionType) or not name.startswith(derived)
        }
        # From Python 3.14 a class has this function, whose closure holds all that is left out above.
        members.pop("__annotate_func__", None)
        self.sources.append(_source_of(kind) or _outline_of(kind, members))
        fields = {name: list(field.__repr_args__()) for name, field in _fields_of(kind).items()}
        return [kind.__name__, kind.__bases__, members, fields]

    def _of_function(self, function: FunctionType) -> list[Any]:
        self._seen.append(function)
        if function.__name__ == function.__qualname__:  # a method's source is in that of its class
            self.sources.append(_source_of(function))
        code, namespace = function.__code__, function.__globals__
        used = {name: namespace[name] for name in sorted(_global_names(code) & namespace.keys())}
        self.sources += [f"{name} = {v!r}\n" for name, v in used.items() if _is_literal(v)]
        defaults = function.__defaults__, function.__kwdefaults__
        return [code, defaults, function.__closure__, vars(function), used]


def _global_names(code: CodeType) -> set[str]:
    names = {step.argval for step in dis.get_instructions(code) if step.opname.endswith(("_GLOBAL", "_NAME"))}
    return names.union(*(_global_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def _fields_of(kind: type) -> dict[str, FieldInfo]:
    return kind.model_fields if issubclass(kind, BaseModel) else {}


def _is_literal(value: Any) -> bool:
    """Whether its repr is worth showing, and is the same in every kernel."""
    is_sequence = isinstance(value, list | tuple)
    return all(map(_is_literal, value)) if is_sequence else isinstance(value, int | float | str | None)


def _source_of(thing: Any) -> str:
    with suppress(OSError, TypeError):
        return inspect.getsource(thing)
    return ""


def _outline_of(kind: type, members: dict[str, Any]) -> str:
    """`inspect` finds no class in a notebook's cell, but it finds the class's methods."""
    heading = f"class {kind.__qualname__}({', '.join(base.__name__ for base in kind.__bases__)}):\n"
    values = {name: field.default for name, field in _fields_of(kind).items()} | members
    shown = (f"    {name} = {value!r}\n" for name, value in values.items() if _is_literal(value))
    methods = (f"\n{_source_of(value)}" for value in members.values() if isinstance(value, FunctionType))
    return "".join([heading, *shown, *methods])
