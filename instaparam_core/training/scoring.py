"""Compares predictions with the true labels. Every metric, of validation and of test data, begins here.

A worker scores the validation predictions as it makes them. The driver scores the test predictions later.
"""

from collections.abc import Iterable

import numpy as np

from instaparam_core.measurements import Measurements, Split
from instaparam_core.metrics import Matrix, OtherEvaluations
from instaparam_core.scenarios.stream import TaskStream
from instaparam_core.training.evaluation import Occasion, Prediction


def add_accuracies(
    measured: Measurements, stream: TaskStream, split: Split, predicted: Iterable[Prediction]
) -> None:
    """The predictions must come in the order in which they were made."""
    matrix, others = (
        getattr(measured, split),
        measured.other_evaluations.setdefault(split, OtherEvaluations()),
    )
    others.images = [
        len(task.test) if split == "test" else task.validation_available for task in stream.tasks
    ]
    for occasion, task, labels in predicted:
        accuracy = float(np.mean(labels == stream.held_out_labels(split, task)))
        add_accuracy(matrix, others, occasion, task, accuracy)


def add_accuracy(
    matrix: Matrix, others: OtherEvaluations, occasion: Occasion, task: int, accuracy: float
) -> None:
    if occasion != "row":
        others.add(occasion, task, accuracy)
    elif task:
        matrix[-1].append(accuracy)
    else:
        matrix.append([accuracy])
