"""Keeps MLflow up to date from a thread of its own, so that training never waits for it."""

import math
import shlex
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from sweep.results import Results
from sweep.tracking.mirror import Mirror, cause_of, explained
from sweep.tracking.store import Store

_PAUSE_SECONDS = 1.0  # changes that come within it are logged together
_TRIALS_A_PAUSE = 200
_RETRY_SECONDS = 5.0
_DRAWING_SHARE = 0.03
_LONGEST_DRAWING_SECONDS = 2.0  # of a report. None is begun with less time than that.
_STALL_SECONDS = 120.0  # a database's driver may wait for ever on a connection that has gone silent


def mirror_now(
    store: Store,
    sweeps: Sequence[Results],
    on_progress: Callable[[str], None],
    labels: Mapping[str, str],
    warn: Callable[[str], None],
) -> None:
    """For `sync`, which has nothing else to do, and so waits."""
    with explained(store), store.writing():
        mirror = Mirror(store, labels, warn, on_progress)
        mirror.update(sweeps)
        mirror.draw()


class BackgroundMirror:
    """Whatever goes wrong with MLflow, it warns once, tries again, and raises nothing.

    `folder` is what `instaparam sync` would be given, and `labels` are those of a `Mirror`.
    """

    def __init__(
        self, store: Store, folder: Path, warn: Callable[[str], None], labels: Mapping[str, str] | None = None
    ) -> None:
        self._store, self._folder, self._warn, self._labels = store, folder, warn, labels
        self._latest: dict[str, Results] = {}
        self._shown = self._latest
        self._mirror: Mirror | None = None
        self._started, self._drawing_seconds = time.monotonic(), 0.0
        self._closing = threading.Event()
        self._warned = self._caught_up = False
        self._on_progress: Callable[[str], None] = lambda _: None
        self._thread = threading.Thread(target=self._work, name="mlflow-mirror", daemon=True)
        self._thread.start()

    def show(self, *sweeps: Results) -> None:
        """Hands over the sweeps' latest results, and returns at once."""
        # The mapping is replaced and not changed, since the thread reads it.
        self._latest = self._latest | {results.manifest.id: results for results in sweeps}

    def close(
        self,
        sweeps: Sequence[Results],
        timeout: float | None,
        on_progress: Callable[[str], None] = lambda _: None,
    ) -> None:
        """Makes one last attempt, and says how to catch up if that fails."""
        began = advanced = time.monotonic()

        def advance(done: str) -> None:
            nonlocal advanced
            advanced = time.monotonic()
            on_progress(done)

        self._on_progress = advance
        self.show(*sweeps)
        self._closing.set()
        while self._thread.is_alive():
            deadline = advanced + _STALL_SECONDS if timeout is None else began + timeout
            if (left := deadline - time.monotonic()) <= 0:
                break
            self._thread.join(left)
        if not self._caught_up:
            elsewhere = "" if self._store.file else f" --tracking-uri {shlex.quote(repr(self._store))}"
            folder = shlex.quote(str(self._folder))
            self._warn(f"MLflow is behind the sweep. To catch up: instaparam sync {folder}{elsewhere}")

    def _work(self) -> None:
        try:
            with self._store.writing():
                while not self._closing.wait(self._pause):
                    if (latest := self._latest) is not self._shown and self._attempt(latest):
                        self._shown = latest
                self._mirror = None  # a new one also finds finished runs that were deleted meanwhile
                self._caught_up = self._attempt(self._latest)
        except OSError as error:
            self._warn_of(error)

    @property
    def _pause(self) -> float:
        """Each update looks at every run, so a large sweep has fewer."""
        if self._warned and self._mirror is None:
            return _RETRY_SECONDS
        trials = sum(len(results.trials) for results in self._latest.values())
        return _PAUSE_SECONDS * max(1, trials / _TRIALS_A_PAUSE)

    def _attempt(self, sweeps: dict[str, Results], *, retry: bool = True) -> bool:
        """Whether nothing is left to do for these results."""
        try:
            self._mirror = self._mirror or Mirror(
                self._store, self._labels, self._warn, lambda done: self._on_progress(done)
            )
            self._mirror.update(list(sweeps.values()))
            return self._draw(self._mirror, sweeps)
        except Exception as error:
            connected, self._mirror = self._mirror is not None, None
            if connected and retry:  # a run may have been deleted, which a new Mirror restores
                return self._attempt(sweeps, retry=False)
            self._warn_of(error)
            return False

    def _draw(self, mirror: Mirror, sweeps: dict[str, Results]) -> bool:
        """Adds pictures and reports, until newer results arrive.

        In a comparison of quick methods, drawing would take as long as training. So in a comparison's own
        store it gets only a small share of the time, and `ui` draws the rest when it opens that store.
        """
        rationed, began = self._store.file is not None and len(sweeps) > 1, time.monotonic()
        allowed = _DRAWING_SHARE * (began - self._started) - self._drawing_seconds if rationed else math.inf
        allowed -= _LONGEST_DRAWING_SECONDS
        drawn = mirror.draw(until=lambda: self._latest is not sweeps or time.monotonic() - began >= allowed)
        self._drawing_seconds += time.monotonic() - began
        return drawn or rationed

    def _warn_of(self, error: Exception) -> None:
        if not self._warned:
            self._warned = True
            self._warn(
                f"MLflow at {self._store!r} cannot be written to. Training goes on, and MLflow is "
                f"brought up to date when it can be. The cause: {cause_of(error)}"
            )
