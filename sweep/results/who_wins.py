"""Who wins a comparison, in one sentence, and how sure that is. The terminal and the report quote this."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sweep.messages import counted, listed, percent
from sweep.results.compared import ComparedSweeps
from sweep.results.estimates import gain, interval, is_nil, keeps_accuracy, too_few_seeds
from sweep.results.quantities import ACCURACY, FORGETTING, RETENTION, Quantity
from sweep.results.repeats import IGNORED_SEED
from sweep.results.significance import Gap, gap_between, gaps
from sweep.results.verdict import Verdict


@dataclass(frozen=True)
class Finding:
    """What the gap between the best mean and another one shows."""

    gap: Gap
    outcome: str
    caveats: list[str]
    is_a_win: bool
    """Whether the leader is better beyond noise, and in forgetting also as accurate."""


def findings(compared: ComparedSweeps, setting: str | None) -> list[Finding]:
    """None between rows that are not like for like: a gap between those says nothing of their methods."""
    if not compared.is_like_for_like:
        return []
    winners, tests = compared.winners(setting), {c.record.method: c.test for c in compared.rivals(setting)}
    mismatches = [mismatch for mismatch in compared.mismatches if mismatch.setting == setting]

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
        unlike = [(mismatch.key, *map(mismatch.values.get, pair)) for mismatch in mismatches]
        caveats = [f"{key}: {ours} against {theirs}" for key, ours, theirs in unlike if ours != theirs]
        caveats += ["not paired, since their seeds differ"] * (not gap.pairs)
        if quantity.name not in RETENTION or not gap.is_real:
            return Finding(gap, outcome, caveats, gap.is_real)
        accuracy = gap_between(ACCURACY, winners, *pair, len(winners) - 1).difference
        beside = (
            f"{interval(ACCURACY.of_differences, accuracy, sign=True, unit=True)} of {_accuracy(compared)}"
        )
        if not (kept := keeps_accuracy(accuracy)):
            outcome = f"{gap.leader} forgets less"
            caveats.insert(0, f"{gap.leader} may just have learned less")
        return Finding(gap, f"{outcome}, with {beside}", caveats, kept)

    return [finding(gap) for quantity in compared.shown for gap in gaps(quantity, winners)]


def who_wins(compared: ComparedSweeps) -> Verdict:
    by_setting = {setting: findings(compared, setting) for setting in compared.settings}
    kinds = list(dict.fromkeys(mismatch.kind for mismatch in compared.mismatches))
    doubts, these = list(_doubts(compared, by_setting, kinds)), f"These {compared.row_noun}s"
    if not compared.is_like_for_like:
        return Verdict("bad", f"{these} are not like for like, so none can be said to win", doubts)
    if compared.untested:
        return Verdict("unsure", f"{these} cannot be ranked yet", doubts)

    claims: defaultdict[str, list[str | None]] = defaultdict(list)
    for setting, found in by_setting.items():
        claims[_claim(compared, setting, found)].append(setting)
    parts = [claim + _where(compared, settings) for claim, settings in claims.items()]
    # A cost or a logged value comes from training, so a win in it is none on test data.
    basis = "test data" if all(quantity.is_fraction for quantity in compared.shown) else "fresh seeds"
    headline = f"On {basis}, {'; '.join(parts)}"
    if failed := [cells[0].results.spec.name for cells in compared.by_sweep if cells[0].record.error]:
        headline += f", leaving out {listed(failed)}, which failed"
    if kinds:
        headline += f", but they differ in {listed(kinds)}"
    wins = [_wins(compared, setting, found) for setting, found in by_setting.items()]
    is_clear = all(wins) and len(set().union(*wins)) == 1 and not kinds and not failed
    return Verdict("good" if is_clear else "unsure", headline, doubts)


def _wins(
    compared: ComparedSweeps, setting: str | None, found: Sequence[Finding]
) -> dict[str, list[Quantity]]:
    """For each row that beats every other one in something, those quantities."""
    wins = defaultdict(list)
    for quantity in compared.shown:
        beaten = [finding.gap for finding in found if finding.gap.quantity == quantity and finding.is_a_win]
        if beaten and len(beaten) == len(compared.winners(setting)) - 1:
            wins[beaten[0].leader].append(quantity)
    return wins


def _claim(compared: ComparedSweeps, setting: str | None, found: Sequence[Finding]) -> str:
    accuracies = {c.record.method: c.test.average_accuracy.mean for c in compared.rivals(setting) if c.test}
    if len(accuracies) < 2:
        return f"there are no two {compared.row_noun}s to rank"
    if all(is_nil(finding.gap.quantity, finding.gap.difference) for finding in found):
        return f"the {compared.row_noun}s have the same scores"

    def win(leader: str, quantities: list[Quantity]) -> str:
        # A method that learns less forgets less, so no win is stated without the accuracy.
        others = listed([f"{percent(mean)}%" for label, mean in accuracies.items() if label != leader])
        beside = f", with {percent(accuracies[leader])}% {_accuracy(compared)} against {others}"
        labels = [q.label + " (measured in training)" * (not q.is_fraction) for q in quantities]
        return f"{leader} wins in {listed(labels)}{beside * (ACCURACY not in quantities)}"

    wins = [win(*item) for item in _wins(compared, setting, found).items()]
    return ", and ".join(wins) or f"no {compared.row_noun} clearly wins"


def _accuracy(compared: ComparedSweeps) -> str:
    """What the tables call the mean over tasks."""
    return next(quantity.label for quantity in compared.shown if quantity.name == ACCURACY.name)


def _where(compared: ComparedSweeps, settings: Sequence[str | None]) -> str:
    if len(compared.settings) == 1 or len(compared.methods) == 1:
        return ""
    return (
        " (the same in every setting)"
        if len(settings) == len(compared.settings)
        else f" (in {listed(settings)})"
    )


def _doubts(
    compared: ComparedSweeps, by_setting: dict[str | None, list[Finding]], kinds: Sequence[str]
) -> Iterator[str]:
    if kinds:
        yield f"They differ in {listed(kinds)}, so a gap need not come from their methods."
    if compared.untested:
        lacking = f"{len(compared.untested)} of {counted(len(compared.sweeps), 'sweep')}"
        yield f"Test scores are missing for {lacking}. {compared.how_to_test}"
    elif compared.is_like_for_like:
        ties: defaultdict[str, list[str | None]] = defaultdict(list)
        for setting, found in by_setting.items():
            if close := [f.gap for f in found if f.gap.quantity == ACCURACY and not f.is_a_win]:
                others = f"{listed([gap.other for gap in close])} {'is' if len(close) == 1 else 'are'}"
                ties[f"{close[0].leader} has the highest mean, but {others} within noise of it"] += [setting]
        for tie, settings in ties.items():
            yield f"In {_accuracy(compared)}, {tie}{_where(compared, settings)}."
    if once := list(dict.fromkeys(cell.record.method for cell in compared.cells if cell.is_one_measurement)):
        yield f"{listed(once)} {IGNORED_SEED}. That beats no other {compared.row_noun}."
    measured = (f.gap for found in by_setting.values() for f in found)
    differences = [
        (g.quantity, g.difference) for g in measured if g.leader not in once and g.other not in once
    ]
    yield from filter(None, [too_few_seeds(min(compared.seeds, default=0), differences)])
