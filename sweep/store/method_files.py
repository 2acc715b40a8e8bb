"""Finds the files of a user's method. Copies let a sweep directory or an export run wherever it is taken."""

from pathlib import Path

from instaparam_core.training.loading import load_method, method_sources
from sweep.spec import Spec


def method_files(spec: Spec) -> dict[Path, bytes]:
    """The Python files that the method takes from its spec's folder, by their paths from there."""
    folder = spec.method_folder
    if folder is None:
        return {}
    load_method(spec.method, folder)
    sources = [source for source in method_sources(spec.method, folder) if source.parent == folder]
    files = (file for source in sources for file in files_of(source) if file.suffix == ".py")
    return {file.relative_to(folder): file.read_bytes() for file in files}


def files_of(source: Path) -> list[Path]:
    """A module's file, or those of a package that are not hidden."""
    if not source.is_dir():
        return [source] if source.is_file() else []
    if (source / "sweep.json").exists():  # a sweep directory inside the package holds copies already
        return []
    entries = (e for e in sorted(source.iterdir()) if e.name[0] != "." and e.name != "__pycache__")
    return [file for entry in entries for file in files_of(entry)]
