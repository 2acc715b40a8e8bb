"""What a report says it has learned, against the truth of the laws."""

from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from benchmarks.tuning.families import Case, cases
from benchmarks.tuning.laws import FAMILIES, Law
from benchmarks.tuning.ours import searched
from benchmarks.tuning.replays import in_parallel
from sweep.model.findings import WORTH_A_SEARCH, findings_in
from sweep.results import Results

BUDGET = 20
_LARGE = 0.1
_VERDICTS = {True: "likely to pay", None: "cannot tell", False: "unlikely to pay"}


def _claims(law: Law, results: Results) -> Iterator[tuple[str, float]]:
    """Each thing that is counted, with its value here."""
    chosen, found = results.trials[results.winner].params, findings_in(results, results.winner)
    for name, effect in found.effects.items():
        for quantity, change in effect.changes.items():
            moved = (law.expected(params) for params in (chosen, chosen | {name: change.value}))
            before, after = (getattr(scores, quantity.label) for scores in moved)
            truth = after - before
            yield "95% intervals that hold the truth", change.low <= truth <= change.high
            if name in law.idle:
                yield "idle parameters that are said to matter", change.is_clear
            elif change.is_clear:
                yield "changes that are stated with the right sign", change.expected * truth > 0
            if abs(truth) > _LARGE:
                yield "changes of over 10 points that are stated", change.is_clear
        if name != "kind":
            regrets = [law.regret(chosen | {name: value}) for value in np.linspace(0, 1, 21)]
            best = np.argmin(regrets) / 20 if np.ptp(regrets) else 0.5
            if effect.edge is not None:
                yield (
                    "edges that are named, with the best within a tenth of the range",
                    abs(best - effect.edge) <= 0.1,
                )
            if best in (0, 1):
                yield "true edges that are named", effect.edge == best
    low, _, high = found.room
    yield "regrets between the stated quartiles", low <= law.regret(chosen) <= high
    yield "regrets above them", law.regret(chosen) > high


def _checked(case: Case) -> list[tuple[str, float]]:
    law = Law(case.family, case.task)
    first = searched(law, budget=BUDGET)
    verdict = _VERDICTS[findings_in(first, first.winner).more_budget_pays]
    doubled = searched(law, first, budget=2 * BUDGET)
    before, after = (law.regret(results.trials[results.winner].params) for results in (first, doubled))
    later = _VERDICTS[findings_in(doubled, doubled.winner).more_budget_pays]
    claims = list(_claims(law, first))
    return [
        *claims,
        *(
            (f"{name}, of those set aside", value)
            for name, value in claims
            if case.is_set_aside and "95%" in name
        ),
        (f"{later}: those that were over a point from the best", after > WORTH_A_SEARCH),
        (f"{verdict}: the gain from twice the budget", before - after),
        (f"{verdict}: those that were over a point from the best", before > WORTH_A_SEARCH),
    ]


def measure(data: list[str], folder: Path) -> Iterator[str]:
    laws = [case for case in cases() if case.family in FAMILIES][::2]
    counted: dict[str, list[Any]] = {}
    for claims in in_parallel(_checked, laws):
        for name, value in claims:
            counted.setdefault(name, []).append(value)
    for name, values in sorted(counted.items()):
        yield f"{name}: {100 * fmean(values):.1f} in a hundred, over {len(values)}"
