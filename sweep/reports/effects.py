"""What is known of each parameter's effect: measured by `confirm --vary`, or else expected by the model."""

from collections.abc import Iterator

from sweep.messages import MISSING
from sweep.model.findings import directions_in
from sweep.results import Results
from sweep.results.comparison import difference, interval
from sweep.results.confirmed import rows_of
from sweep.results.explanations import not_on_test_data, two_accuracies
from sweep.results.quantities import Quantity, merged
from sweep.results.sensitivity import varied_quantities
from sweep.results.table import TextTable
from sweep.results.wording import conditions, value_text
from sweep.store.records import SensitivityRecord


class Effects:
    """Of moving one parameter from its value in the chosen trial, while the others stay."""

    def __init__(self, results: Results, chosen: int) -> None:
        space = results.spec.search_space
        values = {
            n: v for n, v in space.point(results.trials[chosen].params.get).items() if space[n].size != 1
        }
        varied = {
            name: record
            for name, record in results.sensitivities.items()
            if name in values and record.contenders[0].trial == chosen
        }
        cells = {name: own for name, record in varied.items() if (own := dict(_measured(record)))}
        measured = set(cells)
        for name, value, quantity, rises in directions_in(results, chosen):
            if name not in measured:
                text = f"{'higher' if rises else 'lower'} at {value_text(value)}"
                cells.setdefault(name, {})[quantity.name] = text

        shown = merged([results.shown, *map(varied_quantities, varied.values())])
        shown = [quantity for quantity in shown if any(quantity.name in own for own in cells.values())]
        rows = [
            [
                name,
                value_text(values[name]),
                *(own.get(quantity.name, MISSING) for quantity in shown),
                f"measured: {conditions(varied[name], results.spec)}" if name in measured else "expected",
            ]
            for name, own in cells.items()
        ]
        caption = _caption(shown, measured=bool(measured), expected=len(cells) > len(measured))
        headings = ["parameter", "chosen", *(q.of_differences.heading for q in shown), "evidence"]
        self.table = TextTable(" ".join(caption), headings, rows, words=len(headings))
        self.unknown = [name for name in values if name not in cells]
        """The parameters of which there is too little evidence."""


def _measured(record: SensitivityRecord) -> Iterator[tuple[str, str]]:
    """For each quantity, by its name, the largest change. One beyond noise goes before any other."""
    for quantity in varied_quantities(record):
        tested = [row for row in rows_of(record) if row.values(quantity)]
        chosen = next((row for row in tested if row.contender.params == record.winner_params), None)
        if chosen is None or len(tested) < 2:
            continue
        changes = [difference(quantity, row, chosen, len(tested) - 1) for row in tested if row is not chosen]
        if all(change.is_always_zero for change in changes):
            yield quantity.name, "the same at every value"
            continue
        largest = max(changes, key=lambda change: (change.better is not None, abs(change.estimate.mean)))
        size = interval(quantity.of_differences, largest.estimate, sign=True)
        value = value_text(largest.first.contender.params[record.parameter])
        yield quantity.name, f"{size} at {value}" + ("" if largest.better else ", within noise")


def _caption(shown: list[Quantity], *, measured: bool, expected: bool) -> Iterator[str]:
    yield "What happens if one parameter is moved from its chosen value, and the others stay."
    if measured:
        yield (
            "A measured effect is the largest change in the test scores of `confirm --vary`. Its 95% "
            "interval is widened for the number of values (Bonferroni's correction)."
        )
        yield from not_on_test_data(shown)
    if expected:
        yield (
            "An expected effect comes from a model of the search's runs, which gives only its direction. On "
            "problems with known answers, about 19 in 20 of those are right."
        )
    yield from two_accuracies(shown)
