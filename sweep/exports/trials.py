"""All trials as rows, for CSV and pandas."""

import csv
import io
import json
from typing import Any

from sweep.results import Results

_FIGURES = ("average_accuracy", "average_forgetting", "backward_transfer", "learning_accuracy")
_STANDING = ("number", "state", "eligible", "best")
_COSTS = ("tasks_done", "cpu_seconds", "parameter_count", "stored_bytes_total", "error")


def trial_columns(results: Results) -> list[str]:
    """The searched parameters come before the others."""
    params = dict.fromkeys(
        [*results.spec.space, *(name for t in results.trials.values() for name in t.params)]
    )
    return [*_STANDING, *_FIGURES, *_COSTS, *(f"params.{name}" for name in params)]


def trial_rows(results: Results) -> list[dict[str, Any]]:
    """Only a complete trial has figures, so that a partial one is never compared with it."""
    rows = []
    for number, trial in results.trials.items():
        measured, ranks = trial.measurements, results.standings
        standing = (number, trial.state, number in ranks.eligible, number == ranks.best)
        stored = sum(measured.stored_bytes.values())
        costs = (
            len(measured.validation),
            measured.cpu_seconds,
            measured.parameter_count,
            stored,
            trial.error,
        )
        row: dict[str, Any] = dict(zip(_STANDING + _COSTS, standing + costs, strict=True))
        if number in results.complete:
            row |= trial.scores.model_dump(include=set(_FIGURES))
        rows.append(row | {f"params.{name}": value for name, value in trial.params.items()})
    return rows


def trials_csv(results: Results) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, trial_columns(results), lineterminator="\r\n")
    writer.writeheader()
    writer.writerows({column: _cell(value) for column, value in row.items()} for row in trial_rows(results))
    return text.getvalue()


def _cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        return json.dumps(value)
    # A spreadsheet would run such a text as a formula.
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return value
