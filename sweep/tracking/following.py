"""Keeps a store fresh from sweep directories that other processes may be writing to."""

import time
from collections.abc import Sequence
from contextlib import suppress

from mlflow import MlflowClient

from sweep.results import Results
from sweep.store.directory import SweepDirectory
from sweep.store.locks import HeldError
from sweep.tracking.experiments import find_experiments
from sweep.tracking.mirror import Mirror, explained
from sweep.tracking.store import Store


class Follower:
    def __init__(self, store: Store, sweeps: Sequence[Results]) -> None:
        self._store, self.sweeps, self._labels = store, list(sweeps), _labels(sweeps)
        self._mirrored: list[object] | None = None
        """The state of each sweep's directory when the store was last up to date."""

    def refresh(self, seconds: float, *, draw: bool = True) -> bool:
        """Mirrors for about that long, and says whether anything is left for the next time."""
        with explained(self._store), suppress(HeldError), self._store.writing(wait=False):
            states = [_state_of(results.directory) for results in self.sweeps]
            if states != self._mirrored:
                self.sweeps = [Results.read(results.directory.as_given) for results in self.sweeps]
                mirror = Mirror(self._store, self._labels)  # a new one, since a driver may have written since
                deadline = time.monotonic() + seconds
                if not mirror.update(self.sweeps, lambda: time.monotonic() > deadline):
                    return True
                if not mirror.draw(lambda: not draw or time.monotonic() > deadline):
                    return True
                self._mirrored = states
        return False  # also if a sweep's driver holds the store, and so keeps it fresh itself

    def experiment_ids(self) -> list[str] | None:
        """None while a driver has yet to create its experiment."""
        if self._store.file is None or not self._store.file.exists():
            return None
        with explained(self._store):
            client = MlflowClient(self._store.uri)
            found = [find_experiments(client, self._store, results) for results in self.sweeps]
        return list(dict.fromkeys(own[0].experiment_id for own in found)) if all(found) else None


def _state_of(directory: SweepDirectory) -> object:
    """Changes with the sweep. Records are renamed into place, which touches their folder."""
    paths = (directory.spec_file, directory.trials, directory.runs, directory.confirmations)
    return [directory.in_use, *(path.stat().st_mtime_ns for path in paths if path.exists())]


def cell_labels(comparison: str, sweeps: Sequence[Results], store: Store) -> dict[str, str]:
    """For a `Mirror`. A store that others share also needs the comparison's name."""
    prefix = "" if store.file else f"{comparison}: "
    return {sweep_id: prefix + label for sweep_id, label in _labels(sweeps).items()}


def _labels(sweeps: Sequence[Results]) -> dict[str, str]:
    """The first kind of name that tells the sweeps apart. One sweep needs none."""
    if len(sweeps) == 1:
        return {}
    names, folders = [r.spec.name for r in sweeps], [r.directory.path.name for r in sweeps]
    paths = [str(results.directory.as_given) for results in sweeps]
    labels = next((labels for labels in (names, folders) if len(set(labels)) == len(labels)), paths)
    return {results.manifest.shared_id: label for results, label in zip(sweeps, labels, strict=True)}
