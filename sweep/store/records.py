"""What is stored about a sweep and its runs. Later releases must read these: add only optional fields."""

from functools import cached_property
from typing import Any, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict

from instaparam_core.measurements import Measurements
from instaparam_core.metrics import Scores, score
from sweep.spec import Resources, Spec

FORMAT = 1

State = Literal["waiting", "running", "complete", "pruned", "failed"]


class _Stored(BaseModel):
    model_config = ConfigDict(frozen=True)


class Manifest(_Stored):
    """What never changes about a sweep."""

    format: int = FORMAT
    id: str
    created_at: float
    data_fingerprint: str
    task_classes: list[list[str]]
    """The names of the classes of each task that the sweep sees."""
    validation_images: list[int]
    """For each of those tasks."""


class RunRecord(_Stored):
    """One training run. Times are seconds since 1970."""

    state: State = "waiting"
    params: dict[str, Any]
    resources: Resources
    first_scored_task: int
    measurements: Measurements = Measurements()
    error: str | None = None
    traceback: str | None = None
    node: str | None = None
    """The Ray node that last reported on it."""
    versions: dict[str, str] = {}
    method_code: str = ""
    """A digest of the files of a user's method, as they were when it ran."""
    created_at: float
    row_times: list[float] = []
    """When each row of the matrix came in."""
    ended_at: float | None = None

    @property
    def finished(self) -> bool:
        return self.state in ("complete", "pruned", "failed")

    @cached_property
    def scores(self) -> Scores:
        """Of the rows so far, of which there must be one."""
        return score(self.measurements.validation, self.first_scored_task)

    @property
    def final_scores(self) -> Scores | None:
        """None unless the run is complete, so that a part of a stream is never compared with a whole one."""
        return self.scores if self.state == "complete" else None

    def changed(self, **changes: Any) -> Self:
        # Not model_copy, which would carry the cached scores along.
        return type(self)(**{name: getattr(self, name) for name in type(self).model_fields} | changes)


class TrialRecord(RunRecord):
    number: int


class SeedRecord(RunRecord):
    """A run of a trial's parameters on a fresh seed."""

    trial: int
    seed: int
    class_order_seed: int | None


class SeedResult(_Stored):
    name: str
    """The name of its SeedRecord."""
    seed: int
    class_order_seed: int | None
    validation: Scores | None
    test: Scores | None
    error: str | None
    cpu_seconds: float


class Contender(_Stored):
    """A trial that `confirm` ran."""

    trial: int
    params: dict[str, Any]
    runs: list[SeedResult]
    """In the order of their seeds, which all contenders share."""


class ConfirmationRecord(_Stored):
    """The outcome of the latest `confirm`. Test scores are added only after `winner` has been stored."""

    winner: int | None
    contenders: list[Contender]
    spec: dict[str, Any]
    """The sweep's spec, with the overrides that `confirm` was given."""
    sweep_best: int | None
    """The sweep's own best trial at the time."""
    test_fingerprint: str | None = None
    """None until the test scores are in."""

    @property
    def settings(self) -> Spec:
        return Spec.model_validate(self.spec)


Record = TypeVar("Record", bound=RunRecord)
