"""A run's own copy of a user's code, which no edit during the launch can reach."""

import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from sweep.process.child import Child, Result
from sweep.spec import RunSpec
from sweep.user_code import placeholders
from sweep.user_code.code import Code


class Workspace:
    """Each file lies at its own absolute path below `root`, so that paths such as ../lib keep working."""

    def __init__(self, code: Code, root: Path) -> None:
        assert code.folder is not None
        self._root = root
        self.folder = self._write(code.folder, code.files)
        listed = {Path(name): code.files[Path(name)] for name in code.listed}
        self._working_directory = self._write(code.working_directory or code.folder, listed)
        self._write(Path("/"), code.installed)
        self._module_folders = {name: self._copy_of(folder) for name, folder in code.module_folders.items()}
        self._search_path = code.search_path
        self._original = code.folder
        for path in code.links if code.search_path else ():  # another machine has none of them
            self._link(path)
        for file in code.left_out:
            placeholders.write(self._copy_of(file))

    def enter(self) -> None:
        """For a process that runs nothing else. It can no longer import from the user's own folder."""
        os.chdir(self._working_directory)
        entries = dict.fromkeys([*sys.path, *self._search_path])
        sys.path[:] = [entry for entry in entries if Path(entry) != self._original]
        sys.meta_path.insert(0, self)
        placeholders.refuse_reading(self.with_real_paths)

    def call(
        self, function: Callable[..., Result], run: RunSpec, *, quiet: bool, **limits: float | None
    ) -> Result:
        """Calls `function(run)` in a new child process, in this copy. `limits` are those of `Child.call`."""
        with closing(Child(quiet=quiet)) as child:
            child.call(self.enter)
            return child.call(partial(function, run.changed(method_folder=self.folder)), **limits)

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        """Finds the copy of a module, wherever the method points `sys.path`."""
        folder = self._module_folders.get(name)
        return PathFinder.find_spec(name, [str(folder)]) if folder else None

    def with_real_paths(self, text: str) -> str:
        return text.replace(str(self._root), "")

    def copies(self, name: str) -> list[Path]:
        """Where the copy has a listed file."""
        return [self.folder / name, self._working_directory / name]

    def _link(self, path: Path) -> None:
        self._copy_of(path if path.is_dir() else path.parent).mkdir(parents=True, exist_ok=True)
        if path.is_file():
            with suppress(FileExistsError):
                self._copy_of(path).symlink_to(path)

    def _copy_of(self, path: Path) -> Path:
        return self._root / path.relative_to("/")

    def _write(self, folder: Path, files: Mapping[Path, bytes]) -> Path:
        self._copy_of(folder).mkdir(parents=True, exist_ok=True)
        for path, content in files.items():
            if not (copy := self._copy_of(folder / path)).exists():
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(content)
        return self._copy_of(folder)


@contextmanager
def temporary_workspace(code: Code) -> Iterator[Workspace]:
    with tempfile.TemporaryDirectory(prefix="instaparam-copy-") as scratch:
        yield Workspace(code, Path(scratch).resolve())


def call_in_a_copy(code: Code, function: Callable[..., Result], run: RunSpec, *, quiet: bool) -> Result:
    """Calls `function(run)` as a trial would run. Without a user's code, that is in this process."""
    if code.folder is None:
        return function(run)
    with temporary_workspace(code) as workspace:
        return workspace.call(function, run, quiet=quiet)
