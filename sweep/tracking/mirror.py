"""Brings an MLflow store into line with some sweeps: first their views and runs, and then the pictures."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from sweep.messages import SweepError, redact
from sweep.results import Results
from sweep.store.locks import HeldError
from sweep.tracking.mirrored_sweep import MirroredSweep
from sweep.tracking.runs import MirroredRun
from sweep.tracking.store import Store
from sweep.tracking.table_rows import ComparisonParts
from sweep.tracking.views import view_tags
from sweep.tracking.writers import OwnFileWriter, RunWriter


class Mirror:
    """Reads what the store has only once. After an error, or to notice others' changes, make a new one.

    Sweeps that are shown together have `labels`, by their ids. A label begins the name of each run, and names
    the experiment unless the spec does.
    """

    def __init__(
        self,
        store: Store,
        labels: Mapping[str, str] | None = None,
        warn: Callable[[str], None] = lambda _: None,
        on_progress: Callable[[str], None] = lambda _: None,
    ) -> None:
        self._store, self._labels, self._warn, self._on_progress = store, labels or {}, warn, on_progress
        self._client = store.connect()
        self._writer = OwnFileWriter(store.file) if store.file else RunWriter(self._client)
        self._sweeps: dict[str, MirroredSweep] = {}
        self._parts = ComparisonParts()

    def update(self, sweeps: Sequence[Results], until: Callable[[], bool] = lambda: False) -> bool:
        """Writes all but pictures, and returns whether it finished.

        It stops once `until` is true, but never before the runs that `ui` opens on are written.
        """
        parts = self._parts.of(sweeps)
        views = view_tags(sweeps, parts)
        for results, part in zip(sweeps, parts, strict=True):
            if (sweep_id := results.manifest.shared_id) not in self._sweeps:
                label = self._labels.get(sweep_id, "")
                self._sweeps[sweep_id] = MirroredSweep(
                    self._client, self._writer, self._store, results, label, self._warn
                )
            self._sweeps[sweep_id].plan(results, sweeps, part, views)
        finished = True
        for sweep, run in self._in_order("runs"):
            if not (finished := run.is_shown_first or not until()):
                break
            sweep.write(run)
        self._writer.flush()
        return finished

    def draw(self, until: Callable[[], bool] = lambda: False) -> bool:
        """Adds pictures and reports after a whole `update`, and returns whether it finished."""
        for sweep, run in self._in_order("runs' pictures"):
            if sweep.lacks_pictures(run):
                if until():
                    return False
                sweep.draw(run)
        return True

    def _in_order(self, what: str) -> Iterator[tuple[MirroredSweep, MirroredRun]]:
        runs = [(sweep, run) for sweep in self._sweeps.values() for run in sweep.planned]
        for done, pair in enumerate(sorted(runs, key=lambda pair: not pair[1].is_shown_first)):
            self._on_progress(f"{done:,} of {len(runs):,} {what}")
            yield pair


def cause_of(error: BaseException) -> str:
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


@contextmanager
def explained(store: Store) -> Iterator[None]:
    """Turns any failure into a SweepError, without the original, which may hold a password."""
    try:
        yield
    except Exception as error:
        raise SweepError(f"MLflow at {store!r} cannot be written to: {cause_of(error)}") from None
