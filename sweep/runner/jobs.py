"""What goes to a worker, and what comes back."""

import hashlib
import json
import time
from dataclasses import dataclass, field
from typing import Any, Protocol

from instaparam_core.data.dataset import Labels
from instaparam_core.measurements import Measurements
from instaparam_core.methods.loading import load_method
from sweep.secrets import redact
from sweep.spec import Spec
from sweep.store.records import Record


@dataclass(frozen=True, kw_only=True)
class Job:
    """One training run."""

    name: str
    """Names it in Tune, and names its checkpoint."""
    spec: Spec
    task_limit: int | None = None
    inputs: str = ""
    """Identifies what else the result depends on, such as the code of a user's method."""
    guess_test: bool = False
    """Also predict the test images after each task. The worker does not score the predictions."""

    @property
    def identity(self) -> str:
        """Equal for jobs that give the same result on one data set."""
        return self._digest(self.spec.params, self.spec.resources.cpus, bool(self.spec.resources.gpus))

    @property
    def pretraining(self) -> str | None:
        """Equal for jobs that can share their pre-training. It names the checkpoint that they share."""
        if not self.spec.protocol.pretrain_epochs:
            return None
        method = load_method(self.spec.method, self.spec.method_folder)
        key = method.pretrain_key(method.Params.model_validate(self.spec.params))
        return f"pretraining-{self._digest(key, self.spec.resources.cpus, bool(self.spec.resources.gpus))}"

    @property
    def experiment(self) -> str:
        """Like `identity`, but the same on any hardware."""
        return self._digest(self.spec.params)

    def _digest(self, *more: Any) -> str:
        # Defaults are left out, so that a key which a later release adds does not change stored names.
        data = self.spec.data.model_dump(exclude_defaults=True, exclude={"source", "path"})
        protocol = self.spec.protocol.model_dump(exclude_defaults=True)
        parts = [data, protocol, self.spec.method, self.spec.seed, self.task_limit, self.inputs, *more]
        return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:12]


@dataclass(frozen=True, kw_only=True)
class Progress:
    """All that a job has measured so far, so that a report which is lost or repeated does no harm."""

    measurements: Measurements | None = None
    finished: bool = False
    error: str | None = None
    """Why the job failed. It would fail again, so it is not retried."""
    traceback: str | None = None
    storage_error: str | None = None
    """Why a checkpoint could not be read or written. That is no fault of the job."""
    guesses: list[Labels] = field(default_factory=list)
    """Under `guess_test`: the predictions behind each cell of the test matrix, row by row."""
    node: str | None = None


class Schedule(Protocol):
    """Where the runner gets its jobs."""

    @property
    def exhausted(self) -> bool:
        """Whether all jobs have been handed out."""

    def next_job(self) -> Job | None: ...

    def record(self, job: Job, progress: Progress) -> bool:
        """Stores a job's progress, and says whether the job is to go on."""


def afresh(record: Record) -> Record:
    """A failed run, to be tried again."""
    return record.changed(
        state="waiting", measurements=Measurements(), row_times=[], error=None, traceback=None, ended_at=None
    )


def advanced(record: Record, progress: Progress) -> Record:
    now = time.time()
    measurements = progress.measurements or record.measurements
    # After a lost checkpoint, rows come a second time. They keep their first times, which MLflow has.
    times = record.row_times + [now] * (len(measurements.validation) - len(record.row_times))
    record = record.changed(measurements=measurements, row_times=times, node=progress.node or record.node)
    if progress.error is not None:
        error, trace = redact(progress.error), progress.traceback and redact(progress.traceback)
        return record.changed(state="failed", error=error, traceback=trace, ended_at=now)
    return record.changed(state="complete", ended_at=now) if progress.finished else record
