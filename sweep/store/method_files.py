"""Finds the files of a user's method. Copies let a sweep directory or an export run wherever it is taken."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from instaparam_core.training.loading import load_method, method_sources, modules_beside, own_module
from search_spaces import Choice
from sweep.spec import Spec


def method_files(spec: Spec, *, among_others: bool = False) -> dict[Path, bytes]:
    """The Python files that a method and its backbone take from the spec's folder, by their paths there.

    They are those that have been imported. `among_others` says that other methods from that folder have
    been too, so only what this one's import statements lead to counts.
    """
    folder = spec.method_folder
    if folder is None:
        return {}
    load_method(spec.method, folder)
    choices = (value for entry in spec.space.values() if isinstance(entry, Choice) for value in entry.choices)
    own = own_module(spec.method) | modules_beside([*spec.params.values(), *choices], folder)
    sources = {source.stem: source for source in method_sources(own, folder) if source.parent == folder}
    wanted = [name for name in sources if name in own or not among_others]
    for name in wanted:  # which grows
        wanted += sources.keys() & set(_imported_by(sources[name])) - set(wanted)
    files = (file for name in wanted for file in files_of(sources[name]) if file.suffix == ".py")
    return {file.relative_to(folder): file.read_bytes() for file in files}


def _imported_by(source: Path) -> Iterator[str]:
    for file in files_of(source):
        with suppress(SyntaxError, ValueError):  # a package may hold files that are never imported
            for node in ast.walk(ast.parse(file.read_bytes() if file.suffix == ".py" else "")):
                if isinstance(node, ast.Import):
                    yield from (alias.name.partition(".")[0] for alias in node.names)
                elif isinstance(node, ast.ImportFrom) and node.module:
                    yield node.module.partition(".")[0]


def files_of(source: Path) -> list[Path]:
    """A module's file, or those of a package that are not hidden."""
    if not source.is_dir():
        return [source] if source.is_file() else []
    if (source / "sweep.json").exists():  # a sweep directory inside the package holds copies already
        return []
    entries = (e for e in sorted(source.iterdir()) if e.name[0] != "." and e.name != "__pycache__")
    return [file for entry in entries for file in files_of(entry)]
