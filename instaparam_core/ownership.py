"""Whose a file or a module is: the user's, a library's, or ours. Nothing else decides that."""

import os
import site
import sysconfig
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import cast

OUR_PACKAGES = ("instaparam_core", "search_spaces", "sweep")
_FOLDERS_OF_PACKAGES = {"site-packages", "dist-packages"}
"""Known by name, since environment modules, Spack and Nix put those of other installations on the path."""
_FOLDERS_OF_OTHERS = tuple(
    f"{spell(folder)}{os.sep}"
    for folder in (
        sysconfig.get_path("stdlib"),
        *(str(Path(__file__).parents[1] / name) for name in OUR_PACKAGES),
        *site.getsitepackages(),
    )
    for spell in (str, os.path.realpath)
)


@cache
def is_users_file(file: str | Path) -> bool:
    """All that is neither ours, nor Python's, nor installed is the user's: also a notebook's cell.

    A package that was installed as editable lies where the user keeps it, and so is theirs.
    """
    place = os.path.join(file, "")  # noqa: PTH118 - so that a folder is inside itself
    is_installed = not _FOLDERS_OF_PACKAGES.isdisjoint(place.split(os.sep))  # noqa: PTH206
    return not (is_installed or place.startswith(("<frozen", *_FOLDERS_OF_OTHERS)))


def is_ours(module_name: str) -> bool:
    return top_of(module_name) in OUR_PACKAGES


def users_root(name: str, spec: ModuleSpec | None) -> Path | None:
    """The file or the folder of a top-level module of the user's that others can import. Otherwise None."""
    root = None if is_ours(name) or name == "__main__" else root_of(spec)
    return root if root and is_users_file(root) else None


def root_of(spec: ModuleSpec | None) -> Path | None:
    """The file or the folder of a top-level module."""
    if spec is None:
        return None
    place = _as_text(next(iter(spec.submodule_search_locations or ()), spec.has_location and spec.origin))
    return Path(os.path.normpath(place)) if place else None


def spec_of(module: object) -> ModuleSpec | None:
    """Of an entry of `sys.modules`, which may be any object."""
    spec = _namespace(module).get("__spec__")
    return spec if isinstance(spec, ModuleSpec) else None


def file_of(module: object) -> str:
    """Of an entry of `sys.modules`. It is empty if there is none."""
    return _as_text(_namespace(module).get("__file__"))


def top_of(name: str) -> str:
    """The top-level module of `package.module`, or of `package.module:Class`."""
    return name.partition(":")[0].partition(".")[0]


def _namespace(module: object) -> Mapping[str, object]:
    """Asking a lazy module for any attribute, even `__dict__`, may run its imports, and those may fail."""
    with suppress(AttributeError, TypeError):
        return cast(Mapping[str, object], object.__getattribute__(module, "__dict__"))
    return {}


def _as_text(place: object) -> str:
    """Python gives a module's places as text, but libraries put other things there: transformers a Path."""
    return os.fsdecode(place) if isinstance(place, str | os.PathLike) else ""
