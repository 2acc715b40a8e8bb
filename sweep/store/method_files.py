"""Finds the files of a user's method. Copies let a sweep directory or an export run wherever it is taken."""

import ast
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from instaparam_core.training.loading import (
    OUR_PACKAGES,
    load_method,
    method_sources,
    modules_beside,
    own_module,
)
from search_spaces import Choice
from sweep.spec import Spec
from sweep.store.folder import COMPARISON_MANIFEST, SWEEP_MANIFEST


def method_files(spec: Spec) -> dict[Path, bytes]:
    """The Python files that have been imported from the spec's folder, by their paths from there."""
    folder = spec.method_folder
    if folder is None:
        return {}
    load_method(spec.method, folder)
    sources = method_sources(_own_modules(spec), folder)
    return _contents([source for source in sources if source.parent == folder], folder)


def named_files(spec: Spec) -> dict[Path, bytes]:
    """The same among several methods, where only what this one's import statements lead to is its own."""
    folder, names = spec.method_folder, sorted(_own_modules(spec))
    if folder is None:
        return {}
    sources = []
    for name in names:  # which grows
        for source in (folder / f"{name}.py", folder / name):
            if name not in OUR_PACKAGES and files_of(source):
                sources.append(source)
                names += set(_imported_by(source)) - set(names)
    return _contents(sources, folder)


def _own_modules(spec: Spec) -> set[str]:
    """That of the method, and any beside the spec that a parameter names, such as a backbone's."""
    choices = (value for entry in spec.space.values() if isinstance(entry, Choice) for value in entry.choices)
    return own_module(spec.method) | modules_beside([*spec.params.values(), *choices], spec.method_folder)


def _contents(sources: Iterable[Path], folder: Path) -> dict[Path, bytes]:
    files = (file for source in sources for file in files_of(source) if file.suffix == ".py")
    return {file.relative_to(folder): file.read_bytes() for file in files}


def _imported_by(source: Path) -> Iterator[str]:
    for file in files_of(source):
        with suppress(SyntaxError, ValueError):  # a package may hold files that are never imported
            for node in ast.walk(ast.parse(file.read_bytes() if file.suffix == ".py" else "")):
                if isinstance(node, ast.Import):
                    yield from (alias.name.partition(".")[0] for alias in node.names)
                elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                    yield node.module.partition(".")[0]


def files_of(source: Path) -> list[Path]:
    """A module's file, or those of a package that are not hidden."""
    if not source.is_dir():
        return [source] if source.is_file() else []
    if any((source / name).exists() for name in (SWEEP_MANIFEST, COMPARISON_MANIFEST)):  # it holds copies
        return []
    entries = (e for e in sorted(source.iterdir()) if e.name[0] != "." and e.name != "__pycache__")
    return [file for entry in entries for file in files_of(entry)]
