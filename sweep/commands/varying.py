"""Which runs `confirm --vary` makes: the winner, with one parameter at each of several values."""

from collections.abc import Callable, Sequence
from typing import Any

from instaparam_core.errors import InputError
from search_spaces import Entry, Range, is_among, show
from sweep.messages import SweepError
from sweep.results import Results, verdict_of
from sweep.spec import did_you_mean, trial_params
from sweep.spec.parameter_names import spellings

_VALUES_OF_A_RANGE, _MOST_CHOICES = 5, 20


def varied_params(
    results: Results, names: Sequence[str], warn: Callable[[str], None]
) -> dict[str, list[dict[str, Any]]]:
    """By the parameter, all of the winner's parameters for each of its values."""
    if results.winner is None:
        raise SweepError(f"There is no winner to vary. {verdict_of(results).reasons}")
    own, space = results.trials[results.winner].params, results.spec.search_space
    varied: dict[str, list[dict[str, Any]]] = {}
    for name in dict.fromkeys(_searched_name(results, written) for written in names):
        varied[name] = []
        for value in _values(name, space[name], own[name]):
            try:
                point = space.point((results.spec.params | own | {name: value}).get)
                varied[name].append(
                    own if is_among(value, [own[name]]) else trial_params(results.spec, point)
                )
            except InputError as error:
                warn(f"{name} = {show(value)} is left out, since the method refuses it here: {error}")
    return varied


def _searched_name(results: Results, written: str) -> str:
    assert results.winner is not None
    space = results.spec.search_space
    if (name := next((name for name in spellings(written) if name in space), None)) is None:
        advice = did_you_mean(written, space, otherwise="It has") if space else "It is empty."
        raise InputError(f"--vary {written}: the sweep's space gives no range for that. {advice}")
    if name not in space.point(results.trials[results.winner].params.get):
        raise InputError(
            f"--vary {written}: its `when` does not hold for the winner, trial {results.winner}."
        )
    return name


def _values(name: str, entry: Entry, chosen: Any) -> list[Any]:
    """The choices, or a few that span the range, and the winner's own."""
    values: list[Any]
    if isinstance(entry, Range):
        inner = (entry.at(step / (_VALUES_OF_A_RANGE - 1)) for step in range(1, _VALUES_OF_A_RANGE - 1))
        values = list({entry.low, *(entry.nearest(float(f"{value:.3g}")) for value in inner), entry.high})
    elif len(values := list(entry.choices)) > _MOST_CHOICES:
        raise InputError(f"--vary {name}: it has {len(values):,} choices, and the limit is {_MOST_CHOICES}.")
    values += [] if is_among(chosen, values) else [chosen]
    return sorted(values) if all(type(value) in (int, float) for value in values) else values
