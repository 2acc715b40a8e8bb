"""What `sweep` and `confirm` share: where a launch runs, keeps its checkpoints and is tracked."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from instaparam_core.data.dataset import Dataset
from instaparam_core.errors import InputError
from sweep.cluster.head import joinable_address
from sweep.cluster.joining import joined_cluster
from sweep.cluster.storage import check_storage_option, storage_fault
from sweep.display.live import LiveView
from sweep.messages import HOW_TO_RESUME, SweepError, counted
from sweep.results import Results
from sweep.runner.jobs import Runner, Schedule
from sweep.runner.session import check_this_machine, local_session, sole_use_of_ray
from sweep.runner.tuner import TuneRunner
from sweep.spec import Spec
from sweep.store.checkpoints import Checkpoints
from sweep.store.directory import SweepDirectory
from sweep.store.records import RunRecord
from sweep.tracking.background import BackgroundMirror
from sweep.tracking.store import Store

_MIRROR_SECONDS_WHEN_INTERRUPTED = 20.0


@dataclass(frozen=True, kw_only=True)
class Launch:
    """None of this is stored: it may differ between launches, and may hold secrets."""

    address: str | None = None
    storage: str | None = None
    tracking_uri: str | None = None
    quiet: bool = False

    def check(self, spec: Spec, directory: SweepDirectory) -> None:
        """All that can be refused before anything is started or written."""
        Store.chosen(directory, self.tracking_uri)
        if self.storage is not None:
            check_storage_option(self.storage)
        if self.address is None:
            check_this_machine(spec.resources)
        else:
            joinable_address(self.address)
        if self.storage is not None:
            checkpoints = self.checkpoints(directory, "")
            try:
                with checkpoints.marked():
                    checkpoints.names()  # resuming takes the right to list, too
            except OSError as error:
                raise InputError(storage_fault("This machine", checkpoints.location, error)) from error

    def checkpoints(self, directory: SweepDirectory, sweep_id: str) -> Checkpoints:
        if self.storage is None:
            return Checkpoints(str(directory.checkpoints))
        if "://" not in self.storage:
            return Checkpoints(str(Path(self.storage).expanduser().resolve() / sweep_id))
        uri = urlsplit(self.storage)
        return Checkpoints(uri._replace(path=f"{uri.path.rstrip('/')}/{sweep_id}").geturl())

    @contextmanager
    def watched(self, directory: SweepDirectory) -> Iterator[tuple[LiveView, BackgroundMirror]]:
        """A view and a mirror. However the work ends, MLflow is left as the directory has it."""
        with LiveView(quiet=self.quiet) as view:
            mirror = BackgroundMirror(Store.chosen(directory, self.tracking_uri), view.warn)
            timeout = None
            try:
                yield view, mirror
            except KeyboardInterrupt:
                timeout = _MIRROR_SECONDS_WHEN_INTERRUPTED
                raise
            except OSError as error:
                raise SweepError(f"{error}\n{HOW_TO_RESUME}") from error
            finally:
                view.update("Bringing MLflow up to date", 1.0)
                mirror.close(Results.of(directory, live=False), timeout)

    @contextmanager
    def runner(
        self, spec: Spec, dataset: Dataset, checkpoints: Checkpoints, view: LiveView
    ) -> Iterator[Runner]:
        """Starts Ray on this machine, or joins the cluster."""
        if self.address is None:
            opening = local_session(spec.resources, dataset)
        else:
            opening = joined_cluster(self.address, spec, checkpoints, view.say)
        with sole_use_of_ray(), opening as session:
            yield TuneRunner(session, spec, dataset, checkpoints, view.warn)

    def run(
        self, schedule: Schedule, spec: Spec, dataset: Dataset, checkpoints: Checkpoints, view: LiveView
    ) -> None:
        if not schedule.exhausted:
            with self.runner(spec, dataset, checkpoints, view) as runner:
                runner.run(schedule)


def progress_of(runs: Collection[RunRecord], total: int, noun: str, tasks: int) -> tuple[str, float]:
    """The view's headline, and the share of the work that is done."""
    done = sum(1 if run.finished else len(run.measurements.validation) / tasks for run in runs)
    return f"{sum(run.finished for run in runs)} of {counted(total, noun)}", done / total
