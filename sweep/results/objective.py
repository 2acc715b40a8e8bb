"""The objective: the least forgetting, among the trials that reach an accuracy threshold.

Forgetting alone would choose a trial that learned nothing, since it has nothing to forget.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

from instaparam_core.metrics import ACCURACY, FORGETTING, Scores
from sweep.spec import Objective

_DIGITS = 12  # means of the same counts can differ in their last bits, and are still ties

OBJECTIVE_METRICS = (ACCURACY, FORGETTING)


class Point(NamedTuple):
    """Where a trial lies in the objective's metrics. An undefined one is NaN."""

    accuracy: float
    forgetting: float

    @classmethod
    def of(cls, scores: Scores) -> Self:
        return cls(*(math.nan if m.of(scores) is None else m.of(scores) for m in OBJECTIVE_METRICS))


@dataclass(frozen=True)
class Standings:
    order: list[int]
    """Trial numbers: the eligible ones by forgetting, then the others by accuracy."""
    eligible: frozenset[int]
    threshold: float | None
    """The accuracy that makes a trial eligible."""
    pareto_front: frozenset[int]

    @property
    def best(self) -> int | None:
        return self.order[0] if self.eligible else None


def standings(points: Mapping[int, Point], objective: Objective) -> Standings:
    """Ranks complete trials. One with a metric that is not finite is left out."""
    finite = {
        number: Point(*(round(value, _DIGITS) for value in point))
        for number, point in points.items()
        if all(map(math.isfinite, point))
    }
    by_accuracy = sorted(finite, key=lambda n: (-finite[n].accuracy, finite[n].forgetting, n))
    least = objective.min_accuracy
    if objective.accuracy_within is not None and finite:
        least = round(finite[by_accuracy[0]].accuracy - objective.accuracy_within, _DIGITS)
    eligible = frozenset(n for n in finite if least is not None and finite[n].accuracy >= least)
    # The sort is stable, so ties in forgetting go to accuracy, and then to the earlier trial.
    order = sorted(by_accuracy, key=lambda n: finite[n].forgetting if n in eligible else math.inf)

    front: list[int] = []
    for number in by_accuracy:
        if not front or finite[number].forgetting < finite[front[-1]].forgetting:
            front.append(number)
    return Standings(order, eligible, least, frozenset(front))
