"""The figures of continual learning, from an accuracy matrix."""

from collections.abc import Sequence
from statistics import fmean

from pydantic import BaseModel, ConfigDict

Matrix = list[list[float]]
"""Row i holds the accuracies on tasks 0 to i, after task i was learned."""


class Scores(BaseModel):
    """An accuracy matrix and its summaries, all as fractions. An undefined figure is None."""

    model_config = ConfigDict(frozen=True)

    accuracy_matrix: Matrix
    first_scored_task: int
    """Counted from 1. It is 2 after pre-training, whose task is left out of the means."""
    average_accuracy: float | None
    average_forgetting: float | None
    backward_transfer: float | None
    learning_accuracy: float | None


def score(matrix: Matrix, first_scored_task: int = 1) -> Scores:
    """Summarises a matrix. Forgetting is that of Chaudhry et al. (2018), and may be negative."""
    if not matrix or any(len(row) != i + 1 for i, row in enumerate(matrix)):
        raise ValueError("row i of an accuracy matrix must hold i accuracies, counting from 1")
    last = matrix[-1]
    tasks = range(first_scored_task - 1, len(matrix))
    earlier = tasks[:-1]
    return Scores(
        accuracy_matrix=matrix,
        first_scored_task=first_scored_task,
        average_accuracy=_mean([last[j] for j in tasks]),
        average_forgetting=_mean([max(row[j] for row in matrix[j:-1]) - last[j] for j in earlier]),
        backward_transfer=_mean([last[j] - matrix[j][j] for j in earlier]),
        learning_accuracy=_mean([matrix[j][j] for j in tasks]),
    )


def _mean(values: Sequence[float]) -> float | None:
    """Rounded, so that a forgetting of 0 is not shown as 2.8e-17, or as -0.0."""
    return round(fmean(values), 14) + 0.0 if values else None
