"""Which files are a script's code. It runs where it lies, so they are not copied, but edits are noticed."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from pathlib import Path

from pathspec import GitIgnoreSpec

from instaparam_core.ownership import top_of
from sweep.spec.script import Script
from sweep.store.code_record import file_digest
from sweep.user_code.code import Code
from sweep.user_code.files import files_below, ignored_in, listed_files
from sweep.user_code.imports import ImportSearch, module_in, read_source
from sweep.user_code.libraries import library_versions, search_path_of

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


def script_code(script: Script, listed: Sequence[str]) -> Code:
    """`listed` are the spec's `files`."""
    folder = Path(script.folder).expanduser()
    if not folder.is_dir():
        return Code(home=folder, listed=tuple(listed), runs_in_place=True)
    ignored = ignored_in(folder)
    own = [file for name in listed for file in listed_files(folder, name)]
    reached = _ReachedFiles(script, folder, own, ignored)
    spelled = set(re.findall(r"[\w.-]+", " ".join([script.command, *map(_text_of, reached.found.values())])))

    def is_named(file: Path) -> bool:
        return file.suffix in _SETTINGS or (file.name in spelled and file.suffix not in _TABLES_AND_WEIGHTS)

    # The likeliest go first, so that no amount of data or of outputs crowds them out.
    around = files_below([folder], ignored, _MOST_LISTED)
    around.sort(key=lambda file: not (is_named(file) or file.suffix.lower() in _PROGRAMS))
    kept = islice(filter(_may_be_read, around), _MOST_NEARBY)
    nearby = {name: file for file in kept if (name := _name_of(file, folder)) not in reached.found}
    sources = reached.found | nearby
    programs = {name for name, file in sources.items() if file.suffix.lower() in _PROGRAMS or file in own}
    sources_of_python = (read_source(file.read_bytes()) for file in sources.values() if file.suffix == ".py")
    imports = reached.modules.union(*(source.imports for source in sources_of_python))
    path = search_path_of(script.words, reached.shell_words, folder) if imports else []
    return Code(
        home=folder,
        sources=sources,
        digests={name: file_digest(file) for name, file in sources.items()},
        programs=frozenset(programs),
        nearby=frozenset(nearby),
        likely_read=frozenset(name for name, file in sources.items() if is_named(file)),
        named_by_the_spec=frozenset(listed),
        libraries=library_versions(imports, path),
        runs_in_place=True,
        listed=tuple(listed),
    )


class _ReachedFiles:
    """The files that are listed or in the command, and those that these call or import."""

    def __init__(self, script: Script, folder: Path, listed: Sequence[Path], ignored: GitIgnoreSpec) -> None:
        self._folder, self._ignored = folder, ignored
        self.found: dict[str, Path] = {}
        self.shell_words: list[str] = []
        """The words of the shell scripts among them."""
        waiting = [*self._named(script.words, [folder]), *listed]
        for file in waiting:  # which grows
            if (name := _name_of(file, folder)) not in self.found and not self._is_ignored(file):
                self.found[name] = file
                if file.suffix in _OF_A_SHELL:
                    self.shell_words += (words := re.findall(r"[\w./-]+", _text_of(file)))
                    waiting += self._named(words, [folder, file.parent])

        # Python looks for a module beside the program that it runs, and any of these may be that program.
        self._homes = [*dict.fromkeys([folder, *(file.parent for file in waiting)])]
        search = ImportSearch(folder, self._find, skips=self._is_ignored)
        search.follow(
            [top_of(word) for before, word in pairwise([*script.words, *self.shell_words]) if before == "-m"],
            [file for file in self.found.values() if file.suffix == ".py"],
        )
        self.found |= {_name_of(file, folder): file for file in search.sources}
        self.modules = search.names

    def _find(self, name: str) -> list[Path] | None:
        return [root for home in self._homes if (root := module_in(home, name))] or None

    def _is_ignored(self, file: Path) -> bool:
        return file.is_relative_to(self._folder) and self._ignored.match_file(_name_of(file, self._folder))

    def _named(self, words: Sequence[str], homes: Sequence[Path]) -> Iterator[Path]:
        for word in words:
            for file in (Path(os.path.normpath(home / word.rpartition("=")[2])) for home in homes):
                # A file elsewhere that has no suffix is a program of the system's, such as the interpreter.
                is_the_users = file.is_relative_to(self._folder) or file.suffix.strip(".0123456789")
                if (
                    is_the_users
                    and file.suffix not in (*_NEVER_READ, *_TABLES_AND_WEIGHTS)
                    and _is_small(file)
                ):
                    yield file


def _text_of(file: Path) -> str:
    """Of a program or a file of settings. It is empty for any other."""
    is_text = file.suffix.lower() in (*_OF_A_SHELL, *_PROGRAMS, *_SETTINGS) and _is_small(file)
    return file.read_text(errors="replace") if is_text else ""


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


def _is_small(file: Path) -> bool:
    return os.path.isfile(file) and file.stat().st_size <= _LARGEST_BYTES  # noqa: PTH113 - never raises
