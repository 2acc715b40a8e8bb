"""Tells a user's modules from libraries, and imports them from their folder. It loads no heavy library."""

import importlib
import os
import site
import sys
import sysconfig
from collections.abc import Collection, Iterator, Mapping
from contextlib import chdir, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import cast

import psutil

from instaparam_core.errors import InputError

OUR_PACKAGES = ("instaparam_core", "search_spaces", "sweep")
_LIBRARY_FOLDERS = (
    sysconfig.get_path("stdlib"),
    *site.getsitepackages(),
    site.getusersitepackages(),
    # Environment modules, Spack and Nix put those of other installations on the path.
    *(folder for folder in sys.path if Path(folder).name in ("site-packages", "dist-packages")),
)
LIBRARIES = tuple(
    {f"{spell(folder)}{os.sep}" for folder in _LIBRARY_FOLDERS for spell in (str, os.path.realpath)}
)

_entered: list[Path] = []
"""The folders whose code this process is running. The innermost comes last."""


@dataclass(frozen=True)
class Project:
    """The folder that a user's modules are imported from."""

    folder: Path | None = None
    """None if no user's code is run."""
    is_working_directory: bool = False
    _modules: dict[str, ModuleType] = field(default_factory=dict, compare=False, repr=False)

    @property
    def is_entered(self) -> bool:
        return _entered[-1:] == [self.folder]

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Runs code in this process as a script in the folder would."""
        if self.folder is None:
            yield
            return
        with (
            nullcontext() if self.is_entered else self._first_on_the_path(self.folder),
            chdir(self.folder) if self.is_working_directory else nullcontext(),
        ):
            yield

    @contextmanager
    def _first_on_the_path(self, folder: Path) -> Iterator[None]:
        """The folder's modules leave `sys.modules` afterwards, so the next project reads its files anew.

        `train` and `load_model` need that, since a project and its export have modules of the same names.
        """
        callers = _take_out({*_unusable_modules(folder), *map(top_of, self._modules)})
        before = users_modules()
        importlib.invalidate_caches()
        sys.modules.update(self._modules)
        sys.path.insert(0, str(folder))
        _entered.append(folder)
        # Cached bytecode is told from its source by size and whole seconds, which misses a quick edit.
        no_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
        try:
            yield
        finally:
            sys.dont_write_bytecode = no_bytecode
            _entered.pop()
            new = {name: root for name, root in users_modules().items() if name not in before}
            own = [name for name, root in new.items() if name in callers or root.is_relative_to(folder)]
            self._modules.update(_take_out(own))
            sys.modules.update(callers)
            with suppress(ValueError):  # the user's code may have replaced the path
                sys.path.remove(str(folder))

    def import_module(self, name: str) -> ModuleType:
        top, folder = top_of(name), self.folder
        with self.entered():
            root = root_of(spec_of(sys.modules.get(top)))
            if folder and root and root.parent != folder and has_module(folder, top):
                raise InputError(f"the name {top} is taken by the module at {root}. Rename your file.")
            try:
                return importlib.import_module(name)
            except (Exception, SystemExit) as error:
                if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
                    raise InputError(
                        f"there is no module {name}. Put its file in {folder}, or install its package."
                    ) from error
                raise InputError(f"importing {name} raised {type(error).__name__}: {error}") from error


def _unusable_modules(folder: Path) -> set[str]:
    """The user's loaded top-level modules that code in `folder` must import for itself.

    They are all of them if one may be outdated or is from another folder, since they may import each other.
    """
    roots, started = users_modules(), psutil.Process().create_time()
    files = [Path(file) for m in modules_below(roots).values() if (file := file_of(m))]
    edited = any(not file.exists() or file.stat().st_mtime > started for file in files)
    misplaced = any(root.parent != folder and has_module(folder, name) for name, root in roots.items())
    return set(roots) if edited or misplaced else set()


def users_modules() -> dict[str, Path]:
    """The loaded top-level modules that are neither ours nor libraries, each with its file or its folder.

    A package with a compiled extension is left out, since it cannot be imported twice.
    """
    loaded = ((name, module) for name, module in sys.modules.copy().items() if "." not in name)
    specs = {name: spec_of(module) for name, module in loaded}
    roots = {name: root for name, spec in specs.items() if is_users(name, spec) and (root := root_of(spec))}
    files = {name: file_of(module) for name, module in modules_below(roots).items()}
    compiled = {top_of(name) for name, file in files.items() if file.endswith(tuple(EXTENSION_SUFFIXES))}
    return {name: root for name, root in roots.items() if name not in compiled}


def modules_below(tops: Collection[str]) -> dict[str, ModuleType]:
    """The loaded modules of these top-level packages, in the order in which they were imported."""
    if not (starts := tuple(tops)):
        return {}
    found = ((name, m) for name, m in sys.modules.copy().items() if name.startswith(starts))
    return {name: m for name, m in found if top_of(name) in tops and isinstance(m, ModuleType)}


def _take_out(tops: Collection[str]) -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in modules_below(tops)}


def is_users(name: str, spec: ModuleSpec | None) -> bool:
    place = _place(spec)
    return bool(place) and not place.startswith(LIBRARIES) and name not in (*OUR_PACKAGES, "__main__")


def is_installed(path: Path) -> bool:
    """Whether it lies among the libraries, as a package does that was not installed as editable."""
    return str(path).startswith(LIBRARIES)


def root_of(spec: ModuleSpec | None) -> Path | None:
    """The file or the folder of a top-level module."""
    return Path(os.path.normpath(place)) if (place := _place(spec)) else None


def _place(spec: ModuleSpec | None) -> str:
    if spec is None:
        return ""
    return _as_text(next(iter(spec.submodule_search_locations or ()), spec.has_location and spec.origin))


def spec_of(module: object) -> ModuleSpec | None:
    """Of an entry of `sys.modules`, which may be any object."""
    spec = _namespace(module).get("__spec__")
    return spec if isinstance(spec, ModuleSpec) else None


def file_of(module: object) -> str:
    """Of an entry of `sys.modules`. It is empty if there is none."""
    return _as_text(_namespace(module).get("__file__"))


def _namespace(module: object) -> Mapping[str, object]:
    """Asking a lazy module for any attribute, even `__dict__`, may run its imports, and those may fail."""
    with suppress(AttributeError, TypeError):
        return cast(Mapping[str, object], object.__getattribute__(module, "__dict__"))
    return {}


def _as_text(place: object) -> str:
    """Python gives a module's places as text, but libraries put other things there: transformers a Path."""
    return os.fsdecode(place) if isinstance(place, str | os.PathLike) else ""


def top_of(name: str) -> str:
    """The top-level module of `package.module`, or of `package.module:Class`."""
    return name.partition(":")[0].partition(".")[0]


def has_module(folder: Path, name: str) -> bool:
    return (folder / f"{name}.py").is_file() or any(folder.glob(f"{name}/*.py"))
