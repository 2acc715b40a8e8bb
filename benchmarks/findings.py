"""What a report says of a sweep, against the truth of the laws.

Each statement claims to hold at some rate. It fails if it falls short of that by more than chance allows, on
the laws of the search or on the plateaus. A report may make only statements that pass.
"""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.tuning.families import Case, cases
from benchmarks.tuning.laws import FAMILIES, PLATEAUS, Law
from benchmarks.tuning.ours import searched
from benchmarks.tuning.replays import in_parallel
from sweep.model.findings import directions_in
from sweep.results import Results
from sweep.results.quantities import Quantity

BUDGET = 20
_PLATEAUS, _LARGE = 60, 0.1
_BY_CHANCE = 1.645  # standard errors: a statement that is true to its rate then fails one time in twenty


class Statement(NamedTuple):
    text: str
    claimed: float | None
    """None for what is only counted."""


def _of_the_model(law: Law, results: Results) -> Iterator[tuple[Statement, bool]]:
    chosen, found = results.trials[results.winner].params, directions_in(results, results.winner)

    def change(quantity: Quantity, name: str, value: Any) -> float:
        before, after = (
            getattr(law.expected(own), quantity.label) for own in (chosen, chosen | {name: value})
        )
        return after - before

    for name, value, quantity, rises in found:
        truth = change(quantity, name, value)
        yield Statement("a direction is right", 0.95), truth > 0 if rises else truth < 0
    stated = {(direction.parameter, direction.quantity) for direction in found}
    for quantity in results.shown:
        for name in law.idle:
            yield Statement("an idle parameter is given no direction", 0.95), (name, quantity) not in stated
        for name in law.active:
            if max(abs(change(quantity, name, end)) for end in (0.0, 1.0)) > _LARGE:
                yield Statement("an effect of over 10 points is found", None), (name, quantity) in stated


def _of_the_verdict(law: Law, results: Results) -> Iterator[tuple[Statement, bool]]:
    best, start = results.winner, results.start
    truth = {number: law.expected(trial.params) for number, trial in results.complete.items()}
    for quantity in results.shown:
        if best != start and start in truth and results.noise(quantity):
            seen = quantity.of(results.trials[best].means) - quantity.of(results.trials[start].means)
            true = getattr(truth[best], quantity.label) - getattr(truth[start], quantity.label)
            holds = abs(seen - true) <= results.margin(quantity, best, start)
            yield Statement("the gain over trial 0 lies in its interval", 0.95), holds
    for number in truth.keys() - {best, *results.unbeaten}:
        is_worse = truth[number].accuracy < truth[best].accuracy
        is_worse |= truth[number].forgetting > truth[best].forgetting
        yield Statement("a trial that is beaten beyond noise is worse", 0.95), is_worse


def _checked(case: Case) -> list[tuple[Statement, bool]]:
    results = searched(law := Law(case.family, case.task), budget=BUDGET)
    return [*_of_the_model(law, results), *_of_the_verdict(law, results)]


def _judged(statement: Statement, by_law: list[list[bool]]) -> str:
    """The statements about one law stand or fall together, so the error is taken over laws."""
    held, made = np.array([(sum(own), len(own)) for own in by_law]).T
    rate = held.sum() / made.sum()
    error = np.linalg.norm(held - rate * made) / made.sum()
    found = f"{statement.text}: {100 * rate:.1f} ± {100 * error:.1f}% of {made.sum()}"
    if (claimed := statement.claimed) is None:
        return found
    error = max(error, np.sqrt(claimed * (1 - claimed) / made.sum()))  # a few cases may all agree
    return f"{found}, for {claimed:.0%}: {'fails' if rate + _BY_CHANCE * error < claimed else 'passes'}"


def measure(data: list[str], folder: Path) -> Iterator[str]:
    groups = {
        "laws": [case for case in cases() if case.family in FAMILIES],
        "plateaus": [Case(family, law) for family in PLATEAUS for law in range(_PLATEAUS)],
    }
    for group, laws in groups.items():
        by_law: defaultdict[Statement, defaultdict[Case, list[bool]]] = defaultdict(lambda: defaultdict(list))
        for case, statements in zip(laws, in_parallel(_checked, laws), strict=True):
            for statement, holds in statements:
                by_law[statement][case].append(holds)
        yield from (f"{group}: {_judged(statement, [*own.values()])}" for statement, own in by_law.items())
