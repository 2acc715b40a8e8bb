"""Which files are a script's code. It runs where it lies, so they are not copied, but edits are noticed."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, pairwise
from pathlib import Path

from pathspec import GitIgnoreSpec

from instaparam_core.errors import InputError
from instaparam_core.project import has_module, top_of
from sweep.spec.script import Script
from sweep.user_code.imports import files_of, python_files, read_source
from sweep.user_code.libraries import library_versions, search_path_of
from sweep.user_code.modules import LEVELS_UP
from sweep.user_code.nearby_files import files_below

_OF_A_SHELL = ("", ".sh", ".bash", ".zsh")
_PROGRAMS = (".py", ".sh", ".bash", ".zsh", ".r", ".jl", ".lua", ".m")
_SETTINGS = (".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".gin", ".jsonnet")
WEIGHTS = (".pt", ".pth", ".ckpt", ".safetensors")
_TABLES_AND_WEIGHTS = (".csv", ".tsv", ".jsonl", *WEIGHTS)
_NEVER_READ = (".log", ".out", ".err", ".db", ".png", ".svg", ".pdf", ".html", ".md", ".tex", ".aux")
_OF_A_SPEC = (rb"\bmethod\b", rb"\bcommand\b", rb"(?<!\$)\{split\}", rb"(?<!\$)\{seed\}")
"""Hydra's settings may have ${seed} and ${split}."""
_MOST_LISTED, _MOST_NEARBY = 20_000, 1000
_LARGEST_BYTES = 10**6
"""A larger file is taken for data."""


@dataclass(frozen=True)
class ScriptFiles:
    """All by their paths from the script's folder."""

    folder: Path
    sources: dict[str, Path] = field(default_factory=dict)
    programs: frozenset[str] = frozenset()
    """Those that it cannot have written itself: source files, and what `files` lists."""
    named: frozenset[str] = frozenset()
    """Those that it is likely to read: the command or the code names them, or they are settings."""
    nearby: frozenset[str] = frozenset()
    """Those that no command or import leads to. They count only because they lie in its folder."""
    libraries: dict[str, str] = field(default_factory=dict)


def script_files(script: Script, listed: Sequence[str], ignored: GitIgnoreSpec) -> ScriptFiles:
    folder = Path(script.folder).expanduser()
    if not folder.is_dir():
        return ScriptFiles(folder)
    if missing := [name for name in listed if not (folder / name).exists()]:
        raise InputError(f"files: there is no {folder / missing[0]}.")
    own = [file for name in listed for file in files_of(folder / name)]
    trail = _Trail(script, folder, own, ignored)
    spelled = set(re.findall(r"[\w.-]+", " ".join([script.command, *trail.texts])))

    def is_named(file: Path) -> bool:
        return file.suffix in _SETTINGS or (file.name in spelled and file.suffix not in _TABLES_AND_WEIGHTS)

    # The likeliest go first, so that no amount of data or of outputs crowds them out.
    around = files_below([folder], ignored, _MOST_LISTED)
    around.sort(key=lambda file: not (is_named(file) or file.suffix.lower() in _PROGRAMS))
    kept = islice(filter(_may_be_read, around), _MOST_NEARBY)
    nearby = {name: file for file in kept if (name := _name_of(file, folder)) not in trail.found}
    sources = trail.found | nearby
    programs = {name for name, file in sources.items() if file.suffix.lower() in _PROGRAMS or file in own}
    named = {name for name, file in sources.items() if is_named(file)}
    sources_of_python = (read_source(file.read_bytes()) for file in sources.values() if file.suffix == ".py")
    imports = trail.modules.union(*(source.imports for source in sources_of_python))
    path = search_path_of(script.words, trail.called, folder) if imports else []
    libraries = library_versions(imports, path)
    return ScriptFiles(folder, sources, frozenset(programs), frozenset(named), frozenset(nearby), libraries)


class _Trail:
    """The files that are listed or in the command, and those that these import or call."""

    def __init__(self, script: Script, folder: Path, listed: Sequence[Path], ignored: GitIgnoreSpec) -> None:
        self.found: dict[str, Path] = {}
        self.texts: list[str] = []
        """Of the programs and settings among them."""
        self.called: list[str] = []
        """The words of the shell scripts."""
        self.modules = {top_of(word) for before, word in pairwise(script.words) if before == "-m"}
        self._folder = folder
        self._added: list[Path] = []
        """The folders that the code may put on `sys.path`."""
        waiting = [*self._named(script.words, [folder]), *listed]
        self._homes = [*dict.fromkeys([folder, *(file.parent for file in waiting)])]
        while waiting:
            name = _name_of(file := waiting.pop(), folder)
            if name not in self.found and not (file.is_relative_to(folder) and ignored.match_file(name)):
                self.found[name] = file
                waiting += self._follow(file)

    def _follow(self, file: Path) -> Iterator[Path]:
        is_text = file.suffix.lower() in (*_OF_A_SHELL, *_PROGRAMS, *_SETTINGS) and _is_small(file)
        self.texts.append(text := file.read_text(errors="replace") if is_text else "")
        if file.suffix == ".py":
            source = read_source(file.read_bytes())
            if source.extends_path:
                starts = [self._folder, *file.parents[: LEVELS_UP + 1]]
                places = [Path(start, word) for start in starts for word in sorted({"", *source.strings})]
                self._added += dict.fromkeys(Path(os.path.normpath(p)) for p in places if os.path.isdir(p))  # noqa: PTH112
            for module in sorted(source.imports - self.modules):
                added = [home for home in self._added if has_module(home, module)][:1]
                yield from [*_files_of_module(module, self._homes)] or _files_of_module(module, added)
                self.modules.add(module)
        elif file.suffix in _OF_A_SHELL:
            self.called += (words := re.findall(r"[\w./-]+", text))
            called = [*self._named(words, [self._folder, file.parent])]
            self._homes += {each.parent for each in called} - {*self._homes}
            yield from called

    def _named(self, words: Sequence[str], homes: Sequence[Path]) -> Iterator[Path]:
        for before, word in pairwise(["", *words]):
            if before == "-m":
                yield from _files_of_module(top_of(word), homes)
            for file in (Path(os.path.normpath(home / word.rpartition("=")[2])) for home in homes):
                # A file elsewhere that has no suffix is a program of the system's, such as the interpreter.
                is_ours = file.is_relative_to(self._folder) or file.suffix.strip(".0123456789")
                if is_ours and file.suffix not in (*_NEVER_READ, *_TABLES_AND_WEIGHTS) and _is_small(file):
                    yield file


def _may_be_read(file: Path) -> bool:
    """Not a log, a document or an empty file, nor the spec or the program that launches the sweep."""
    launcher = getattr(sys.modules["__main__"], "__file__", None)
    if file.suffix in (*_NEVER_READ, ".ipynb") or not _is_small(file) or not os.access(file, os.R_OK):
        return False
    content = file.read_bytes()
    is_a_spec = file.suffix != ".py" and all(re.search(part, content) for part in _OF_A_SPEC)
    return bool(content) and not is_a_spec and file != Path(launcher or "/").absolute()


def _name_of(file: Path, folder: Path) -> str:
    return str(file.relative_to(folder) if file.is_relative_to(folder) else file)


def _files_of_module(name: str, homes: Sequence[Path]) -> Iterator[Path]:
    for home in homes if name.isidentifier() else ():
        yield from python_files(home / f"{name}.py") or python_files(home / name)


def _is_small(file: Path) -> bool:
    return os.path.isfile(file) and file.stat().st_size <= _LARGEST_BYTES  # noqa: PTH113 - never raises
