"""A user's code: where its modules come from while it runs, what it reads, and whether it has changed.

Two folders may each have a module of one name, as a project and its export do. So each folder's modules are
kept here, and are put into `sys.modules` while its code runs.
"""

import importlib
import os
import site
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import chdir, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple
from weakref import WeakSet

import psutil

from instaparam_core.errors import InputError

WRITING = os.O_WRONLY | os.O_RDWR
OUR_PACKAGES = ("instaparam_core", "search_spaces", "sweep")
_LIBRARY_FOLDERS = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
_LIBRARIES = tuple(
    {f"{spell(folder)}{os.sep}" for folder in _LIBRARY_FOLDERS for spell in (str, os.path.realpath)}
)


class Read(NamedTuple):
    """A file that was opened for reading."""

    written: Path
    path: Path
    """The same, from the root."""


_imported: dict[Path, dict[str, ModuleType]] = defaultdict(dict)
_read_on_import: dict[str, set[Read]] = defaultdict(set)
"""By the file of the module that was being imported."""
_stamps: dict[Path, tuple[int, int] | None] = {}
_outdated: set[Path] = set()
_callers: dict[str, ModuleType] = {}
"""The modules that the caller imported, and that are hidden from the project which is running."""
_ever_imported: WeakSet[ModuleType] = WeakSet()
_roots: dict[str, tuple[ModuleType, Path | None]] = {}
_listeners: list[tuple["Project", set[Read]]] = []
"""The projects that have been entered, the innermost last."""


@dataclass(frozen=True)
class Project:
    folder: Path | None = None
    """Where modules are looked for first. None if no user's code is run."""
    is_working_directory: bool = False

    @contextmanager
    def entered(self) -> Iterator[set[Read]]:
        """Runs code as a script in the folder would. Gives the files that it reads, other than on import."""
        if (folder := self.folder) is None or (_listeners and _listeners[-1][0] == self):
            yield _listeners[-1][1] if folder else set()
            return
        own, hidden = _imported[folder], _take_out(_foreign_to(folder))
        _callers.update({name: module for name, module in hidden.items() if module not in _ever_imported})
        sys.modules.update(own)
        sys.path.insert(0, str(folder))
        before = list(sys.modules)
        try:
            with _listening(self) as read, chdir(folder) if self.is_working_directory else nullcontext():
                yield read
        finally:
            with suppress(ValueError):  # the code may have replaced the path
                sys.path.remove(str(folder))
            added = sys.modules.keys() - before
            roots = users_modules() if added else {}
            new = {name: sys.modules[name] for name in added if top_of(name) in roots}
            own |= new
            _ever_imported.update(new.values())
            _callers.clear()
            _stamps.update({file: _stamp(file) for module in new.values() for file in _files_behind(module)})
            _take_out(set(map(top_of, hidden)))
            sys.modules.update(hidden)

    def import_module(self, name: str) -> ModuleType:
        top, folder = top_of(name), self.folder
        with self.entered():
            root = root_of(getattr(sys.modules.get(top), "__spec__", None))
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

    def refresh(self, names: Collection[str]) -> None:
        """Has its modules imported again if any of their files has changed. A spec names `names`.

        The caller may hold the old ones, and reload them, so they stay in `sys.modules` outside any project.
        """
        importlib.invalidate_caches()
        with self.entered():
            roots = self._roots(names)
            modules = list(_modules_below(roots).values())
        if not any(_has_changed(file) for module in modules for file in _files_behind(module)):
            return
        _outdated.update(roots.values())
        for own in _imported.values():  # projects may share a package that is installed as editable
            for name in [name for name in own if own[name] in modules]:
                del own[name]
        for module in modules:
            _read_on_import.pop(str(_file(module)), None)
            with suppress(OSError, AttributeError, TypeError):  # it goes by whole seconds, and by size
                Path(module.__cached__).unlink()

    @contextmanager
    def afresh(self, names: Collection[str]) -> Iterator[dict[str, ModuleType]]:
        """Inside `entered`, puts its modules aside for a while, and gives them."""
        roots = self._roots(names)
        aside = _take_out(roots)
        try:
            yield aside
        finally:
            _take_out(roots)
            sys.modules.update(aside)

    def _roots(self, names: Collection[str]) -> dict[str, Path]:
        """Of its loaded modules, less the packages with an extension, which cannot be imported twice."""
        imported = self.imported()
        roots = {
            name: root
            for name, root in users_modules().items()
            if self.folder and (root.parent == self.folder or name in names or name in imported)
        }
        files = {name: str(_file(module)) for name, module in _modules_below(roots).items()}
        compiled = {top_of(name) for name, file in files.items() if file.endswith(tuple(EXTENSION_SUFFIXES))}
        return {name: root for name, root in roots.items() if name not in compiled}

    def imported(self) -> dict[str, Path]:
        """The users' modules that were first imported while it ran, each with its file or its folder."""
        modules = _imported[self.folder] if self.folder else {}
        return {
            name: root for name, m in modules.items() if "." not in name and (root := root_of(m.__spec__))
        }


