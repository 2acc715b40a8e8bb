"""A job's own copy of a user's code, which no edit during the launch can reach."""

import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from instaparam_core.project import Read, top_of
from sweep.store.code import Code


class Workspace:
    """Each file lies at its own path, below `root`. On the driver's machine, all around them are links."""

    def __init__(self, code: Code, root: Path) -> None:
        assert code.folder is not None
        self._code, self._root = code, root
        self.folder = self._working_directory = self._write(code.folder, code.files)
        if code.working_directory and code.working_directory != code.folder:
            read = {path: content for path, content in code.files.items() if path.suffix != ".py"}
            self._working_directory = self._write(code.working_directory, read)
        self._homes: dict[str, str] = {}
        for folder, files in code.installed.items():
            self._homes |= dict.fromkeys(
                {top_of(path.parts[0]) for path in files}, str(self._write(folder, files))
            )
        if code.search_path:
            _link_the_rest(root, Path("/"))

    def enter(self) -> None:
        """For a process that runs nothing else."""
        os.chdir(self._working_directory)
        sys.path[:] = dict.fromkeys([*sys.path, *self._code.search_path])
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        """Finds the copy of an installed module, wherever the method points `sys.path`."""
        return PathFinder.find_spec(name, [self._homes[name]]) if name in self._homes else None

    def reached_by_links(self, read: Iterable[Read]) -> list[str]:
        """Those of these files that the copy lacks."""
        inside = (file.path for file in read if file.path.is_relative_to(self._root) and file.path.is_file())
        return sorted(
            {str(real) for path in inside if not (real := path.resolve()).is_relative_to(self._root)}
        )

    def with_real_paths(self, text: str) -> str:
        return text.replace(str(self._root), "")

    def _write(self, folder: Path, files: Mapping[Path, bytes]) -> Path:
        copy = self._root / folder.relative_to("/")
        copy.mkdir(parents=True, exist_ok=True)
        for path, content in files.items():
            (copy / path).parent.mkdir(parents=True, exist_ok=True)
            (copy / path).write_bytes(content)
        return copy


def _link_the_rest(copy: Path, original: Path) -> None:
    """So a method finds what was not copied, as it does under `train`."""
    copied = {entry.name: entry for entry in copy.iterdir()}
    for name, entry in copied.items():
        if entry.is_dir():
            _link_the_rest(entry, original / name)
    with suppress(OSError):  # it is not on this node, or cannot be listed
        for entry in original.iterdir():
            if entry.name not in copied and entry.name != "__pycache__":
                (copy / entry.name).symlink_to(entry)
