"""What `sweep` and `confirm` share: where a launch runs, keeps its checkpoints and is tracked."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from instaparam_core.config import DataConfig
from instaparam_core.data.dataset import Dataset
from instaparam_core.data.sources import load_dataset
from instaparam_core.errors import InputError
from sweep.cluster.head import joinable_address
from sweep.cluster.joining import joined_cluster
from sweep.cluster.storage import check_storage_option, storage_fault
from sweep.display.live import LiveView
from sweep.messages import HOW_TO_RESUME, SweepError
from sweep.results import Results
from sweep.runner.jobs import Runner, Schedule
from sweep.runner.session import check_this_machine, local_session, sole_use_of_ray
from sweep.runner.tuner import TuneRunner
from sweep.spec import Spec
from sweep.store.checkpoints import Checkpoints
from sweep.store.directory import SweepDirectory
from sweep.tracking.background import BackgroundMirror
from sweep.tracking.store import Store

_MIRROR_SECONDS_WHEN_INTERRUPTED = 20.0


@dataclass(frozen=True, kw_only=True)
class Launch:
    """None of this is stored: it may differ between launches, and may hold secrets."""

    address: str | None = None
    storage: str | None = None
    tracking_uri: str | None = None
    view: LiveView = field(default_factory=LiveView)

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

    def dataset(self, data: DataConfig) -> Dataset:
        with self.view.aside("Reading the data"):  # downloads and image folders draw their own progress
            return load_dataset(data)

    @contextmanager
    def mirrored(self, directory: SweepDirectory) -> Iterator[BackgroundMirror]:
        """However the work ends, MLflow is left as the directory has it."""
        mirror = BackgroundMirror(Store.chosen(directory, self.tracking_uri), self.view.warn)
        timeout = None
        try:
            yield mirror
        except KeyboardInterrupt:
            timeout = _MIRROR_SECONDS_WHEN_INTERRUPTED
            raise
        except OSError as error:
            raise SweepError(f"{error}\n{HOW_TO_RESUME}") from error
        finally:
            self.view.step("Bringing MLflow up to date")
            mirror.close(Results.of(directory, live=False), timeout, self.view.detail)

    @contextmanager
    def runner(self, spec: Spec, dataset: Dataset, checkpoints: Checkpoints) -> Iterator[Runner]:
        """Starts Ray on this machine, or joins the cluster."""
        if self.address is None:
            opening = local_session(spec.resources, dataset)
        else:
            opening = joined_cluster(self.address, spec, checkpoints, self.view.say)
        with sole_use_of_ray(), opening as session:
            yield TuneRunner(session, spec, dataset, checkpoints, self.view.warn)

    def run(self, schedule: Schedule, spec: Spec, dataset: Dataset, checkpoints: Checkpoints) -> None:
        if not schedule.exhausted:
            with self.runner(spec, dataset, checkpoints) as runner:
                runner.run(schedule)
