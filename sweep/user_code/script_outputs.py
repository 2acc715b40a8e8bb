"""Recognises a script's outputs by their names, where each run writes a file of its own."""

import glob
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from sweep.store.records import RunRecord
from sweep.user_code.script_code import WEIGHTS

_NUMBER_OR_DIGEST = r"(?=[a-f]*\d)[0-9a-f]{6,}|\d+(?:\.\d+)?(?:e[-+]?\d+)?"


def named_like_outputs(names: Iterable[str], folder: Path, runs: Collection[RunRecord]) -> set[str]:
    """Those that are weights, or whose twin has been written since the first of the runs.

    A twin's path is the same but for numbers and for the values in which the runs differ. So
    `runs/sgd-0.1/log.json` is a twin of `runs/adam-1e-05/log.json`.
    """
    if not (names := set(names)) or not runs:
        return set()
    began = min(run.created_at for run in runs)
    words = (rf"(?<![a-z]){re.escape(word)}(?![a-z])" for word in _words_that_vary(runs))
    varying = re.compile("|".join([*words, _NUMBER_OR_DIGEST]), re.IGNORECASE)
    written: dict[str, set[str]] = {}

    def has_a_twin(name: str) -> bool:
        pattern = re.sub(r"\0+", "*", glob.escape(varying.sub("\0", name)))
        if pattern not in written:
            matches = glob.iglob(pattern, root_dir=folder)  # noqa: PTH207 - a name may be absolute
            alike = (m for m in matches if varying.sub("", m) == varying.sub("", name))
            written[pattern] = {m for m in alike if _modified_at(folder / m) >= began}
        return bool(written[pattern] - {name})

    return {name for name in names if name.endswith(WEIGHTS) or has_a_twin(name)}


def _words_that_vary(runs: Collection[RunRecord]) -> list[str]:
    """The longest come first, since one may begin with another."""
    values: dict[str, set[str]] = {}
    for run in runs:
        for name, value in run.config.params.items():
            if value is None or isinstance(value, str | bool):
                values.setdefault(name, set()).add(str(value))
    words = {word for seen in values.values() if len(seen) > 1 for word in seen if word}
    return sorted(words, key=len, reverse=True)


def _modified_at(file: Path) -> float:
    try:
        return file.stat().st_mtime
    except OSError:  # a run may delete its files at any moment
        return 0.0
