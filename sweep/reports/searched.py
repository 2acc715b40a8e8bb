"""A searched parameter as a sweep's trials have met it."""

from dataclasses import dataclass
from typing import Any

from search_spaces import Choice, Entry, Range, is_among
from sweep.model.coordinates import is_number
from sweep.results import Results


@dataclass(frozen=True)
class Searched:
    name: str
    entry: Entry
    values: dict[int, Any]
    """By trial, in each trial whose `when` held. Trial 0's may lie outside the entry."""
    ranked: list[int]
    """Those that are complete, from best to worst."""

    @property
    def ends(self) -> tuple[float, float] | None:
        """The entry's least and greatest value. None unless it holds several numbers and nothing else."""
        if isinstance(self.entry, Range):
            return (self.entry.low, self.entry.high) if self.entry.low < self.entry.high else None
        numbers: list[Any] = [choice for choice in self.entry.choices if is_number(choice)]
        return (min(numbers), max(numbers)) if len(numbers) == self.entry.size > 1 else None

    @property
    def choices(self) -> list[Any]:
        """With any other value that a trial has. In rising order if they are numbers. A range has none."""
        if not isinstance(self.entry, Choice):
            return []
        choices: list[Any] = list(self.entry.choices)
        for value in self.values.values():
            if not is_among(value, choices):
                choices.append(value)
        return sorted(choices) if all(map(is_number, choices)) else choices


def searched_parameters(results: Results) -> list[Searched]:
    space = results.spec.search_space
    points = {number: space.point(trial.params.get) for number, trial in results.trials.items()}
    return [
        Searched(
            name,
            entry,
            values={number: point[name] for number, point in points.items() if name in point},
            ranked=[number for number in results.standings.order if name in points[number]],
        )
        for name, entry in space.items()
    ]
