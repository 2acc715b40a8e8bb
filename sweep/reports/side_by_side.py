"""Several sweeps side by side, and the ways in which that is unfair."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sweep.messages import counted, listed, percent
from sweep.results import Results, Verdict, confirmation_of
from sweep.results.estimates import gain, interval, is_nil, keeps_accuracy, too_few_seeds
from sweep.results.gaps import Gap, gap_between, gaps
from sweep.results.quantities import ACCURACY, FORGETTING, HEADLINE, RETENTION
from sweep.results.wording import setting, stream_settings


class Row:
    def __init__(self, label: str, results: Results) -> None:
        confirmation = confirmation_of(results)
        self.label, self.method, self.trials = label, results.spec.method, results.finished
        self.winner = None if results.winner is None else results.trials[results.winner]
        self.test = confirmation.trials[0].test if confirmation and self.winner else None
        self.seeds = len(confirmation.seeds) if confirmation else 0
        self.validation_seeds = results.seeds(self.winner.number) if self.winner else 0
        self.search_cpu_seconds = results.search_cpu_seconds


@dataclass(frozen=True)
class Difference:
    kind: str
    key: str
    values: dict[str, str]
    """By the sweep's label."""


@dataclass(frozen=True)
class Finding:
    gap: Gap
    outcome: str
    caveats: list[str]
    is_a_win: bool
    """Whether the leader is better beyond noise, and in forgetting also as accurate."""


@dataclass(frozen=True)
class SideBySide:
    verdict: Verdict
    findings: list[Finding]
    rows: list[Row]
    differences: list[Difference]


def labelled(sweeps: Sequence[Results]) -> dict[str, Results]:
    """Sweeps by name, or also by folder where two share one, as those made from one preset do."""
    names = Counter(results.spec.name for results in sweeps)
    return {
        name if names[name := results.spec.name] == 1 else f"{name} ({results.directory.as_given})": results
        for results in sweeps
    }


def side_by_side(sweeps: Mapping[str, Results]) -> SideBySide:
    rows = [Row(label, results) for label, results in sweeps.items()]
    confirmed = {label: results for label, results in sweeps.items() if results.confirmation}
    of_sweeps = [*_differences("data or protocol", sweeps, _stream), *_differences("budget", sweeps, _budget)]
    # What `confirm` merely took over from the sweeps has been listed already.
    known = {(d.key, *(d.values[label] for label in confirmed)) for d in of_sweeps}
    of_tests = _differences("confirmation", confirmed, _confirmation)
    differences = of_sweeps + [d for d in of_tests if (d.key, *d.values.values()) not in known]
    findings = _findings(sweeps, rows, differences)
    return SideBySide(_verdict(rows, differences, findings), findings, rows, differences)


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
        "search.cpu_budget_seconds": spec.search.cpu_budget_seconds,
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
        "fresh class orders": record.fresh_class_orders,
    }


def _verdict(rows: Sequence[Row], differences: Sequence[Difference], findings: Sequence[Finding]) -> Verdict:
    kinds = list(dict.fromkeys(difference.kind for difference in differences))
    reasons = ["Data, protocol and budgets agree."]
    if kinds:
        reasons = [f"They differ in {', and in '.join(kinds)}, so a gap need not come from their methods."]
    if untested := sum(not row.test for row in rows):
        reasons.append(
            f"Test scores are missing for {untested} of {counted(len(rows), 'sweep')}. Validation scores "
            "chose the winners, and so flatter them. Run `confirm` on each."
        )
    estimates = [(finding.gap.quantity, finding.gap.difference) for finding in findings]
    reasons += filter(
        None, [too_few_seeds(min((row.seeds for row in rows if row.test), default=0), estimates)]
    )
    if "data or protocol" in kinds or (kinds and untested):
        tone: Any = "bad" if "data or protocol" in kinds else "unsure"
        return Verdict(tone, "These sweeps are not like for like", " ".join(reasons))
    if untested:
        return Verdict("unsure", "These sweeps cannot be ranked yet", " ".join(reasons))

    found = [finding.gap for finding in findings]
    unclear = {finding.gap.quantity for finding in findings if not finding.is_a_win}
    leaders = {gap.quantity.label: gap.leader for gap in found if gap.quantity not in unclear}
    accuracies = {row.label: percent(row.test.average_accuracy.mean) for row in rows if row.test}

    def claim(leader: str) -> str:
        won = [label for label in leaders if leaders[label] == leader]
        others = listed([shown + "%" for label, shown in accuracies.items() if label != leader])
        beside = "" if ACCURACY.label in won else f", with {accuracies[leader]}% accuracy against {others}"
        return f"{leader} is best in {listed(won)}{beside}"

    claims = [*map(claim, dict.fromkeys(leaders.values()))]
    headline = f"On test data, {', and '.join(claims) or 'no sweep is clearly the best'}"
    if found and all(is_nil(gap.quantity, gap.difference) for gap in found):
        headline = "On test data, these sweeps' winners have the same scores"
    if kinds:
        headline += f", but they differ in {' and '.join(kinds)}"
    return Verdict("good" if len(claims) == 1 and not kinds else "unsure", headline, " ".join(reasons))


def _findings(
    sweeps: Mapping[str, Results], rows: Sequence[Row], differences: Sequence[Difference]
) -> list[Finding]:
    tests = {row.label: row.test for row in rows if row.test}
    winners = {label: record.contenders[0] for label in tests if (record := sweeps[label].confirmation)}

    def finding(gap: Gap) -> Finding:
        quantity, pair = gap.quantity, (gap.leader, gap.other)
        if quantity == FORGETTING and all(is_nil(quantity, quantity.of(tests[label])) for label in pair):
            outcome = "neither forgets"
        elif is_nil(quantity, gap.difference):
            outcome = "the same on every seed"
        elif better := gain(quantity, gap.difference):
            outcome = f"{gap.leader if better > 0 else gap.other} is better"
        else:
            outcome = "cannot be told from noise"
        unlike = [(d.key, *(d.values.get(label) for label in pair)) for d in differences]
        caveats = [f"{key}: {ours} against {theirs}" for key, ours, theirs in unlike if ours != theirs]
        caveats += ["not paired, since their seeds differ"] * (not gap.pairs)
        if quantity.name not in RETENTION or not gap.is_real:
            return Finding(gap, outcome, caveats, gap.is_real)
        accuracy = gap_between(ACCURACY, winners, *pair, len(winners) - 1).difference
        beside = f"{interval(ACCURACY.of_differences, accuracy, sign=True, unit=True)} of accuracy"
        if not (kept := keeps_accuracy(accuracy)):
            outcome = f"{gap.leader} forgets less"
            caveats.insert(0, f"{gap.leader} may just have learned less")
        return Finding(gap, f"{outcome}, with {beside}", caveats, kept)

    return [finding(gap) for quantity in HEADLINE for gap in gaps(quantity, winners)]
