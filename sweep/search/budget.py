"""How a race divides its budget. All amounts are in full runs."""

import math
from dataclasses import dataclass
from typing import Self

from sweep.search.lengths import StreamLengths
from sweep.spec.model import Search

ROUNDING = 1e-9
_LEAST_FOR_SHORT_RUNS, _LEAST_FOR_TWO_SEEDS, _LEAST_FOR_THREE_SEEDS = 4, 5, 30
_ROUNDS, _LARGEST_ROUND = 14, 64


@dataclass(frozen=True)
class Budget:
    amount: float
    short_length: int | None
    """None if short runs would save nothing."""
    short_cost: float
    """Of a new trial's first run, which is a full one if there are no short ones."""

    @classmethod
    def of(cls, search: Search, lengths: StreamLengths, configurations: int | None) -> Self:
        """`configurations` is the size of the space, if that can be counted."""
        most = search.size
        fits_in_full = configurations is not None and configurations + cls(most, None, 1).for_seeds <= most
        short = None if most < _LEAST_FOR_SHORT_RUNS or fits_in_full else lengths.short
        if search.trials and short:
            most = min(most, max(2 + most * 2 / 3, 6 + most * lengths.cost(short)))
        return cls(most, short, lengths.cost(short))

    @property
    def seeds(self) -> int:
        """Those of each finalist."""
        return 1 + (self.amount >= _LEAST_FOR_TWO_SEEDS) + (self.amount >= _LEAST_FOR_THREE_SEEDS)

    @property
    def finalists(self) -> int:
        return max(2, round(math.sqrt(self.amount / 6)))

    @property
    def for_seeds(self) -> int:
        return self.finalists * (self.seeds - 1)

    @property
    def for_the_last_look(self) -> int:
        """The full runs of what the model thinks best in the end, before the finalists are chosen."""
        return min(max(1, round(self.amount / 10)), _LARGEST_ROUND)

    @property
    def for_exploring(self) -> float:
        return self.amount - self.for_the_last_look - self.for_seeds

    @property
    def trials_of_a_sampler(self) -> int:
        """How many it pays for if another sampler than the model chooses them."""
        return max(
            1, int(self.amount / 3 / self.short_cost if self.short_length else self.amount - self.for_seeds)
        )

    def first_trials(self, entries: int) -> int:
        """How many after the start are spread evenly, before the model has a say."""
        return max(2, min(3 * entries, round(self.amount / 5 / self.short_cost)))

    def of_a_round(self, batch: int | None) -> float:
        return batch or min(max(1, self.amount / _ROUNDS), _LARGEST_ROUND)
