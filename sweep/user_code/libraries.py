"""The versions of the libraries that a user's code imports. Nothing is imported to find them."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import lru_cache
from importlib.metadata import Distribution, distributions
from itertools import takewhile
from pathlib import Path

from instaparam_core.ownership import OUR_PACKAGES

_PYTHON = re.compile(r"(.*/)?python[\d.]*")
_LAUNCHERS = ("conda", "mamba", "micromamba", "pipenv", "pixi", "poetry", "uv")
"""Their `run` starts a command in an environment."""
_SECONDS_TO_ANSWER = 30


def library_versions(modules: Collection[str], search_path: Sequence[str]) -> dict[str, str]:
    """By the name of each distribution on that path that has one of these top-level modules."""
    wanted, versions = {*modules} - {*sys.stdlib_module_names, *OUR_PACKAGES}, dict[str, str]()
    for folder in search_path if wanted else ():
        for own_modules, package in _distributions_in(Path(folder).absolute(), _entries_of(folder)):
            if not wanted.isdisjoint(own_modules) and (name := package.metadata["Name"]):
                versions.setdefault(name, package.version)  # the first on the path is imported
    return dict(sorted(versions.items()))


def search_path_of(command: Sequence[str], shell_words: Sequence[str], folder: Path) -> list[str]:
    """That of a script's Python: the one that the command names, or else its shell scripts, or the PATH.

    `shell_words` are the words of those shell scripts. The path is empty if that Python cannot be asked.
    """
    asking = [
        *_python_of(command, shell_words, folder),
        "-c",
        "import json, sys; print(json.dumps(sys.path))",
    ]
    try:
        answer = subprocess.run(
            asking, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS_TO_ANSWER
        )
        return [str(folder / entry) for entry in json.loads(answer.stdout.splitlines()[-1])]
    except (OSError, ValueError, IndexError, subprocess.TimeoutExpired):
        return []


def _python_of(command: Sequence[str], shell_words: Sequence[str], folder: Path) -> list[str]:
    """The words that start a script's Python."""
    settings = [*takewhile(lambda word: "=" in word, command[1:])] if command[0] == "env" else []
    rest = [*command[len(settings) + 1 :]] if settings else [*command]
    if Path(rest[0]).name in _LAUNCHERS and rest[1:2] == ["run"]:
        launcher = takewhile(
            lambda word: not (_PYTHON.fullmatch(word) or word.endswith((".py", ".sh"))), rest
        )
        return ["env", *settings, *launcher, "python"]
    words = [part for word in rest for part in (word, *word.split())] + [*shell_words]
    activated = [word.removesuffix("activate") + "python" for word in words if word.endswith("bin/activate")]
    for python in [*activated, *filter(_PYTHON.fullmatch, words)]:
        if "/" not in python:
            return ["env", *settings, python]
        # A shell script may begin a path with its own folder, as in $ROOT/.venv/bin/python.
        for path in (folder / python, folder / python.partition("/")[2]):
            if os.path.isfile(path):  # noqa: PTH113 - never raises
                return ["env", *settings, str(path)]
    return ["env", *settings, "python3"]


@lru_cache(maxsize=100)
def _distributions_in(folder: Path, _entries: frozenset[str]) -> list[tuple[set[str], Distribution]]:
    """Each with its top-level modules. Reading those is slow, and each cell of a comparison asks again.

    `_entries` is only a part of the cache's key, so that an installation or an upgrade is seen.
    """
    return [(_modules_of(package), package) for package in distributions(path=[str(folder)])]


def _entries_of(folder: str) -> frozenset[str]:
    with suppress(OSError):
        return frozenset(entry.name for entry in os.scandir(folder or "."))
    return frozenset()


def _modules_of(package: Distribution) -> set[str]:
    """`packages_distributions` takes a second, and knows only this process's path."""
    if listing := package.read_text("top_level.txt") or package.read_text("RECORD"):
        return set(re.findall(r"^\w+", listing, re.MULTILINE))
    return {(package.metadata["Name"] or "").lower().replace("-", "_")}
