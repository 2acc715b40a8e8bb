"""Reads what a user's modules import and which strings they hold, without running them."""

import ast
import json
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from importlib.machinery import EXTENSION_SUFFIXES, PathFinder
from importlib.metadata import PathDistribution
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from instaparam_core.project import OUR_PACKAGES, is_users, root_of, top_of
from sweep.store.folder import COMPARISON_MANIFEST, SWEEP_MANIFEST

_MARKS_OF_OTHER_FOLDERS = (SWEEP_MANIFEST, COMPARISON_MANIFEST, "pyvenv.cfg", "conda-meta")
"""A folder with one of these is a sweep, a comparison or a virtual environment."""


class Source(NamedTuple):
    """What a Python file says."""

    imports: set[str]
    """Top-level modules, also those that it imports inside functions."""
    strings: set[str]
    """An f-string such as f"weights/{name}.pt" also counts as the pattern weights/*.pt."""
    computes_imports: bool
    """Whether it calls `import_module`, so that any of its strings may name a module."""
    extends_path: bool
    """Whether it uses `sys.path`, so that its modules may lie in any folder that it names."""


@lru_cache(maxsize=10_000)  # each cell of a comparison asks again
def read_source(text: bytes, data_function: str = "") -> Source:
    """The strings in `data_function` and under `if __name__ == "__main__"` are left out: no run uses them."""
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError):  # a package may hold files that are never imported
        tree = ast.parse("")
    imports, strings = set(), set()
    for statement in tree.body:
        is_main = isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'"
        is_unused = is_main or getattr(statement, "name", None) == data_function
        for node in ast.walk(statement):
            match node:
                case ast.Import(names=aliases):
                    imports |= {top_of(alias.name) for alias in aliases}
                case ast.ImportFrom(module=str(module), level=0):
                    imports.add(top_of(module))
                case ast.Constant(str(string)) if not is_unused:
                    strings.add(string)
                case ast.JoinedStr(parts) if not is_unused:
                    strings.add("".join(str(p.value) if isinstance(p, ast.Constant) else "*" for p in parts))
    return Source(imports, strings, b"import_module" in text or b"__import__" in text, b"sys.path" in text)


def users_root(name: str, folder: Path, *, is_the_method: bool) -> Path | None:
    """The file or folder of a top-level module, as a script in `folder` finds it. None for a library.

    An installed package is the user's if it holds the method, or was installed from source.
    """
    with suppress(ImportError, ValueError):
        found = PathFinder.find_spec(name, [str(folder), *sys.path]) or find_spec(name)
        is_installed = name not in OUR_PACKAGES and (is_the_method or name in _installed_from_source())
        return root_of(found) if is_users(name, found) or is_installed else None
    return None


@cache
def _installed_from_source() -> set[str]:
    """What pip or uv has installed from a folder or a repository, of which they keep a record (PEP 610)."""
    names = set()
    for record in (file for folder in sys.path for file in Path(folder).glob("*.dist-info/direct_url.json")):
        package = PathDistribution(record.parent)
        from_source = json.loads(record.read_bytes()).keys() & {"dir_info", "vcs_info"}
        if from_source and (package.read_text("INSTALLER") or "").strip() != "conda":
            names |= {top_of(file.parts[0]) for file in package.files or ()}
    return names


def python_files(root: Path) -> list[Path]:
    return [file for file in files_of(root) if file.suffix == ".py"]


def compiled_files(root: Path) -> list[Path]:
    return [file for file in files_of(root) if file.name.endswith(tuple(EXTENSION_SUFFIXES))]


def files_of(source: Path) -> Iterator[Path]:
    """A file, or those in a folder that are not hidden."""
    if source.is_file():
        yield source
    elif source.is_dir() and may_hold_code(source):
        for entry in sorted(source.iterdir()):
            if not entry.name.startswith("."):
                yield from files_of(entry)


def may_hold_code(folder: Path) -> bool:
    marked = any((folder / name).exists() for name in _MARKS_OF_OTHER_FOLDERS)
    return not marked and folder.name != "__pycache__"
