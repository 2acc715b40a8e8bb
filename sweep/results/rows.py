"""All trials as rows, for CSV and pandas."""

from typing import Any

from instaparam_core.metrics import METRICS
from sweep.results.snapshot import Results

_STANDING = ("number", "state", "eligible", "best")
_COSTS = ("tasks_done", "cpu_seconds", "parameter_count", "stored_bytes_total", "error")


def trial_columns(results: Results) -> list[str]:
    """The searched parameters come before the others."""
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
