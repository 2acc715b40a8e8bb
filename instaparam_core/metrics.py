"""The metrics of continual learning. To add one, give `Scores` a field: every output reads `METRICS`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, model_validator

Matrix = list[list[float]]
"""Row i holds the accuracies on tasks 0 to i, after task i was learned."""


@dataclass(frozen=True)
class Metric:
    label: str
    unit: str
    """The unit that is shown after multiplying by 100: % for an accuracy, points for a difference."""
    terms: Callable[[Matrix, range], Sequence[float]]
    """Takes a matrix and the scored tasks, and returns the values whose mean is the metric."""
    higher_is_better: bool = True
    headline: bool = False
    """Whether tables of trials and of fresh seeds show it. It must be defined after two scored tasks."""
    name: str = ""
    """That of its field in `Scores`."""

    def compute(self, matrix: Matrix, first_scored_task: int) -> float | None:
        terms = self.terms(matrix, range(first_scored_task - 1, len(matrix)))
        # Rounded, so that a forgetting of 0 is not shown as 2.8e-17, or as -0.0.
        return round(fmean(terms), 14) + 0.0 if terms else None


def _falls_from_peak(r: Matrix, tasks: range) -> list[float]:
    """Forgetting as Chaudhry et al. (2018) define it. It may be negative."""
    return [max(row[j] for row in r[j:-1]) - r[-1][j] for j in tasks[:-1]]


class Scores(BaseModel):
    """An accuracy matrix and its metrics, all as fractions. An undefined metric is None."""

    model_config = ConfigDict(frozen=True)

    accuracy_matrix: Matrix
    first_scored_task: int
    """Counted from 1. It is 2 after pre-training, whose task is left out of the means."""
    average_accuracy: Annotated[
        float | None, Metric("accuracy", "%", lambda r, tasks: [r[-1][j] for j in tasks], headline=True)
    ]
    average_forgetting: Annotated[
        float | None, Metric("forgetting", "points", _falls_from_peak, higher_is_better=False, headline=True)
    ]
    backward_transfer: Annotated[
        float | None,
        Metric("backward transfer", "points", lambda r, tasks: [r[-1][j] - r[j][j] for j in tasks[:-1]]),
    ]
    learning_accuracy: Annotated[
        float | None, Metric("learning accuracy", "%", lambda r, tasks: [r[j][j] for j in tasks])
    ]

    @model_validator(mode="before")
    @classmethod
    def _compute_missing(cls, given: Any) -> Any:
        """This also completes scores that were stored before a metric existed."""
        match given:
            case {"accuracy_matrix": list(matrix), "first_scored_task": int(first)}:
                return {m.name: m.compute(matrix, first) for m in METRICS if m.name not in given} | given
        return given


METRICS: list[Metric] = [
    replace(f.metadata[0], name=name) for name, f in Scores.model_fields.items() if f.metadata
]
METRIC_NAMES = tuple(metric.name for metric in METRICS)
COSTS = ("cpu_seconds", "parameter_count", "stored_bytes")
BUILT_IN_VALUES = (*METRIC_NAMES, *COSTS)
"""What is known of any run. A method's own values have other names."""
HEADLINE = [metric for metric in METRICS if metric.headline]
_BY_NAME = {metric.name: metric for metric in METRICS}
ACCURACY, FORGETTING = _BY_NAME["average_accuracy"], _BY_NAME["average_forgetting"]


def needs_two_tasks(name: str) -> bool:
    """Whether there is a metric of that name, which a single task leaves undefined."""
    return name in _BY_NAME and _BY_NAME[name].compute([[1.0]], 1) is None


def score(matrix: Matrix, first_scored_task: int = 1) -> Scores:
    if not matrix or any(len(row) != i + 1 for i, row in enumerate(matrix)):
        raise ValueError("row i of an accuracy matrix must hold i accuracies, counting from 1")
    return Scores.model_validate({"accuracy_matrix": matrix, "first_scored_task": first_scored_task})
