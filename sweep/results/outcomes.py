"""What the verbs return, and what `--json` prints. These shapes are promised; the stored ones are apart."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ConfigDict, PrivateAttr

from instaparam_core.measurements import CurvePoint
from instaparam_core.metrics import METRICS, Matrix, Scores
from sweep.results.snapshot import Results
from sweep.store.records import State

if TYPE_CHECKING:
    import optuna
    import pandas
_STANDING = ("number", "state", "eligible", "best")
_COSTS = ("tasks_done", "cpu_seconds", "parameter_count", "stored_bytes_total", "error")


class _Outcome(BaseModel):
    model_config = ConfigDict(frozen=True)


class Run(_Outcome):
    """The outcome of `train`."""

    validation: Scores | None
    test: Scores
    curve: list[CurvePoint]
    """Under `protocol.evaluate_every`: on the validation split, or on the test split where there is none."""
    cpu_seconds: float
    parameter_count: int
    stored_bytes: dict[str, int]


class Trial(_Outcome):
    number: int
    state: State
    params: dict[str, Any]
    validation: Scores | None
    """None unless the trial is complete."""
    partial_matrix: Matrix | None
    """The rows that a trial which is not complete has reached."""
    error: str | None
    eligible: bool
    """Whether it reaches the accuracy threshold."""
    cpu_seconds: float
    parameter_count: int
    stored_bytes: dict[str, int]


class Estimate(_Outcome):
    """A mean over seeds, with the seeds' standard deviation and Student's 95% interval of the mean."""

    mean: float
    std: float
    low: float
    high: float


class Estimates(_Outcome):
    """The declared fields are public. Any further headline metric becomes an extra field."""

    model_config = ConfigDict(extra="allow")

    average_accuracy: Estimate
    average_forgetting: Estimate


class ConfirmedTrial(_Outcome):
    """A trial on fresh seeds. Its estimates are None if one of its runs failed."""

    number: int
    validation: Estimates | None
    test: Estimates | None
    test_minus_trial_0: Estimates | None
    """Paired by seed."""
    error: str | None
    cpu_seconds: float
    """Of one run, on average."""


class Confirmation(_Outcome):
    """The outcome of `confirm`."""

    winner: int | None
    seeds: list[int]
    trials: list[ConfirmedTrial]
    """From best to worst on validation."""
    verdict: str


class Status(_Outcome):
    """A sweep at one moment."""

    name: str
    directory: Path
    best: int | None
    """The number of the best trial by the sweep's own validation scores."""
    confirmed: int | None
    """The number of the trial that `confirm` chose."""
    trials: list[Trial]

    _results: Results = PrivateAttr()

    def dataframe(self) -> "pandas.DataFrame":
        """A row a trial, indexed by its number, with the columns of the CSV export."""
        import pandas

        frame = pandas.DataFrame(trial_rows(self._results), columns=trial_columns(self._results))
        return frame.set_index("number")

    def study(self) -> "optuna.Study":
        """The Optuna study, in memory: changing it does not touch the sweep."""
        from sweep.results.optuna_view import study_of

        return study_of(self._results)


def status_of(results: Results) -> Status:
    trials = [
        Trial(
            number=number,
            validation=trial.final_scores,
            partial_matrix=None if trial.final_scores else trial.measurements.validation,
            eligible=number in results.standings.eligible,
            **trial.model_dump(include={"state", "params", "error"}),
            **trial.measurements.model_dump(include={"cpu_seconds", "parameter_count", "stored_bytes"}),
        )
        for number, trial in results.trials.items()
    ]
    status = Status(
        name=results.spec.name,
        directory=results.directory.path,
        best=results.standings.best,
        confirmed=results.confirmation.winner if results.confirmation else None,
        trials=trials,
    )
    status._results = results  # noqa: SLF001 - hidden only from the public API
    return status


def trial_columns(results: Results) -> list[str]:
    """For CSV and pandas. The searched parameters come before the others."""
    names = [*results.spec.space, *(name for trial in results.trials.values() for name in trial.params)]
    params = [f"params.{name}" for name in dict.fromkeys(names)]
    return [*_STANDING, *(metric.name for metric in METRICS), *_COSTS, *params]


def trial_rows(results: Results) -> list[dict[str, Any]]:
    rows = []
    for number, trial in results.trials.items():
        measured, ranks = trial.measurements, results.standings
        standing = (number, trial.state, number in ranks.eligible, number == ranks.best)
        sizes = (measured.parameter_count, sum(measured.stored_bytes.values()))
        costs = (len(measured.validation), measured.cpu_seconds, *sizes, trial.error)
        row: dict[str, Any] = dict(zip(_STANDING + _COSTS, standing + costs, strict=True))
        row |= {metric.name: metric.of(trial.scores) for metric in METRICS if trial.final_scores}
        rows.append(row | {f"params.{name}": value for name, value in trial.params.items()})
    return rows
