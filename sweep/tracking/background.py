"""Keeps MLflow up to date from a thread of its own, so that training never waits for it."""

import shlex
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from sweep.messages import SweepError, redact
from sweep.results import Results
from sweep.tracking.mirror import Mirror
from sweep.tracking.store import Store

_PAUSE_SECONDS = 1.0  # changes that come within it are logged together
_TRIALS_A_PAUSE = 200
_RETRY_SECONDS = 5.0


def mirror_now(store: Store, results: Results, on_progress: Callable[[str], None] = lambda _: None) -> Mirror:
    """For commands that have nothing else to do, and so wait."""
    with explained(store), store.writing():
        mirror = Mirror(store, results, on_progress=on_progress)
        mirror.update(results)
        mirror.draw(results)
    return mirror


@contextmanager
def explained(store: Store) -> Iterator[None]:
    """Turns any failure into a SweepError, without the original, which may hold a password."""
    try:
        yield
    except Exception as error:
        raise SweepError(f"MLflow at {store!r} cannot be written to: {_cause(error)}") from None


def _cause(error: BaseException) -> str:
    """The gist of one of MLflow's long messages. That of a failed connection lies at the end of its chain."""
    link: BaseException | None = error
    while link is not None:
        if isinstance(link, OSError) and link.strerror:
            return f"{link.strerror}."
        link = link.__cause__ or link.__context__
    lines = redact(str(error)).strip().splitlines() or [type(error).__name__]
    return lines[0][:300]


class BackgroundMirror:
    """Whatever goes wrong with MLflow, it warns once, tries again, and raises nothing."""

    def __init__(self, store: Store, warn: Callable[[str], None]) -> None:
        self._store = store
        self._warn = warn
        self._latest: Results | None = None
        self._mirror: Mirror | None = None
        self._closing = threading.Event()
        self._warned = False
        self._caught_up = False
        self._on_progress: Callable[[str], None] = lambda _: None
        self._thread = threading.Thread(target=self._work, name="mlflow-mirror", daemon=True)
        self._thread.start()

    def show(self, results: Results) -> None:
        self._latest = results

    def close(
        self, results: Results, timeout: float | None, on_progress: Callable[[str], None] = lambda _: None
    ) -> None:
        """Makes one last attempt, and says how to catch up if that fails."""
        self._latest, self._on_progress = results, on_progress
        self._closing.set()
        self._thread.join(timeout)
        if not self._caught_up:
            elsewhere = "" if self._store.file else f" --tracking-uri {shlex.quote(repr(self._store))}"
            folder = shlex.quote(str(results.directory.as_given))
            self._warn(f"MLflow is behind the sweep. To catch up: instaparam sync {folder}{elsewhere}")

    def _work(self) -> None:
        with ExitStack() as stack:
            try:
                stack.enter_context(self._store.writing())
            except OSError as error:
                self._warn_of(error)
                return
            shown: Results | None = None
            while not self._closing.wait(self._pause):
                if (results := self._latest) is not None and results is not shown and self._attempt(results):
                    shown = results
            self._mirror = None  # a new one also finds finished runs that were deleted meanwhile
            self._caught_up = self._latest is not None and self._attempt(self._latest)

    @property
    def _pause(self) -> float:
        """Each update looks at every run, so a large sweep has fewer."""
        if self._warned and self._mirror is None:
            return _RETRY_SECONDS
        return _PAUSE_SECONDS * max(1, len(self._latest.trials if self._latest else ()) / _TRIALS_A_PAUSE)

    def _attempt(self, results: Results, *, retry: bool = True) -> bool:
        """Whether MLflow now has all of `results`. Drawing stops when newer results arrive."""
        try:
            if self._mirror is None:
                self._mirror = Mirror(self._store, results, on_progress=lambda done: self._on_progress(done))
                if self._mirror.restored:
                    self._warn_once("runs of this sweep had been deleted in MLflow, and were restored.")
            self._mirror.update(results)
            return self._mirror.draw(results, until=lambda: self._latest is not results)
        except Exception as error:
            connected, self._mirror = self._mirror is not None, None
            if not (connected and retry):
                self._warn_of(error)
                return False
        return self._attempt(results, retry=False)  # a run may have been deleted, which a new Mirror restores

    def _warn_of(self, error: Exception) -> None:
        self._warn_once(
            f"MLflow at {self._store!r} cannot be written to. Training goes on, and MLflow is "
            f"brought up to date when it can be. The cause: {_cause(error)}"
        )

    def _warn_once(self, text: str) -> None:
        if not self._warned:
            self._warned = True
            self._warn(text)
