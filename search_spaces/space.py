"""A set of entries, some of which may depend on others."""

from collections.abc import Callable, Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING, Any

from search_spaces.entries import (
    LIST_IN_A_CONDITION,
    Entry,
    Range,
    SpaceError,
    Value,
    is_among,
    parse_entry,
    show,
)

if TYPE_CHECKING:
    from optuna.trial import BaseTrial

MAX_GRID_POINTS = 10_000


class Space(Mapping[str, Entry]):
    """The searched parameters, by name.

    An entry is active in a trial when its `when` holds: each parameter that it names is either
    fixed or itself active, and has one of the wanted values. `fixed` gives the values of the
    parameters that are not searched.
    """

    def __init__(self, entries: Mapping[str, Any], fixed: Mapping[str, Any] | None = None) -> None:
        self._entries = {name: parse_entry(entry) for name, entry in entries.items()}
        self._fixed = {name: value for name, value in (fixed or {}).items() if name not in entries}
        self._order = self._parents_first()
        self._requirements: dict[str, dict[str, tuple[Value, ...]]] = {}
        for name in self._order:
            self._requirements[name] = self._gather_requirements(name)

    def __getitem__(self, name: str) -> Entry:
        return self._entries[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def suggest(self, trial: "BaseTrial") -> dict[str, Any]:
        """Asks an Optuna trial for the values of the active entries."""
        return self.point(lambda name: self[name].suggest(trial, name))

    def point(self, pick: Callable[[str], Any]) -> dict[str, Any]:
        """The values that `pick` gives the active entries. It is asked about parents first."""
        point: dict[str, Any] = {}
        for name in self._order:
            if self._is_active(name, point):
                point[name] = pick(name)
        return point

    def locate(self, params: Mapping[str, Any]) -> dict[str, Any] | None:
        """The active entries' values in a full set of parameters, or None if one lies outside its entry."""
        point = self.point(params.get)
        inside = all(name in params and value in self[name] for name, value in point.items())
        return point if inside else None

    def grid(self) -> list[dict[str, Any]]:
        """Every combination of active entries, once. Later entries vary faster."""
        points: list[dict[str, Any]] = [{}]
        for name in self._order:
            entry = self[name]
            if (size := entry.size) is None:
                raise SpaceError(
                    "the grid sampler cannot walk a continuous range. List choices, or give a step.", (name,)
                )
            if sum(size if self._is_active(name, point) else 1 for point in points) > MAX_GRID_POINTS:
                raise SpaceError(
                    f"the grid has more than {MAX_GRID_POINTS:,} points. Thin it, or use sampler: tpe."
                )
            branches = [{name: entry.nth(index)} for index in range(size)]
            points = [
                point | branch
                for point in points
                for branch in (branches if self._is_active(name, point) else [{}])
            ]
        return points

    def nearest(self, params: Mapping[str, Any]) -> dict[str, Any] | None:
        """As `locate`, but a number outside its range becomes the range's nearest value."""
        moved = {
            name: entry.nearest(value)
            for name, value in params.items()
            if isinstance(entry := self.get(name), Range) and type(value) in (int, float)
        }
        return self.locate({**params, **moved})

    def requirements(self, name: str) -> Mapping[str, tuple[Value, ...]]:
        """The values that other entries may have if this one is to be active, through any chain of `when`."""
        return self._requirements[name]

    def _is_active(self, name: str, point: Mapping[str, Any]) -> bool:
        return all(
            parent in point and is_among(point[parent], wanted)
            for parent, wanted in self._requirements[name].items()
        )

    def _parents_first(self) -> list[str]:
        parents = {name: [parent for parent in entry.when if parent in self] for name, entry in self.items()}
        try:
            TopologicalSorter(parents).prepare()
        except CycleError as error:
            cycle = error.args[1][::-1]
            raise SpaceError(
                f"the conditions form a cycle: {' needs '.join(cycle)}.", (cycle[0], "when")
            ) from None

        # TopologicalSorter's own order would move entries further than their conditions demand.
        order: list[str] = []
        while len(order) < len(self):
            waiting = (name for name in self if name not in order)
            order.append(next(name for name in waiting if all(p in order for p in parents[name])))
        return order

    def _gather_requirements(self, name: str) -> dict[str, tuple[Value, ...]]:
        requirements: dict[str, tuple[Value, ...]] = {}
        for parent, wanted in self[name].when.items():
            path = (name, "when", parent)
            self._check_condition(parent, wanted, path)
            if parent in self._fixed:
                continue
            for other, values in {parent: wanted, **self._requirements[parent]}.items():
                allowed = requirements.get(other, values)
                requirements[other] = tuple(value for value in values if is_among(value, allowed))
                if not requirements[other]:
                    raise SpaceError(f"can never hold: it needs {other} to have two values at once.", path)
        return requirements

    def _check_condition(self, parent: str, wanted: tuple[Value, ...], path: tuple[str, ...]) -> None:
        if parent in self._fixed:
            if not is_among(self._fixed[parent], wanted):
                fixed = self._fixed[parent]
                advice = LIST_IN_A_CONDITION if fixed == list(wanted) else " Change or search it."
                raise SpaceError(f"can never hold: {parent} is fixed at {show(fixed)}.{advice}", path)
        elif parent not in self:
            raise SpaceError(f"{parent} is neither searched nor fixed. Put it in space or in params.", path)
        elif self[parent].size is None:
            raise SpaceError(f"can never hold: {parent} is continuous, so it hits no given value.", path)
        else:
            for value in wanted:
                if value not in self[parent]:
                    problem = f"can never hold: the space never gives {parent} {show(value)}."
                    raise SpaceError(problem + LIST_IN_A_CONDITION * (list(wanted) in self[parent]), path)
