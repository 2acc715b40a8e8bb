"""What the model of the search has learned, in words and as a table."""

from collections.abc import Iterator

from sweep.model.findings import Change, Findings
from sweep.results import Results
from sweep.results.quantities import Quantity
from sweep.results.table import TextTable
from sweep.results.wording import value_text


def effects_table(results: Results, chosen: int, findings: Findings) -> TextTable:
    """A row for each parameter. Those that change the first quantity the most come first."""

    def size(name: str) -> tuple[bool, float]:
        changes = list(findings.effects[name].changes.values())
        return any(change.is_clear for change in changes), abs(changes[0].expected)

    params = results.trials[chosen].params
    rows = [
        [
            name,
            value_text(params[name]),
            *(_change(q, findings.effects[name].changes[q]) for q in findings.quantities),
        ]
        for name in sorted(findings.effects, key=size, reverse=True)
    ]
    headings = [f"largest change in {quantity.of_differences.heading}" for quantity in findings.quantities]
    return TextTable("", ["parameter", "chosen", *headings], rows, words=2 + len(headings))


def _change(quantity: Quantity, change: Change) -> str:
    expected, low, high = (quantity.show(number, sign=True) for number in change[1:])
    found = f"{expected} " if change.is_clear else "cannot tell: "
    return f"{found}[{low}, {high}] at {value_text(change.value)}"


def on_more_budget(results: Results, findings: Findings) -> Iterator[str]:
    if findings.is_used_up:
        yield "All configurations that may be the best have had a full run. `confirm` tells them apart."
        return
    yield {
        True: "More budget is likely to pay.",
        False: "More budget is unlikely to pay in this space.",
        None: "The model cannot tell whether more budget would pay.",
    }[findings.more_budget_pays]
    if results.goal.is_fraction:
        least, _, most = (results.goal.show(gain) for gain in findings.room)
        counting = ", counting any accuracy short of the threshold" * results.spec.objective.has_threshold
        yield f"At even odds, the best of the space is from {least} to {most} points better{counting}."
