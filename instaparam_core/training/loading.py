"""Finds the Learner that a spec's `method` names."""

import importlib
import inspect
import re
import sys
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from pydantic import BaseModel

from instaparam_core.errors import InputError
from instaparam_core.learner import Learner
from instaparam_core.methods import BUILT_IN

OUR_PACKAGES = ("instaparam_core", "search_spaces", "sweep")


def load_method(
    method: str, folder: Path | None = None, params: Mapping[str, object] | None = None
) -> type[Learner]:
    """The class behind a built-in name or `module:Class`.

    Its module is looked for in `folder` first, and so is any that `params` name, such as a backbone's.
    """
    modules_beside((params or {}).values(), folder)
    if method in BUILT_IN:
        return _built_in(f"instaparam_core.methods.{method}")
    module_name, _, class_name = method.partition(":")
    if folder is not None:
        _prefer_folder(module_name.partition(".")[0], folder)
    try:
        module = importlib.import_module(module_name)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
            raise InputError(
                f"there is no module {module_name}. Put its file beside the spec, or install its package."
            ) from error
        raise InputError(f"importing {module_name} raised {type(error).__name__}: {error}") from error

    found = getattr(module, class_name, None)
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


def modules_beside(values: Iterable[object], folder: Path | None) -> set[str]:
    """Makes importable the modules in `folder` that parameters name as `module:name`, and lists them."""
    if folder is None:
        return set()
    references = (re.fullmatch(r"(\w+)[\w.]*:\w+", value) for value in values if isinstance(value, str))
    names = {reference[1] for reference in references if reference}
    found = {name for name in names if (folder / f"{name}.py").is_file() or any(folder.glob(f"{name}/*.py"))}
    for name in found:
        _prefer_folder(name, folder)
    return found


def own_module(method: str) -> set[str]:
    """The top-level module of a user's method. A built-in method has none."""
    return set() if method in BUILT_IN else {method.partition(":")[0].partition(".")[0]}


def method_sources(own: Collection[str], folder: Path | None) -> list[Path]:
    """The files and packages that loaded modules need elsewhere: theirs, and their imports from `folder`."""
    if not own:
        return []
    roots = {name: _root(name) for name in list(sys.modules) if "." not in name and name != "__main__"}
    return sorted(
        root
        for name, root in roots.items()
        if root is not None and name not in OUR_PACKAGES and (name in own or root.parent == folder)
    )


def _built_in(module: str) -> type[Learner]:
    """The one Learner that is defined in a module or below it. One that it imports does not count."""
    [learner] = (
        kind
        for _, kind in inspect.getmembers(importlib.import_module(module), inspect.isclass)
        if issubclass(kind, Learner) and f"{kind.__module__}.".startswith(f"{module}.")
    )
    return learner


def _root(name: str) -> Path | None:
    """The file or the folder of an imported top-level module."""
    spec = getattr(sys.modules.get(name), "__spec__", None)
    if spec is None:
        return None
    if spec.submodule_search_locations:
        return Path(next(iter(spec.submodule_search_locations)))
    return Path(spec.origin) if spec.has_location else None


_preferred_folders: set[Path] = set()


def _prefer_folder(name: str, folder: Path) -> None:
    """Makes `import name` find the copy in `folder`, even after another spec's module of that name."""
    if not ((folder / f"{name}.py").is_file() or (folder / name).is_dir()):
        return
    sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]
    importlib.invalidate_caches()
    root = _root(name)
    _preferred_folders.add(folder)
    if root is not None and root.parent != folder:
        if root.parent not in _preferred_folders or name in OUR_PACKAGES:
            raise InputError(f"the name {name} is taken by the module at {root}. Rename your file.")
        for loaded in [key for key in sys.modules if key.partition(".")[0] == name]:
            del sys.modules[loaded]