def callers_copies() -> dict[str, ModuleType]:
    """Inside a project: the modules that the caller imported, and that it has imported again for itself."""
    return {
        name: held
        for name, held in _callers.items()
        if name in sys.modules and _file(held) == _file(sys.modules[name])
    }


def users_modules() -> dict[str, Path]:
    """The loaded top-level modules that are neither ours nor libraries, each with its file or its folder."""
    loaded = [(name, module) for name, module in sys.modules.copy().items() if "." not in name]
    for name, module in loaded:
        if name not in _roots or _roots[name][0] is not module:
            spec = getattr(module, "__dict__", {}).get("__spec__")  # any other way in wakes a lazy module
            _roots[name] = module, root_of(spec) if is_users(name, spec) else None
    return {name: root for name, _ in loaded if (root := _roots[name][1])}


def is_users(name: str, spec: ModuleSpec | None) -> bool:
    place = _place(spec)
    return bool(place) and not place.startswith(_LIBRARIES) and name not in (*OUR_PACKAGES, "__main__")


def root_of(spec: ModuleSpec | None) -> Path | None:
    """The file or the folder of a top-level module."""
    return Path(place) if (place := _place(spec)) else None


def read_on_import(file: Path) -> set[Read]:
    return _read_on_import.get(str(file), set())


def top_of(name: str) -> str:
    """The top-level module of `package.module`, or of `package.module:Class`."""
    return name.partition(":")[0].partition(".")[0]


def _place(spec: ModuleSpec | None) -> str:
    if spec is None:
        return ""
    return next(iter(spec.submodule_search_locations or ()), spec.has_location and spec.origin) or ""


def has_module(folder: Path, name: str) -> bool:
    return (folder / f"{name}.py").is_file() or any(folder.glob(f"{name}/*.py"))


def _foreign_to(folder: Path) -> set[str]:
    """The loaded modules that are outdated, belong to other projects, or would stand in for one of this."""
    return {
        name
        for name, root in users_modules().items()
        if (root in _outdated and sys.modules[name] is not _imported[folder].get(name))
        or (root.parent != folder and (name in _imported.get(root.parent, ()) or has_module(folder, name)))
    }


def _modules_below(tops: Collection[str]) -> dict[str, ModuleType]:
    starts = tuple(tops)
    return {n: m for n, m in sys.modules.copy().items() if n.startswith(starts) and top_of(n) in tops}


def _take_out(tops: Collection[str]) -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in _modules_below(tops)} if tops else {}


def _file(module: ModuleType) -> str | None:
    return getattr(module, "__file__", None)


def _files_behind(module: ModuleType) -> list[Path]:
    file = _file(module)
    return [Path(file), *(read.path for read in read_on_import(Path(file)))] if file else []


def _stamp(file: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        return file.stat().st_mtime_ns, file.stat().st_size
    return None


def _has_changed(file: Path) -> bool:
    """Of a module that the user imported, it is known only that this process began before that."""
    stamp = _stamp(file)
    if file in _stamps:
        return stamp != _stamps[file]
    return stamp is None or stamp[0] > 1e9 * psutil.Process().create_time()


@contextmanager
def _listening(project: Project) -> Iterator[set[Read]]:
    _hook_into_open()
    _listeners.append((project, read := set[Read]()))
    try:
        yield read
    finally:
        _listeners.pop()


@cache
def _hook_into_open() -> None:
    sys.addaudithook(_on_event)  # which cannot be taken back


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or not _listeners or isinstance(arguments[0], int) or arguments[2] & WRITING:
        return
    written = os.fsdecode(arguments[0])
    if written.startswith((*_LIBRARIES, "/proc/", "/sys/", "/dev/")) or written.endswith(".pyc"):
        return
    read, frame = Read(Path(written), Path(os.path.abspath(written))), sys._getframe(1)  # noqa: PTH100, SLF001
    if (
        frame.f_code.co_filename.startswith("<frozen importlib")
        or frame.f_globals.get("__name__") == "tokenize"
    ):
        return  # a module is being imported, or shown in a traceback
    while frame.f_back is not None and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    importing = getattr(frame.f_globals.get("__spec__"), "_initializing", False)
    (_read_on_import[frame.f_code.co_filename] if importing else _listeners[-1][1]).add(read)
