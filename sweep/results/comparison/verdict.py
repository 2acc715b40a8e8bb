"""What a ranking shows, and the reasons to doubt it. Each command adds only its own opening sentences."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Literal

from sweep.messages import listed
from sweep.results.comparison.estimates import Estimate, student
from sweep.results.comparison.ranking import Ranking
from sweep.results.comparison.rows import IGNORED_SEED, Row, measured_once
from sweep.results.quantities import Quantity

USE_THE_SEED = "A script must seed its random numbers with {seed}."
_FEWEST_SEEDS = 3
_WIDEST_MARGIN = 0.1


class Finding(Enum):
    NO_RIVALS = auto()
    """There are fewer than two rows."""
    SAME = auto()
    """The rows have the same scores on every seed."""
    WITHIN_NOISE = auto()
    """No row is better than all the others beyond noise, in any quantity."""
    WIN = auto()
    """One row is better than all the others in some quantities, and no other row is in any."""
    POSSIBLE_TRADE = auto()
    """One row forgets less than all the others, but it may have paid for that with accuracy."""
    TRADE = auto()
    """Different rows are better than all the others in different quantities."""


def finding_of(ranking: Ranking) -> Finding:
    if len(ranking.rows) < 2:
        return Finding.NO_RIVALS
    if all(found.is_always_zero for found in ranking.differences):
        return Finding.SAME
    if not ranking.leads:
        return Finding.WITHIN_NOISE
    if len(ranking.leads) > 1:
        return Finding.TRADE
    return Finding.WIN if ranking.wins == ranking.leads else Finding.POSSIBLE_TRADE


@dataclass(frozen=True)
class Verdict:
    """An answer in words. The terminal, the report and MLflow all quote it."""

    tone: Literal["good", "unsure", "bad"]
    headline: str
    """The answer, as one sentence without its full stop."""
    details: list[str]
    """What the answer rests on, and how sure it is. Each is a line of whole sentences."""
    next_command: str | None = None
    gist: str = "leads"
    """A few words that follow "trial 3" in the name of a run in MLflow."""

    @property
    def reasons(self) -> str:
        return " ".join(self.details)

    @property
    def lines(self) -> list[str]:
        return [f"{self.headline}.", *self.details]


def with_doubts(
    verdict: Verdict, rankings: Sequence[Ranking], rows_by_method: Mapping[str, Sequence[Row]]
) -> Verdict:
    """Adds what is wrong with the runs themselves. A key of `rows_by_method` begins a sentence."""
    doubts = []
    # One row may score the same on both splits by chance, as a model that has learned nothing does.
    leaking = [
        name for name, rows in rows_by_method.items() if all(r.contender.ignores_the_split for r in rows)
    ]
    if leaking:
        doubts.append(
            f"{listed(leaking)} wrote the same matrices for both splits, and so may have been tuned on test "
            "data. A script must choose its data by {split}."
        )
    if repeating := list(_ignoring_their_seeds(rows_by_method)):
        doubts.append(f"{listed(repeating)} {IGNORED_SEED}. That cannot show a lead. {USE_THE_SEED}")
    ranked = (row for ranking in rankings if ranking.differences for row in ranking.rows)
    if unsized := [r.label for r in ranked if r.contender.has_predictions and not r.contender.test_images]:
        doubts.append(
            f"The stored predictions of {listed(list(dict.fromkeys(unsized)))} are missing, so the test "
            "set's size is unknown: run `confirm` again."
        )
    seeds = min((len(row.contender.runs) for ranking in rankings for row in ranking.rows), default=0)
    if too_few_seeds(seeds, (pair for ranking in rankings for pair in _narrowed_by_more_seeds(ranking))):
        doubts.append(
            f"{seeds} seeds are too few to tell small differences from noise. Add more with --seeds."
        )
    return replace(verdict, tone="bad" if leaking else verdict.tone, details=[*verdict.details, *doubts])


def too_few_seeds(seeds: int, estimates: Iterable[tuple[Quantity, Estimate | None]]) -> bool:
    """Whether the seeds alone make the intervals of these metrics too wide to be of use."""
    stds = [found.std for quantity, found in estimates if found and quantity.is_fraction]
    if not stds:
        return False
    return seeds < _FEWEST_SEEDS or student(seeds - 1) * max(stds) / math.sqrt(seeds) > _WIDEST_MARGIN


def _ignoring_their_seeds(rows_by_method: Mapping[str, Sequence[Row]]) -> Iterator[str]:
    """The methods' names. Where only some of a method's rows are affected, their labels follow."""
    for name, rows in rows_by_method.items():
        labels = dict.fromkeys(row.label for row in rows if measured_once(row.contender))
        if labels:
            yield name if labels.keys() == {row.label for row in rows} else f"{name} of {listed([*labels])}"


def _narrowed_by_more_seeds(ranking: Ranking) -> list[tuple[Quantity, Estimate | None]]:
    """The differences or, of a single row, its own estimates. No seed bounds the lead of one measurement."""
    if len(ranking.rows) == 1:
        row = ranking.rows[0]
        return [(q, row.estimate(q)) for q in ranking.quantities if not row.is_one_measurement_of(q)]
    return [(d.quantity, d.estimate) for d in ranking.differences if not measured_once(d.first.contender)]
