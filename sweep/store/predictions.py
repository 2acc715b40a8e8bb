"""The labels that a run on a fresh seed predicted for the test images, as an .npz file.

A script gives its test matrix instead, which is kept apart from its record in the same way.
"""

from collections.abc import Iterable, Sequence
from itertools import count
from pathlib import Path
from typing import Any, cast

import numpy as np

from instaparam_core.metrics import Matrix
from instaparam_core.training.evaluation import Occasion, Prediction
from sweep.store.directory import read_arrays, write_arrays


def write_predictions(path: Path, predictions: Sequence[Prediction]) -> None:
    """The matrix's cells have numpy's own names. The others' names hold their place, occasion and task."""
    cells = [labels for occasion, _, labels in predictions if occasion == "row"]
    others = {
        f"{place}-{occasion}-{task}": labels
        for place, (occasion, task, labels) in enumerate(predictions)
        if occasion != "row"
    }
    write_arrays(path, cells, **others)


def read_predictions(path: Path) -> list[Prediction]:
    with np.load(path) as arrays:
        others = [(name.split("-"), arrays[name]) for name in arrays if "-" in name]
        cells = _cells_of_rows(arrays[f"arr_{index}"] for index in range(len(arrays) - len(others)))
    besides_the_matrix = [
        Prediction(cast(Occasion, occasion), int(task), labels) for (_, occasion, task), labels in others
    ]
    return [*(Prediction(*cell) for cell in cells), *besides_the_matrix]


def write_test_matrix(path: Path, matrix: Matrix) -> None:
    write_arrays(path, [np.array(row) for row in matrix])


def read_test_matrix(path: Path) -> Matrix:
    return [row.tolist() for row in read_arrays(path)]


def _cells_of_rows(labels: Iterable[Any]) -> list[tuple[Occasion, int, Any]]:
    """Gives its occasion and task to each cell of a matrix that is stored row by row."""
    tasks = (task for row in count(1) for task in range(row))
    return [("row", task, cell) for task, cell in zip(tasks, labels, strict=False)]
