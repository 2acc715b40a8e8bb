"""What a search sees of a problem, and how its answer is judged."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

from search_spaces import Choice, Entry, parse_entry
from sweep.spec import Spec
from sweep.spec.sections import Objective

FULL_LENGTH, SHORT_LENGTH = 540, 60
"""Images a task, as in the recorded tables."""

Params = Mapping[str, Any]


class Scores(NamedTuple):
    accuracy: float
    forgetting: float = 0.0


class Outcome(NamedTuple):
    cost: float
    """In full runs."""
    regret: float
    """In points."""


class Problem(ABC):
    """One replay of a problem. It counts what the search spends."""

    has_short_runs = True

    def __init__(self, space: Params, start: Params, objective: Params, replay: int) -> None:
        # The method is a stand-in, and is never asked about the parameters.
        self.spec = Spec(
            name="replay",
            data={"source": "digits", "tasks": 2},
            method="finetune",
            params=start,
            space={name: parse_entry(entry) for name, entry in space.items()},
            objective=Objective(**objective),
            search={"seed": replay},
        )
        self.replay, self.spent = replay, 0.0

    def run(self, params: Params, seed: int = 0, images: int | None = None) -> Scores | None:
        """None if it diverges. Without `images`, it is a full run."""
        scores, cost = self._run(self.spec.params | dict(params), seed, (images or FULL_LENGTH) / FULL_LENGTH)
        self.spent += cost
        return scores

    def outcome(self, chosen: Params | None) -> Outcome:
        """A search that names no trial is left with its start."""
        return Outcome(self.spent, 100 * self.regret(self.spec.params | dict(chosen or {})))

    def position(self, params: Params) -> list[float]:
        """In the unit cube."""
        return [_share(entry, params[name]) for name, entry in self.spec.space.items()]

    @abstractmethod
    def regret(self, params: Params) -> float:
        """How much worse than the best it truly is: its forgetting, plus any shortfall from the threshold."""

    @abstractmethod
    def _run(self, params: Params, seed: int, share: float) -> tuple[Scores | None, float]:
        """The scores on that share of the stream, and the cost."""


def usual_cost(share: float) -> float:
    """As in the recorded tables, a part of a run's time does not shrink with its stream."""
    return 0.07 + 0.93 * share


def _share(entry: Entry, value: Any) -> float:
    if isinstance(entry, Choice):
        return (entry.choices.index(value) + 0.5) / entry.size
    if entry.size:
        return (value - entry.low + 0.5) / entry.size
    low, at, high = map(math.log if entry.log else float, (entry.low, value, entry.high))
    return (at - low) / (high - low)
