"""Which way the model expects each parameter to move the scores, where it is sure of that.

It gives directions and no sizes. On the `findings` benchmark, whose true effects are known, only the
directions are right as often as the model believes.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from sweep.model.coordinates import Floats
from sweep.model.surrogate import Surrogate, on_one_thread
from sweep.results.history import History
from sweep.results.quantities import Quantity

_LEAST_TRIALS = 8
_DRAWS, _VALUES_OF_A_RANGE = 1000, 9
_WIDER = 1.6
"""The model is too sure of itself, so its intervals are made so much wider."""


class Direction(NamedTuple):
    """Which way a full run's quantity goes if one parameter alone moves from the chosen value to `value`."""

    parameter: str
    value: Any
    quantity: Quantity
    rises: bool


def directions_in(history: History, chosen: int) -> list[Direction]:
    """For each parameter and quantity, that of the largest clear change, if there is one."""
    with_results = (t for n, t in history.trials.items() if t.short_run or n in history.complete)
    if sum(trial.number not in history.outdated for trial in with_results) < _LEAST_TRIALS:
        return []
    with on_one_thread():
        if (model := Surrogate.fitted(history, for_a_report=True)) is None:
            return []
        centre = model.cube.point_of(history.trials[chosen].params)
        return [found for index in range(len(centre)) for found in _along(model, centre, index)]


def _along(model: Surrogate, centre: Floats, index: int) -> Iterator[Direction]:
    cube, axis = model.cube, model.cube.axes[index]
    few = len(axis.levels) and (len(axis.levels) <= _VALUES_OF_A_RANGE or not axis.is_ordered)
    places = axis.levels if few else np.unique(axis.nearest(np.linspace(0, 1, _VALUES_OF_A_RANGE)))
    if np.isnan(centre[index]) or len(places) < 2:
        return
    # A parameter that only another choice makes active is taken at the middle of its range.
    points = np.tile(np.where(np.isnan(centre), cube.middle, centre), (len(places), 1))
    points[:, index] = places
    options: dict[str, Any] = {"method": "eigh", "check_valid": "ignore"}  # equal points make it singular
    for response in reversed(model.responses):
        means, covariance = response.joint(np.r_[[centre], cube.only_active(points)])
        values = response.value(
            model.random.multivariate_normal(means, _WIDER**2 * covariance, _DRAWS, **options).T
        )
        low, expected, high = np.quantile(values[1:] - values[0], [0.025, 0.5, 0.975], axis=1)
        is_clear = ((low > 0) | (high < 0)) & (places != centre[index])
        if is_clear.any():
            at = np.argmax(np.abs(expected) * is_clear)
            yield Direction(cube.names[index], axis.value(places[at]), response.quantity, bool(low[at] > 0))
