"""A search space as the unit cube. A parameter whose `when` does not hold has the coordinate NaN."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from search_spaces import Choice, Entry, Range, Space, index_among

Floats = NDArray[np.floating[Any]]
Flags = NDArray[np.bool_]

_MOST_LEVELS = 200  # a range with more values counts as continuous
_UNKNOWN_CHOICE = -1.0


class Axis:
    """One parameter's values, from 0 to 1. Numbers lie in rising order, on the scale that is sampled."""

    def __init__(self, entry: Entry) -> None:
        self._entry = entry
        listed = isinstance(entry, Choice) or (entry.size or math.inf) <= _MOST_LEVELS
        values: list[Any] = [entry.nth(index) for index in range(entry.size or 0)] if listed else []
        values = [entry.low] if isinstance(entry, Range) and entry.low == entry.high else values
        self.is_ordered = all(map(is_number, values))
        self._values = sorted(values) if self.is_ordered else values
        self.levels: Floats = np.array([self.of(value) for value in self._values])
        """The coordinates of its values. It is empty for a continuous range."""

    def of(self, value: Any) -> float:
        """A value's coordinate. It may lie outside the space, as one of trial 0 or of an earlier space."""
        entry, count = self._entry, len(self._values)
        if isinstance(entry, Range):
            if not is_number(value):
                return math.nan
            if entry.log and value <= 0:
                return -1.0
            low, at, high = map(math.log if entry.log else float, (entry.low, value, entry.high))
            return min(max((at - low) / (high - low or 1), -1.0), 2.0)
        if value in entry:
            return index_among(value, self._values) / max(count - 1, 1)
        if self.is_ordered and is_number(value):
            return float(np.interp(value, self._values, np.linspace(0, 1, count), -0.5, 1.5))
        return _UNKNOWN_CHOICE

    def value(self, coordinate: float) -> Any:
        if self._values:
            return self._values[np.abs(self.levels - coordinate).argmin()]
        entry = self._entry
        assert isinstance(entry, Range)
        if entry.log:
            found = entry.low * math.pow(entry.high / entry.low, coordinate)
        else:
            found = entry.low + coordinate * (entry.high - entry.low)
        # People read and type these values, so they are rounded to about a ten-thousandth of the range.
        digits = 4 + max(0, round(math.log10(abs(found) / (entry.high - entry.low or 1) or 1)))
        nearest = entry.nearest(float(f"{found:.{digits}g}"))
        return nearest if entry.whole else float(nearest)

    def from_uniform(self, draws: Floats) -> Floats:
        """Coordinates for uniform draws from [0, 1). Each value of a list is equally likely."""
        if isinstance(self._entry, Choice) or (self._values and not self._entry.log):
            return self.levels.take((draws * len(self.levels)).astype(int))
        return self.nearest(draws)

    def nearest(self, coordinates: Floats) -> Floats:
        if not self._values:
            return coordinates.clip(0, 1)
        return np.asarray(self.levels[np.abs(coordinates[:, None] - self.levels).argmin(axis=1)])


class Cube:
    """An array of points has a row for each point, and a column for each searched parameter."""

    def __init__(self, space: Space) -> None:
        self._space, self.names = space, list(space)
        self.axes = [Axis(entry) for entry in space.values()]
        self.is_ordered = np.array([axis.is_ordered for axis in self.axes], dtype=bool)

    @property
    def middle(self) -> Floats:
        """The centre, with a value for every parameter, whatever its `when`."""
        return np.concatenate([axis.nearest(np.array([0.5])) for axis in self.axes])

    def point_of(self, params: Mapping[str, Any]) -> Floats:
        active = self._space.point(params.get)
        named = zip(self.names, self.axes, strict=True)
        return np.array([axis.of(active[name]) if name in active else math.nan for name, axis in named])

    def values_at(self, point: Floats) -> dict[str, Any]:
        places = {name: index for index, name in enumerate(self.names)}
        return self._space.point(lambda name: self.axes[places[name]].value(float(point[places[name]])))

    def from_uniform(self, draws: Floats) -> Floats:
        columns = [axis.from_uniform(column) for axis, column in zip(self.axes, draws.T, strict=True)]
        return self.only_active(np.column_stack(columns))

    def around(self, centres: Floats, count: int, random: np.random.Generator) -> Floats:
        """So many points, each of which differs from one of the centres in a few parameters."""
        shape = (count, len(self.axes))
        points = centres[random.integers(len(centres), size=count)]
        moves = random.random(shape) < random.uniform(0.15, 0.7, (count, 1))
        steps = random.normal(size=shape) * random.choice([0.07, 0.15, 0.3], (count, 1))
        for index, axis in enumerate(self.axes):
            own, drawn = points[:, index], axis.from_uniform(random.random(count))
            if axis.is_ordered:  # where there are few values, steps are enlarged to reach the next one
                moved = own + steps[:, index] * max(1, 8 / (len(axis.levels) or 8))
            else:
                moved = np.where(random.random(count) < 0.5, drawn, own)
            points[:, index] = axis.nearest(
                np.where(np.isnan(own), drawn, np.where(moves[:, index], moved, own))
            )
        return self.only_active(points)

    def only_active(self, points: Floats) -> Floats:
        """With NaN wherever a parameter's `when` does not hold."""
        active = np.ones(points.shape, dtype=bool)
        for index, name in enumerate(self.names):
            for parent, wanted in self._space.requirements(name).items():
                column = self.names.index(parent)
                active[:, index] &= np.isin(
                    points[:, column], [self.axes[column].of(each) for each in wanted]
                )
        return np.where(active, points, math.nan)


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
