"""The objective: the least forgetting, among the trials that are accurate enough.

Forgetting alone would choose a trial that learned nothing, since it has nothing to forget.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

from instaparam_core.metrics import Scores
from sweep.spec import Objective

_DIGITS = 12  # means of the same counts can differ in their last bits, and are still ties


class Figures(NamedTuple):
    accuracy: float
    forgetting: float

    @classmethod
    def of(cls, scores: Scores) -> Self:
        accuracy, forgetting = scores.average_accuracy, scores.average_forgetting
        return cls(math.nan if accuracy is None else accuracy, math.nan if forgetting is None else forgetting)


@dataclass(frozen=True)
class Standings:
    order: list[int]
    """Trial numbers: the eligible ones by forgetting, then the others by accuracy."""
    eligible: frozenset[int]
    least_accuracy: float | None
    """Where the guard stands."""
    pareto_front: frozenset[int]

    @property
    def best(self) -> int | None:
        return self.order[0] if self.eligible else None


def standings(figures: Mapping[int, Figures], objective: Objective) -> Standings:
    """Ranks complete trials. One with a figure that is not finite is left out."""
    finite = {
        number: Figures(round(accuracy, _DIGITS), round(forgetting, _DIGITS))
        for number, (accuracy, forgetting) in figures.items()
        if math.isfinite(accuracy) and math.isfinite(forgetting)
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
