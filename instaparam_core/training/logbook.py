"""Gathers what a learner logs, in a size that does not grow with the stream."""

import math
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from instaparam_core.learner import NEWLY_LOGGED, Learner
from instaparam_core.measurements import Logged

MAX_NAMES = 100
POINTS_PER_TASK = 50
_DIVERGED = 1e150  # counts as infinite, since its square would be


def take_logged(learner: Learner) -> dict[str, float | Tensor]:
    """What the learner has logged since this was last called."""
    values: dict[str, float | Tensor] = vars(learner).pop(NEWLY_LOGGED, {})
    return values


class Logbook:
    """The values of one task, which is cut into equal stretches. Each keeps a name's last value."""

    def __init__(self, batches_before: int, batches: int) -> None:
        self._before = batches_before
        self._stretch = max(1, math.ceil(batches / POINTS_PER_TASK))
        self._points: dict[str, dict[int, tuple[int, float | Tensor]]] = {}

    def collect(self, learner: Learner, batch: int) -> None:
        """`batch` counts from 1 within the task."""
        for name, value in take_logged(learner).items():
            self._points.setdefault(name, {})[(batch - 1) // self._stretch] = (self._before + batch, value)
        if len(self._points) > MAX_NAMES:
            raise ValueError(f"more than {MAX_NAMES} names were logged in one task. Log under fixed names.")

    def state_dict(self) -> dict[str, dict[int, tuple[int, float]]]:
        return {
            name: {stretch: (batch, float(value)) for stretch, (batch, value) in points.items()}
            for name, points in self._points.items()
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._points = {name: dict(points) for name, points in state.items()}

    def logged(self) -> Logged:
        return {
            name: [(batch, _if_finite(float(value))) for batch, value in points.values()]
            for name, points in self._points.items()
        }


def _if_finite(value: float) -> float | None:
    return value if abs(value) < _DIVERGED else None
