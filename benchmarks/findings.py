"""What a report says of a sweep, against the truth of the laws.

Each statement claims to hold at some rate. It fails if it falls short of that by more than chance allows, on
the laws of the search or on the plateaus. A report may make only statements that pass.
"""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.tuning.families import Case, cases
from benchmarks.tuning.laws import FAMILIES, PLATEAUS, Law
from benchmarks.tuning.ours import searched
from benchmarks.tuning.replays import in_parallel
from sweep.model.findings import WORTH_A_SEARCH, findings_in
from sweep.results import Results

BUDGET = 20
_PLATEAUS = 60
_BY_CHANCE = 1.645  # standard errors: a statement that is true to its rate then fails one time in twenty


class Statement(NamedTuple):
    text: str
    claimed: float | None
    """None for what is only counted."""


def _of_the_model(law: Law, results: Results) -> Iterator[tuple[Statement, bool]]:
    chosen, found = results.trials[results.winner].params, findings_in(results, results.winner)
    for name, effect in found.effects.items():
        for quantity, change in effect.changes.items():
            moved = (law.expected(params) for params in (chosen, chosen | {name: change.value}))
            before, after = (getattr(scores, quantity.label) for scores in moved)
            truth = after - before
            yield Statement("a change lies in its interval", 0.95), change.low <= truth <= change.high
            if change.is_clear:
                yield (
                    Statement("a clear change lies in its interval", 0.95),
                    change.low <= truth <= change.high,
                )
                yield Statement("a clear change has the right sign", 0.95), change.expected * truth > 0
            if name in law.idle:
                yield Statement("an idle parameter is not said to matter", 0.95), not change.is_clear
            if abs(truth) > 0.1:
                yield Statement("a change of over 10 points is stated", None), change.is_clear
        if name != "kind" and effect.edge is not None:
            regrets = [law.regret(chosen | {name: value}) for value in np.linspace(0, 1, 21)]
            best = np.argmin(regrets) / 20 if np.ptp(regrets) else 0.5
            yield Statement("the best is within a tenth of an edge", 0.95), abs(best - effect.edge) <= 0.1
    low, _, high = found.room
    yield Statement("the best is so many points better", 0.5), low <= law.regret(chosen) <= high
    if (pays := found.more_budget_pays) is not None and law.replay % 3 == 0:
        doubled = searched(law, results, budget=2 * BUDGET)
        gain = law.regret(chosen) - law.regret(doubled.trials[doubled.winner].params)
        text = f"twice the budget is {'likely' if pays else 'unlikely'} to gain a point"
        yield Statement(text, 0.75), (gain > WORTH_A_SEARCH) == pays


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
