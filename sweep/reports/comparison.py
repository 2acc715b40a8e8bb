"""Several sweeps side by side, and the ways in which that is unfair."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sweep.messages import counted, percent
from sweep.reports.wording import setting, stream_settings
from sweep.results import Results, Verdict, confirmation_of
from sweep.results.quantities import ACCURACY


class Row:
    def __init__(self, label: str, results: Results) -> None:
        confirmation = confirmation_of(results)
        self.label, self.method, self.trials = label, results.spec.method, results.finished
        self.winner = None if results.winner is None else results.trials[results.winner]
        self.test = confirmation.trials[0].test if confirmation and self.winner else None
        self.seeds = len(confirmation.seeds) if confirmation else 0
        self.search_cpu_seconds = sum(trial.cpu_seconds for trial in results.trials.values())


@dataclass(frozen=True)
class Difference:
    kind: str
    key: str
    values: dict[str, str]
    """By the sweep's label."""


@dataclass(frozen=True)
class Comparison:
    verdict: Verdict
    rows: list[Row]
    differences: list[Difference]


def labelled(sweeps: Sequence[Results]) -> dict[str, Results]:
    """Sweeps by name, or also by folder where two share one, as those made from one preset do."""
    names = Counter(results.spec.name for results in sweeps)
    return {
        name if names[name := results.spec.name] == 1 else f"{name} ({results.directory.as_given})": results
        for results in sweeps
    }


def compare(sweeps: Mapping[str, Results]) -> Comparison:
    rows = [Row(label, results) for label, results in sweeps.items()]
    confirmed = {label: results for label, results in sweeps.items() if results.confirmation}
    of_sweeps = [*_differences("data or protocol", sweeps, _stream), *_differences("budget", sweeps, _budget)]
    # What `confirm` merely took over from the sweeps has been listed already.
    listed = {(d.key, *(d.values[label] for label in confirmed)) for d in of_sweeps}
    of_tests = _differences("confirmation", confirmed, _confirmation)
    differences = of_sweeps + [d for d in of_tests if (d.key, *d.values.values()) not in listed]
    return Comparison(_verdict(rows, differences), rows, differences)


def _differences(
    kind: str, sweeps: Mapping[str, Results], settings: Callable[[Results], dict[str, Any]]
) -> Iterator[Difference]:
    by_label = {label: settings(results) for label, results in sweeps.items()}
    for key in next(iter(by_label.values()), {}):
        values = {label: own[key] for label, own in by_label.items()}
        if len(set(values.values())) > 1:
            yield Difference(kind, key, {label: setting(value) for label, value in values.items()})


def _stream(results: Results) -> dict[str, Any]:
    return {"data fingerprint": results.manifest.data_fingerprint, **stream_settings(results.spec)}


def _budget(results: Results) -> dict[str, Any]:
    spec = results.spec
    return {
        "finished trials": results.finished,
        "search.time_budget_seconds": spec.search.time_budget_seconds,
        "search.pruner": spec.search.pruner,
        **{f"objective.{key}": value for key, value in spec.objective},
        **{f"resources.{key}": value for key, value in spec.resources},
    }


def _confirmation(results: Results) -> dict[str, Any]:
    record = results.confirmation
    assert record is not None
    runs = record.contenders[0].runs
    return {
        "test fingerprint": record.test_fingerprint,
        **stream_settings(record.settings),
        "seeds": len(runs),
        "fresh class orders": len({run.class_order_seed for run in runs}) > 1,
    }


def _verdict(rows: Sequence[Row], differences: Sequence[Difference]) -> Verdict:
    if kinds := list(dict.fromkeys(difference.kind for difference in differences)):
        headline = "These sweeps are not like for like"
        reasons = f"They differ in {', and in '.join(kinds)}, so a gap need not come from their methods."
        return Verdict("bad" if "data or protocol" in kinds else "unsure", headline, reasons)
    tests = {row.label: ACCURACY.of(row.test) for row in rows if row.test}
    if len(tests) < len(rows):
        return Verdict(
            "unsure",
            "These sweeps cannot be ranked yet",
            f"Data, protocol and budgets agree, but test scores are missing for {len(rows) - len(tests)} "
            f"of {counted(len(rows), 'sweep')}. Validation scores chose the winners, and so flatter them. "
            "Run `confirm` on each.",
        )
    leader, *others = sorted(tests, key=lambda label: -tests[label].mean)
    reasons = f"Data, protocol and budgets agree. {leader} has a mean of {percent(tests[leader].mean)}%"
    if close := [label for label in others if tests[label].high >= tests[leader].low]:
        reasons += f", but its 95% interval overlaps that of {' and '.join(close)}."
        return Verdict("unsure", "No sweep is clearly the most accurate on test data", reasons)
    reasons += ", and its 95% interval lies above every other."
    return Verdict("good", f"{leader} is the most accurate on test data", reasons)
