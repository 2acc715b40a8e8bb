"""Imports a user's modules from their folder. It loads no heavy library."""

import importlib
import sys
from collections.abc import Collection, Iterator
from contextlib import chdir, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from importlib.machinery import EXTENSION_SUFFIXES
from itertools import filterfalse
from pathlib import Path
from types import ModuleType

import psutil

from instaparam_core.errors import InputError
from instaparam_core.ownership import (
    file_of,
    root_of,
    spec_of,
    top_of,
    users_root,
)

_entered: list[Path] = []
"""The folders whose code this process is running. The innermost comes last."""
_other_packages: dict[str, object] = {}
"""By name, the top-level modules that have been found not to be the user's."""
_other_modules: set[str] = set()
"""The names of these and of their parts. There are thousands, and each `entered` would go through them."""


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
        loaded = users_modules()
        hidden = {*(loaded if _must_import_anew(folder, loaded) else ()), *map(top_of, self._modules)}
        callers, before = _take_out(hidden), loaded.keys() - hidden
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


def _must_import_anew(folder: Path, roots: dict[str, Path]) -> bool:
    """Whether one of the user's loaded modules may be outdated, or is hidden by another in `folder`.

    None of them can be used then, since they may import each other.
    """
    if not roots:
        return False
    started = psutil.Process().create_time()
    files = (
        Path(file)
        for name, m in _loaded_outside_libraries().items()
        if top_of(name) in roots and (file := file_of(m))
    )
    if any(not file.exists() or file.stat().st_mtime > started for file in files):
        return True
    return any(root.parent != folder and has_module(folder, name) for name, root in roots.items())


def users_modules() -> dict[str, Path]:
    """The user's loaded top-level modules, each with its file or its folder.

    A package with a compiled extension is left out, since it cannot be imported twice.
    """
    loaded = _loaded_outside_libraries()
    compiled = {top_of(name) for name, m in loaded.items() if file_of(m).endswith(tuple(EXTENSION_SUFFIXES))}
    tops = (name for name in loaded if "." not in name and name not in compiled)
    return {name: root for name in tops if (root := root_of(spec_of(loaded[name])))}


def _loaded_outside_libraries() -> dict[str, object]:
    """The user's entries of `sys.modules`, and any whose top-level package is not loaded."""
    loaded = sys.modules.copy()
    if any(loaded.get(name) is not module for name, module in _other_packages.items()):
        _other_packages.clear()
        _other_modules.clear()
    rest = list(filterfalse(_other_modules.__contains__, loaded))
    tops = (name for name in rest if "." not in name)
    _other_packages.update(
        {name: loaded[name] for name in tops if not users_root(name, spec_of(loaded[name]))}
    )
    _other_modules.update(name for name in rest if top_of(name) in _other_packages)
    return {name: loaded[name] for name in rest if name not in _other_modules}


def modules_below(tops: Collection[str]) -> dict[str, ModuleType]:
    """The loaded modules of these top-level packages, in the order in which they were imported."""
    if not (starts := tuple(tops)):
        return {}
    found = ((name, m) for name, m in sys.modules.copy().items() if name.startswith(starts))
    return {name: m for name, m in found if top_of(name) in tops and isinstance(m, ModuleType)}


def _take_out(tops: Collection[str]) -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in modules_below(tops)}


def has_module(folder: Path, name: str) -> bool:
    return (folder / f"{name}.py").is_file() or any(folder.glob(f"{name}/*.py"))
