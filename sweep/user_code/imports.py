"""Follows import statements to a user's modules, without running them."""

import ast
import os
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from instaparam_core.ownership import top_of
from instaparam_core.project import has_module
from sweep.user_code.files import python_files
from sweep.user_code.named_files import Names

LEVELS_UP = 2
"""How many folders up a path may start that is not spelled out, as `Path(__file__).parents[1]` is not."""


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


class ImportSearch:
    """Collects all the modules of the user's that some modules or files lead to.

    `find` looks a top-level module up as the program would. It returns the module's file or folder, or
    several if the program may take any of them. For a library it returns none, and None if it finds nothing.
    The module is then sought in the folders that the code itself may add to `sys.path`.
    """

    def __init__(
        self,
        folder: Path,
        find: Callable[[str], Sequence[Path] | None],
        *,
        values: Collection[str] = (),
        data_function: str = "",
        skips: Callable[[Path], bool] = lambda _: False,
    ) -> None:
        """`values` are the spec's strings, which a computed import may use. `skips` files are not read."""
        self.names: set[str] = set()
        """All the top-level modules that are imported, also the libraries."""
        self.roots: dict[str, Sequence[Path]] = {}
        """By name, the files or folders of those that are the user's."""
        self.off_the_path: list[Path] = []
        """The roots that only the code's own additions to `sys.path` lead to."""
        self.sources: dict[Path, Source] = {}
        self._folder, self._find, self._skips = folder, find, skips
        self._values, self._data_function = values, data_function
        self._added_folders: dict[Path, None] = {}
        self._not_found: set[str] = set()

    def follow(self, names: Iterable[str], files: Iterable[Path] = ()) -> None:
        waiting = [*sorted(names), *(name for file in files for name in self._read(file))]
        for name in waiting:  # which grows
            if name in self.names and name not in self._not_found:
                continue
            self.names.add(name)
            if roots := self._roots_of(name):
                self.roots[name] = roots
                waiting += [
                    more for root in roots for file in python_files(root) for more in self._read(file)
                ]

    def _roots_of(self, name: str) -> Sequence[Path]:
        if name not in self._not_found and (roots := self._find(name)) is not None:
            return roots
        self._not_found.add(name)
        for folder in self._added_folders:
            if has_module(folder, name) and (root := module_in(folder, name)):
                self._not_found.remove(name)
                self.off_the_path.append(root)
                return [root]
        return []

    def _read(self, file: Path) -> list[str]:
        """Returns the modules to look up next."""
        if file in self.sources or self._skips(file):
            return []
        self.sources[file] = source = read_source(file.read_bytes(), self._data_function)
        names = set(source.imports)
        if source.computes_imports:
            words = filter(str.isidentifier, map(top_of, source.strings.union(self._values)))
            names |= {word for word in words if has_module(self._folder, word)}
        if source.extends_path:
            self._added_folders |= dict.fromkeys(self._folders_named_in(file, source))
            names |= self._not_found
        return sorted(names)

    def _folders_named_in(self, file: Path, source: Source) -> list[Path]:
        """A path may be one string, such as "../lib", or be joined from several."""
        names = Names(source.strings)
        near = [self._folder, *file.parents[: LEVELS_UP + 1], *self._folder.parents[:LEVELS_UP]]
        starts = list(dict.fromkeys([*near, *names.other_folders]))
        whole = (Path(os.path.normpath(start / text)) for start in near for text in sorted(source.strings))
        joined = (path for start in starts for path in names.below(start))
        return [path for path in (*starts, *whole, *joined) if os.path.isdir(path)]  # noqa: PTH112 - never raises


def module_in(folder: Path, name: str) -> Path | None:
    """As Python chooses: a package, or else a file, or else a folder without __init__.py."""
    package, file = folder / name, folder / f"{name}.py"
    if not name.isidentifier():
        return None
    if file.is_file() and not (package / "__init__.py").is_file():
        return file
    return package if python_files(package) else None
