"""Keeps MLflow up to date from a thread of its own, so that training never waits for it."""

import shlex
import threading
from collections.abc import Callable

from sweep.errors import SweepError
from sweep.results import Results
from sweep.secrets import redact
from sweep.tracking.mirror import Mirror
from sweep.tracking.store import Store

_PAUSE_SECONDS = 1.0  # changes that come within it are logged together
_RETRY_SECONDS = 5.0


def mirror_now(store: Store, results: Results) -> Mirror:
    """For commands that have nothing else to do, and so wait."""
    try:
        mirror = Mirror(store, results)
        mirror.update(results)
    except Exception as error:
        raise SweepError(f"MLflow at {store!r} cannot be written to: {_cause(error)}") from None
    return mirror


def _cause(error: Exception) -> str:
    """The gist of one of MLflow's long messages."""
    lines = redact(str(error)).strip().splitlines() or [type(error).__name__]
    return lines[0][:300]


class BackgroundMirror:
    def __init__(self, store: Store, warn: Callable[[str], None]) -> None:
        self._store = store
        self._warn = warn
        self._latest: Results | None = None
        self._closing = threading.Event()
        self._warned = False
        self._caught_up = False
        self._thread = threading.Thread(target=self._work, name="mlflow-mirror", daemon=True)
        self._thread.start()

    def show(self, results: Results) -> None:
        self._latest = results

    def close(self, results: Results, timeout: float | None) -> None:
        """Makes one last attempt, and says how to catch up if that fails."""
        self._latest = results
        self._closing.set()
        self._thread.join(timeout)
        if not self._caught_up:
            elsewhere = "" if self._store.file else f" --tracking-uri {shlex.quote(repr(self._store))}"
            folder = shlex.quote(str(results.directory.as_given))
            self._warn(f"MLflow is behind the sweep. To catch up: instaparam sync {folder}{elsewhere}")

    def _work(self) -> None:
        mirror: Mirror | None = None
        shown: Results | None = None
        pause = _PAUSE_SECONDS
        while not self._closing.wait(pause):
            if (results := self._latest) is not None and results is not shown:
                mirror = self._attempt(mirror, results)
                shown, pause = (results, _PAUSE_SECONDS) if mirror else (None, _RETRY_SECONDS)
        # A new mirror, which also finds finished runs that were deleted meanwhile.
        self._caught_up = self._latest is not None and self._attempt(None, self._latest) is not None

    def _attempt(self, mirror: Mirror | None, results: Results) -> Mirror | None:
        try:
            if mirror is None:
                mirror = Mirror(self._store, results)
                if mirror.restored:
                    self._warn_once("runs of this sweep had been deleted in MLflow, and were restored.")
            mirror.update(results)
        except Exception as error:  # whatever is wrong with MLflow, the sweep goes on
            self._warn_once(
                f"MLflow at {self._store!r} cannot be written to. Training goes on, and MLflow is "
                f"brought up to date when it can be. The cause: {_cause(error)}"
            )
            return None
        return mirror

    def _warn_once(self, text: str) -> None:
        if not self._warned:
            self._warned = True
            self._warn(text)
