"""Reads the accuracy matrix that a script has written."""

import json
import math
from itertools import combinations
from pathlib import Path
from statistics import fmean
from typing import Any

from instaparam_core.config import MAX_TASKS
from instaparam_core.metrics import Matrix
from search_spaces import show
from sweep.messages import size
from sweep.spec.script import RESULT_VARIABLE

_MOST_BYTES = 50 * MAX_TASKS**2
_SHAPE = "Row i holds the accuracies on tasks 1 to i after task i, as in [[0.9], [0.7, 0.95]]."
_BY_CHANCE, _LEAST_GAP = 0.18, 0.03
"""How much better a task may score before its training than after it: in one pair of cells, and over many."""


class TransposedError(ValueError):
    """The matrix has a row for each task, and not for each point in time."""


class NotFiniteError(ValueError):
    """An accuracy is NaN, as after training has diverged."""


def read_matrix(file: Path) -> Matrix:
    """What a square one says of tasks to come is left out. A ValueError goes on from the script's name."""
    if not file.is_file():
        raise ValueError(f"ended without writing the file that {RESULT_VARIABLE} names.")
    if file.stat().st_size > _MOST_BYTES:
        raise ValueError(f"wrote a result of over {size(_MOST_BYTES)}. Write only the matrix.")
    try:
        rows = json.loads(file.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"wrote a result that is not one JSON value ({error}). {_SHAPE}") from None
    if not (isinstance(rows, list) and rows and all(isinstance(row, list) for row in rows)):
        raise ValueError(f"wrote {show(rows)}, which is not a list of rows. {_SHAPE}")
    if len(rows) > MAX_TASKS:
        raise ValueError(f"wrote {len(rows):,} rows, and the limit is {MAX_TASKS:,} tasks.")
    lengths = [len(row) for row in rows]
    if lengths not in ([*range(1, len(rows) + 1)], [len(rows)] * len(rows)):
        raise ValueError(f"wrote rows of the lengths {show(lengths)}. {_SHAPE}")
    if lengths[0] > 1:
        _refuse_a_transposed_square(rows)
    return [[_fraction(cell, after) for cell in row[:after]] for after, row in enumerate(rows, 1)]


def _refuse_a_transposed_square(rows: list[list[Any]]) -> None:
    pairs = list(combinations(range(len(rows)), 2))
    above, below = [rows[i][j] for i, j in pairs], [rows[j][i] for i, j in pairs]
    if not any(_is_a_fraction(cell) and cell for cell in below) and any(
        _is_a_fraction(c) and c for c in above
    ):
        fault = "that is filled only above its diagonal"
    elif all(_is_a_fraction(cell) for row in rows for cell in row):
        # A network that has collapsed also scores low on the task that it has just been trained on.
        gap = fmean(
            early - late if 2 * rows[j][j] >= early + late else min(early - late, 0)
            for (_, j), early, late in zip(pairs, above, below, strict=True)
        )
        # Cells above the diagonal are mostly of later tasks, which may simply be easier.
        gap -= max(0.0, fmean(rows[j][j] - rows[i][i] for i, j in pairs))
        if gap <= max(_LEAST_GAP, _BY_CHANCE / math.sqrt(len(pairs))):
            return
        fault = "in which the tasks score better before they are learned than afterwards"
    else:
        return
    raise TransposedError(
        f"wrote a square matrix {fault}. Transpose it if its rows are tasks. If it is right as it is, leave "
        f"out what lies above its diagonal. {_SHAPE}"
    )


def _is_a_fraction(cell: Any) -> bool:
    return _is_a_number(cell) and bool(0 <= cell <= 1)


def _is_a_number(cell: Any) -> bool:
    return isinstance(cell, int | float) and not isinstance(cell, bool)


def _fraction(cell: Any, row: int) -> float:
    if _is_a_fraction(cell):
        return float(cell)
    advice = " If that is in percent, divide by 100." * (_is_a_number(cell) and 1 < cell <= 100)
    kind = NotFiniteError if isinstance(cell, float) and not math.isfinite(cell) else ValueError
    raise kind(f"wrote {show(cell)} in row {row}, which is not a fraction from 0 to 1.{advice}")
