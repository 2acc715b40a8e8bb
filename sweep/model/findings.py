"""What the model has learned about the whole stream. The `findings` benchmark holds it against known laws."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sweep.model.coordinates import Floats
from sweep.model.surrogate import Surrogate, on_one_thread
from sweep.results.history import History
from sweep.results.quantities import Quantity

LEAST_TRIALS = 8
WORTH_A_SEARCH = 0.01
"""A gain in the loss that would pay for more budget: a point."""
_DRAWS, _RIVALS, _VALUES_OF_AN_ENTRY = 1000, 100, 9
_LIKELY, _SURE = 0.75, 0.95
_WIDER = 1.6
"""The model is too sure of itself. On the benchmark's laws, intervals so much wider hold as they say."""


class Change(NamedTuple):
    """In a quantity, with its 95% interval, if one parameter is moved from the chosen value to `value`."""

    value: Any
    expected: float
    low: float
    high: float

    @property
    def is_clear(self) -> bool:
        return self.low > 0 or self.high < 0


class Effect(NamedTuple):
    changes: dict[Quantity, Change]
    """For each quantity, the largest within the parameter's range. A clear one goes before any other."""
    edge: int | None
    """0 or 1, if the objective surely improves up to the lower or the upper end."""


@dataclass(frozen=True)
class Findings:
    quantities: list[Quantity]
    effects: dict[str, Effect]
    """Of the parameters that the chosen trial uses, and that have other values."""
    room: tuple[float, float, float]
    """By how much the best configuration's loss is lower than the chosen one's: the quartiles."""
    is_used_up: bool
    """Whether all that may be the best has had a full run."""

    @property
    def more_budget_pays(self) -> bool | None:
        """None if the model cannot tell."""
        least, _, most = self.room
        return True if least > WORTH_A_SEARCH else False if most < WORTH_A_SEARCH else None


def findings_in(history: History, chosen: int) -> Findings | None:
    """None if too few trials have a result."""
    with on_one_thread():
        with_results = (t for n, t in history.trials.items() if t.short_run or n in history.complete)
        enough = sum(trial.number not in history.outdated for trial in with_results) >= LEAST_TRIALS
        if not enough or (model := Surrogate.fitted(history, neutral=True)) is None:
            return None
        cube = model.cube
        centre = cube.point_of(history.trials[chosen].params)
        effects = {name: _effect(model, centre, index) for index, name in enumerate(cube.names)}
        warped = _drawn(model, np.r_[[centre], rivals := model.promising(_RIVALS)])
        likely = [each.possible(_widened(own)) for each, own in zip(model.responses, warped, strict=True)]
        losses = model.loss(likely, rivals=0)
    room = np.quantile(losses[0] - losses.min(axis=0), [1 - _LIKELY, 0.5, _LIKELY])
    in_full = [cube.values_at(cube.point_of(trial.params)) for trial in history.complete.values()]
    is_used_up = all(cube.values_at(point) in in_full for point in rivals)
    quantities = [response.quantity for response in reversed(model.responses)]
    return Findings(
        quantities, {name: own for name, own in effects.items() if own}, tuple(room.tolist()), is_used_up
    )


def _effect(model: Surrogate, centre: Floats, index: int) -> Effect | None:
    axis = model.cube.axes[index]
    few = len(axis.levels) and (len(axis.levels) <= _VALUES_OF_AN_ENTRY or not axis.is_ordered)
    places = axis.levels if few else np.unique(axis.nearest(np.linspace(0, 1, _VALUES_OF_AN_ENTRY)))
    if np.isnan(centre[index]) or len(places) < 2:
        return None
    # An entry that another choice makes active is taken at the middle of its range.
    points = np.tile(np.where(np.isnan(centre), model.cube.middle, centre), (len(places), 1))
    points[:, index] = places
    warped = _drawn(model, np.r_[[centre], model.cube.only_active(points)])
    changes = {}
    for response, own in zip(model.responses[::-1], warped[::-1], strict=True):
        values = response.value(_widened(own))
        low, expected, high = np.quantile(values[1:] - values[0], [0.025, 0.5, 0.975], axis=1)
        at = np.lexsort([np.abs(expected), (low > 0) | (high < 0), places != centre[index]])[-1]
        changes[response.quantity] = Change(axis.value(places[at]), expected[at], low[at], high[at])
    has_ends = axis.is_ordered and len(places) > 2  # of two values, both are edges
    return Effect(
        changes, _edge(places, model.loss(warped, rivals=0)[1:], centre[index]) if has_ends else None
    )


def _edge(places: Floats, losses: Floats, chosen: float) -> int | None:
    """The end must be expected to be the best, and surely beat the values a quarter of the range away."""
    end = int(chosen > 0.5)
    distances = np.abs(places - end)
    at_the_end, inside = distances.argmin(), np.where(distances < 0.25, np.inf, distances).argmin()
    is_best = abs(chosen - end) < 0.25 and losses.mean(axis=1).argmin() == at_the_end
    return end if is_best and (losses[at_the_end] < losses[inside]).mean() >= _SURE else None


def _drawn(model: Surrogate, points: Floats) -> list[Floats]:
    """For each response, likely warped values of a full run, with a row for each point."""
    joints = (response.joint(points) for response in model.responses)
    options: dict[str, Any] = {"method": "eigh", "check_valid": "ignore"}  # equal points make it singular
    return [model.random.multivariate_normal(*joint, _DRAWS, **options).T for joint in joints]


def _widened(draws: Floats) -> Floats:
    means = draws.mean(axis=1, keepdims=True)
    return np.asarray(means + _WIDER * (draws - means))
