"""Finds the files of a user's method. Copies let a sweep directory or an export run wherever it is taken."""

from pathlib import Path

from instaparam_core.methods.loading import load_method, method_sources
from sweep.spec import Spec


def method_files(spec: Spec) -> dict[Path, bytes]:
    """The Python files that the method takes from its spec's folder, by their paths from there."""
    folder = spec.method_folder
    if folder is None:
        return {}
    load_method(spec.method, folder)
    sources = [source for source in method_sources(spec.method, folder) if source.parent == folder]
    return {
        file.relative_to(folder): file.read_bytes() for source in sources for file in _python_files(source)
    }


def _python_files(source: Path) -> list[Path]:
    if not source.is_dir():
        return [source] if source.suffix == ".py" else []
    if (source / "sweep.json").exists():  # a sweep directory inside the package holds copies already
        return []
    return [
        file for entry in sorted(source.iterdir()) if entry.name[0] != "." for file in _python_files(entry)
    ]
