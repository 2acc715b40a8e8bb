"""A worker's own copy of a user's code, which no edit during the launch can reach."""

import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from sweep.store.code import Code


class Workspace:
    """Each file lies at its own path, below `root`. On the driver's machine, all around them are links."""

    def __init__(self, code: Code, root: Path) -> None:
        assert code.folder is not None
        self.code = code
        self._root = root
        self.folder = self._write(code.folder, code.files)
        self._installed = [str(self._write(folder, files)) for folder, files in code.installed.items()]
        if code.search_path:
            _link_the_rest(root, Path("/"))

    def enter(self) -> None:
        """For a process that runs nothing else."""
        os.chdir(self.folder)
        sys.path[:] = dict.fromkeys([*self._installed, *sys.path, *self.code.search_path])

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
