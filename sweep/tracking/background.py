"""Keeps MLflow up to date from a thread of its own, so that training never waits for it."""

import shlex
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from sweep.messages import SweepError, redact
from sweep.results import Results
from sweep.store.locks import HeldError
from sweep.tracking.mirror import Mirror
from sweep.tracking.store import Store

_PAUSE_SECONDS = 1.0  # changes that come within it are logged together
_TRIALS_A_PAUSE = 200
_RETRY_SECONDS = 5.0
_STALL_SECONDS = 120.0  # a database's driver may wait for ever on a connection that has gone silent


def mirror_now(
    store: Store,
    sweeps: Sequence[Results],
    on_progress: Callable[[str], None] = lambda _: None,
    labels: Mapping[str, str] | None = None,
    warn: Callable[[str], None] = lambda _: None,
) -> None:
    """For commands that have nothing else to do, and so wait."""
    with explained(store), store.writing():
        for results in sweeps:
            mirror = Mirror(store, results, (labels or {}).get(results.manifest.id), on_progress)
            if mirror.note:
                warn(mirror.note)
            mirror.update(results, among=sweeps)
            mirror.draw(results)


@contextmanager
def explained(store: Store) -> Iterator[None]:
    """Turns any failure into a SweepError, without the original, which may hold a password."""
    try:
        yield
    except Exception as error:
        raise SweepError(f"MLflow at {store!r} cannot be written to: {_cause(error)}") from None


def _cause(error: BaseException) -> str:
    """The gist of one of MLflow's long messages. That of a failed connection lies at the end of its chain."""
    if isinstance(error, SweepError | HeldError):
        return redact(str(error))
    link: BaseException | None = error
    while link is not None:
        if isinstance(link, OSError) and link.strerror:
            return f"{link.strerror}."
        link = link.__cause__ or link.__context__
    lines = redact(str(error)).strip().splitlines() or [type(error).__name__]
    return lines[0][:300]


class BackgroundMirror:
    """Whatever goes wrong with MLflow, it warns once, tries again, and raises nothing.

    `folder` is what `instaparam sync` would be given. Several sweeps have `labels`, by their ids.
    """

    def __init__(
        self, store: Store, folder: Path, warn: Callable[[str], None], labels: Mapping[str, str] | None = None
    ) -> None:
        self._store = store
        self._folder = folder
        self._warn = warn
        self._labels = labels or {}
        self._latest: dict[str, Results] = {}
        self._shown: dict[str, Results] = {}
        self._mirrors: dict[str, Mirror] = {}
        self._closing = threading.Event()
        self._warned = False
        self._caught_up = False
        self._on_progress: Callable[[str], None] = lambda _: None
        self._thread = threading.Thread(target=self._work, name="mlflow-mirror", daemon=True)
        self._thread.start()

    def show(self, *sweeps: Results) -> None:
        """The mapping is replaced and not changed, since the thread reads it."""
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
        with ExitStack() as stack:
            try:
                stack.enter_context(self._store.writing())
            except OSError as error:
                self._warn_of(error)
                return
            while not self._closing.wait(self._pause):
                for sweep_id, results in self._latest.items():
                    if results is not self._shown.get(sweep_id) and self._attempt(results):
                        self._shown[sweep_id] = results
                    if sweep_id not in self._mirrors:  # the store is out of reach, for the others too
                        break
            self._mirrors = {}  # new ones also find finished runs that were deleted meanwhile
            self._caught_up = all(map(self._attempt, self._latest.values()))

    @property
    def _pause(self) -> float:
        """Each update looks at every run, so a large sweep has fewer."""
        if self._warned and len(self._mirrors) < len(self._latest):
            return _RETRY_SECONDS
        largest = max((len(results.trials) for results in self._latest.values()), default=0)
        return _PAUSE_SECONDS * max(1, largest / _TRIALS_A_PAUSE)

    def _attempt(self, results: Results, *, retry: bool = True) -> bool:
        """Whether MLflow now has all of `results`. Drawing stops when newer results arrive."""
        sweep_id, among = results.manifest.id, self._latest
        try:
            if (mirror := self._mirrors.get(sweep_id)) is None:
                mirror = Mirror(
                    self._store, results, self._labels.get(sweep_id), lambda done: self._on_progress(done)
                )
                self._mirrors[sweep_id] = mirror
                if mirror.note:
                    self._warn(mirror.note)
                if mirror.restored:
                    self._warn_once("runs of this sweep had been deleted in MLflow, and were restored.")
            mirror.update(results, among=list(among.values()))
            return mirror.draw(results, until=lambda: self._latest is not among)
        except Exception as error:
            connected = self._mirrors.pop(sweep_id, None) is not None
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
