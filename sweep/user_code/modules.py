"""Follows a spec to the user's modules, by their import statements and without running them."""

import importlib.util
import sys
from collections.abc import Iterator
from pathlib import Path

from instaparam_core.project import has_module, is_installed, top_of
from sweep.spec import Spec
from sweep.spec.document import strings_in
from sweep.user_code.imports import python_files, read_source, users_root
from sweep.user_code.named_files import Names
from sweep.user_code.notebook_code import generated_folders

LEVELS_UP = 2
"""How far above the spec a path may start that is not spelled out, as `Path(__file__).parents[1]` is not."""


class Modules:
    """The user's modules that a spec leads to, and the strings that runs may find in them."""

    def __init__(self, spec: Spec, folder: Path) -> None:
        importlib.invalidate_caches()
        script = getattr(sys.modules["__main__"], "__file__", None)
        self.folder, self._spec = folder, spec
        self.homes = [folder, *generated_folders(), *([Path(script).resolve().parent] if script else [])]
        """The folders whose modules are copied."""
        self.roots: dict[str, Path] = {}
        """By name, the file or folder of each top-level module."""
        self.off_the_path: list[Path] = []
        """The roots that only the code's own additions to `sys.path` lead to."""
        self._values = set(strings_in([*spec.params.values(), *spec.choices, *spec.search.enqueue]))
        self._strings, self._library_strings = set(self._values), set[str]()
        listed = (Path(name) for name in spec.files if name.endswith(".py") and "/" not in name)
        self.imports = self._follow(spec.modules | {file.stem for file in listed})
        """All top-level modules that the method leads to, those of libraries too."""
        self.names = Names(self._strings, self._values | spec.modules)
        self.names_with_libraries = Names(self._strings | self._library_strings, self._values | spec.modules)
        """For files that are not copied. A library that names config.json must not export the user's."""
        # What only the data function names is the data set, which is no part of the code.
        self._follow({top_of(spec.data.source)} if spec.data.function else set())

    def home_of(self, path: Path) -> Path | None:
        below = (home for home in self.homes if path.is_relative_to(home) and not is_installed(path))
        return max(below, key=lambda home: len(home.parts), default=None)

    def copied_files(self, root: Path) -> Iterator[tuple[Path, Path]]:
        """Each with its path in a copy."""
        if home := self.home_of(root):
            yield from ((file.relative_to(home), file) for file in python_files(root))

    def _follow(self, modules: set[str]) -> list[str]:
        names, elsewhere = sorted(modules), list[Path]()
        for name in names:  # which grows
            root = users_root(name, self.folder, is_the_method=name == top_of(str(self._spec.method)))
            if root is None and (root := _module_in(elsewhere, name)):
                self.off_the_path.append(root)
            if root is None or name in self.roots:
                continue
            self.roots[name], is_own = root, name in modules or self.home_of(root)
            for file in python_files(root):
                source = read_source(file.read_bytes(), self._spec.data.source.partition(":")[2])
                (self._strings if is_own else self._library_strings).update(source.strings)
                imports = set(source.imports)
                if source.computes_imports:
                    words = filter(str.isidentifier, map(top_of, source.strings | self._values))
                    imports |= {word for word in words if has_module(self.folder, word)}
                if source.extends_path:
                    named = Names(source.strings)
                    starts = [self.folder, *self.folder.parents[:LEVELS_UP], *named.other_folders]
                    elsewhere += [*starts, *(p for start in starts for p in named.below(start) if p.is_dir())]
                names += sorted(imports - set(names))
        return names


def _module_in(folders: list[Path], name: str) -> Path | None:
    """Of a module that is not on the path."""
    if not folders or name in sys.modules or importlib.util.find_spec(name):
        return None
    folder = next((folder for folder in folders if has_module(folder, name)), None)
    return folder and (folder / name if (folder / name).is_dir() else folder / f"{name}.py")
