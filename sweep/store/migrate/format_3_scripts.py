"""Release 0.3 noted no digests of the files that merely lie in a script's folder, such as its settings.

Their times stand in for the digests, until the next launch has listed the folder.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

from sweep.spec.script import Script
from sweep.store.code_record import last_heard_of
from sweep.store.directory import Contents

_SETTINGS = (".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".gin", ".jsonnet")
_TABLES_AND_WEIGHTS = (".csv", ".tsv", ".jsonl", ".pt", ".pth", ".ckpt", ".safetensors")
_MOST_FILES = 20_000


def with_newer_settings_as_edited(contents: Contents) -> Contents:
    """A file that the script is likely to read, and that is newer than its runs, gets an empty digest."""
    script, code, runs = contents.spec.method, contents.code, contents.runs.values()
    has_ended = runs and all(run.finished for run in runs)
    if not (isinstance(script, Script) and code.undecided is None and has_ended):
        return contents
    folder, last_run = Path(script.folder).expanduser(), max(code.stopped_at, *map(last_heard_of, runs))
    newer = {file for file in islice(_files_in(folder), _MOST_FILES) if _is_newer(file, last_run)}
    programs = [file for name in code.digests if (file := folder / name).suffix in (".py", ".sh")]
    if not newer.isdisjoint(programs):  # the folder is a copy, whose times say nothing
        return contents
    texts = [script.command, *(file.read_text(errors="replace") for file in programs if file.is_file())]
    words = set(re.findall(r"[\w.-]+", " ".join(texts)))
    edited = {
        str(file.relative_to(folder)): ""
        for file in newer
        if file.suffix in _SETTINGS or (file.name in words and file.suffix not in _TABLES_AND_WEIGHTS)
    }
    return replace(contents, code=code.model_copy(update={"digests": edited | code.digests}))


def _files_in(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from (Path(parent, name) for name in names)


def _is_newer(file: Path, time: float) -> bool:
    with suppress(OSError):
        return file.stat().st_mtime > time
    return False
