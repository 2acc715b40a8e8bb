"""Keeps a store fresh from sweep directories that other processes may be writing to."""

import time
from collections.abc import Sequence
from contextlib import ExitStack

from mlflow import MlflowClient

from sweep.results import Results
from sweep.store.directory import SweepDirectory
from sweep.store.locks import HeldError
from sweep.tracking.background import explained
from sweep.tracking.experiments import find_experiments
from sweep.tracking.mirror import Mirror
from sweep.tracking.store import Store


class Follower:
    def __init__(self, store: Store, sweeps: Sequence[Results]) -> None:
        self._store = store
        self.sweeps = list(sweeps)
        self._labels = _labels(sweeps)
        self._mirrored: list[object] = [None] * len(sweeps)

    def refresh(self, drawing_seconds: float) -> bool:
        """Mirrors the sweeps that changed, and says whether pictures are left for the next time."""
        with explained(self._store), ExitStack() as stack:
            try:
                stack.enter_context(self._store.writing(wait=False))
            except HeldError:  # the sweep's driver keeps this store fresh itself
                return False
            marks = [_mark(results.directory) for results in self.sweeps]
            changed = [index for index, mark in enumerate(marks) if mark != self._mirrored[index]]
            for index in changed:
                self.sweeps[index] = Results.read(self.sweeps[index].directory.as_given)
            # New mirrors, since a driver may have written to the store in between.
            mirrors = {i: Mirror(self._store, self.sweeps[i], self._labels[i]) for i in changed}
            for index, mirror in mirrors.items():
                mirror.update(self.sweeps[index], among=self.sweeps)
            deadline = time.monotonic() + drawing_seconds
            for index, mirror in mirrors.items():
                if mirror.draw(self.sweeps[index], until=lambda: time.monotonic() > deadline):
                    self._mirrored[index] = marks[index]
            return self._mirrored != marks

    def experiment_ids(self) -> list[str] | None:
        """None while a driver has yet to create its experiment."""
        if self._store.file is None or not self._store.file.exists():
            return None
        with explained(self._store):
            client = MlflowClient(self._store.uri)
            found = [find_experiments(client, self._store, results) for results in self.sweeps]
        return list(dict.fromkeys(own[0].experiment_id for own in found)) if all(found) else None


def _mark(directory: SweepDirectory) -> object:
    """Changes with the sweep. Records are renamed into place, which touches their folder."""
    paths = (directory.spec_file, directory.trials, directory.runs, directory.confirmations)
    return [directory.in_use, *(path.stat().st_mtime_ns for path in paths if path.exists())]


def cell_labels(comparison: str, sweeps: Sequence[Results], store: Store) -> dict[str, str]:
    """By the sweep's id. A store that others share also needs the comparison's name."""
    prefix = "" if store.file else f"{comparison}: "
    labels = zip(sweeps, _labels(sweeps), strict=True)
    return {results.manifest.id: prefix + label for results, label in labels if label}


def _labels(sweeps: Sequence[Results]) -> Sequence[str | None]:
    """The first kind of name that tells the sweeps apart."""
    if len(sweeps) == 1:
        return [None]
    names, folders = [r.spec.name for r in sweeps], [r.directory.path.name for r in sweeps]
    for labels in (names, folders):
        if len(set(labels)) == len(labels):
            return labels
    return [str(results.directory.as_given) for results in sweeps]
