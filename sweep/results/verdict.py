"""Whether a sweep has a winner, and whether it is real. The terminal, MLflow and reports quote this."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from sweep.messages import counted, listed, percent
from sweep.results.estimates import around, confirmed_trials, gain, interval, is_nil, too_few_seeds
from sweep.results.outcomes import Confirmation, ConfirmedTrial, Estimate
from sweep.results.quantities import ACCURACY, FORGETTING, Quantity, shown_for
from sweep.results.snapshot import Results
from sweep.store.records import ConfirmationRecord


@dataclass(frozen=True)
class Verdict:
    tone: Literal["good", "unsure", "bad"]
    headline: str
    reasons: str
    """Whole sentences, which also stand without the headline."""
    next_command: str | None = None
    gist: str = "leads"
    """A few words that follow "trial 3" in a name."""


def verdict_of(results: Results) -> Verdict:
    if results.confirmation:
        return _on_fresh_seeds(results.confirmation, results.directory.command("confirm"))
    best, reasons = results.standings.best, _choice_of_sweep(results)
    if best is None:
        if results.live and results.unfinished:
            return Verdict("unsure", "There is no winner yet", reasons)
        return Verdict("bad", "There is no winner", reasons)
    scores = listed([q.in_words(q.show(q.of(results.trials[best].means))) for q in results.shown])
    seeds = "one seed" if results.seeds(best) == 1 else f"{results.seeds(best)} seeds"
    luck = ", and the best of several trials is partly the luckiest" if len(results.complete) > 1 else ""
    sentences = [
        reasons,
        f"It has {scores}.",
        *_equivalents(results),
        *_how_sure(results),
        _against_trial_0(results, best),
    ]
    reasons = f"{' '.join(sentences)} All this rests on {seeds}{luck}."
    return Verdict(
        "unsure", f"Trial {best} leads, but is not confirmed", reasons, results.directory.command("confirm")
    )


def in_brief(results: Results) -> list[str]:
    """The gist of verdicts: what the sweep chose and how sure that is, and then what `confirm` chose."""
    confirmed = [_choice_of_confirm(results.confirmation)] if results.confirmation else []
    best = results.standings.best
    lead = [_against_trial_0(results, best)] if best and results.noise(ACCURACY) else []
    if (
        best is not None
        and results.spec.search.pruner == "race"
        and not (results.noise(ACCURACY) or confirmed)
    ):
        lead = ["That rests on one seed, so how sure it is cannot be said."]
    return [_choice_of_sweep(results), *_how_sure(results), *lead, *_equivalents(results), *confirmed]


def confirmed_quantities(record: ConfirmationRecord) -> list[Quantity]:
    """What a table of fresh seeds shows."""
    spec = record.settings
    return shown_for(spec.objective, spec.data.tasks + 1 - spec.protocol.first_scored_task)


def confirmation_of(results: Results) -> Confirmation | None:
    if (record := results.confirmation) is None:
        return None
    seeds, trials = [run.seed for run in record.contenders[0].runs], confirmed_trials(record)
    found = Confirmation(
        winner=record.winner, seeds=seeds, trials=trials, verdict=verdict_of(results).reasons
    )
    found._shown = confirmed_quantities(record)  # noqa: SLF001 - hidden only from the public API
    return found


def _against_trial_0(results: Results, best: int) -> str:
    if best == 0:
        others = "beaten it" if len(results.complete) > 1 else "completed"
        return f"It is the configuration that the search started from. No other trial has {others}."
    if 0 not in results.standings.order:
        return "Trial 0, where the search started, has not completed, so the gain is unknown."

    def scores(quantity: Quantity) -> list[Any]:
        return [quantity.of(results.trials[number].means) for number in (best, 0)]

    def lead(quantity: Quantity) -> str:
        own, start = scores(quantity)
        if own is None or start is None:
            return f"an unknown difference in {quantity.label}"
        shown = quantity.show(own - start, sign=True)
        if noise := results.noise(quantity):
            margin = noise.margin(results.seeds(best), results.seeds(0))
            shown = interval(
                quantity, around(quantity.of_differences, own - start, noise.std, margin), sign=True
            )
        return quantity.of_differences.in_words(shown)

    neither_forgets = scores(FORGETTING) == [0, 0]
    leads = [lead(q) for q in results.shown if q != FORGETTING or not neither_forgets]
    ending = ", and neither forgets" * neither_forgets
    return f"Against trial 0, where the search started, that is {listed(leads)}{ending}."


def _equivalents(results: Results) -> list[str]:
    """Nothing unless other trials have the very scores of the best."""

    def scores(number: int) -> list[float | None]:
        found = ((q, q.of(results.trials[number].means)) for q in results.shown)
        return [mean and quantity.rounded(mean) for quantity, mean in found]

    best = results.standings.best
    same = [n for n in results.standings.order[1:] if best is not None and scores(n) == scores(best)]
    return (
        [f"{_trials(same, 'is', 'are').capitalize()} equivalent to it, with the same scores."] if same else []
    )


def _choice_of_sweep(results: Results) -> str:
    ranks, threshold, goal = results.standings, percent(results.standings.threshold), results.goal
    if not ranks.order:
        return (
            f"No complete trial has a value of {goal.name}."
            if results.complete
            else "No trial has completed."
        )
    kind = "finalist" if len(ranks.finalists) < len(ranks.order) else "trial"
    if ranks.best is None:
        highest = percent(ACCURACY.of(results.trials[ranks.order[0]].means))
        return (
            f"No {kind} reaches objective.min_accuracy ({threshold}%): the highest is {highest}%. "
            "Run the sweep again with more trials or a lower threshold."
        )
    count, extreme = len(ranks.eligible), f"{'highest' if goal.higher_is_better else 'lowest'} {goal.label}"
    goals = [goal.rounded(goal.of(results.trials[number].means)) for number in ranks.eligible]
    if count == 1:
        among = (
            f"the only {kind}" if ranks.threshold is not None else "the only one with a value to rank it by"
        )
    elif len(set(goals)) == 1 and goal != ACCURACY:
        tie = "do not forget" if goal == FORGETTING and not goals[0] else f"tie in {goal.label}"
        among = f"the most accurate of {count} {kind}s, which {tie},"
    elif ranks.best != ranks.lowest_loss:
        among = f"within noise of the {extreme}, and then the most accurate, of {count} {kind}s"
    elif goal == FORGETTING:
        among = f"the least forgetful of {count} {kind}s"
    else:
        among = f"the {extreme} of {count} {kind}s"
    if ranks.threshold is None:
        return f"Trial {ranks.best} is best: {among.rstrip(',')}."
    return f"Trial {ranks.best} is best: {among} with a validation accuracy of at least {threshold}%."


def _how_sure(results: Results) -> list[str]:
    """Nothing unless the noise has been measured, and there are trials to tell apart."""
    best, others = results.standings.best, len(results.standings.order) - 1
    if best is None or not others or not results.noise(results.goal):
        return []
    doubts = []
    if tied := results.tied:
        doubts.append(f"{_trials(tied, 'ties', 'tie')} with it, within noise (95%)")
    if ahead := [number for number, ties in results.unbeaten.items() if not ties]:
        doubts.append(f"{_trials(ahead, 'is', 'are')} ahead of it, but short of the threshold or of seeds")
    choice = f"The choice is not sure: {', and '.join(doubts)}."
    if not doubts:
        choice = "The choice is clear: it beats every other complete trial beyond noise (95%)."
    noises = {q: noise for q in dict.fromkeys((ACCURACY, results.goal)) if (noise := results.noise(q))}
    spreads = [f"{q.of_differences.with_unit(q.show(noise.std))} in {q.label}" for q, noise in noises.items()]
    seeds = counted(results.seeds(best), "seed")
    return [f"{choice} Its means are over {seeds}, and one seed's standard deviation is {listed(spreads)}."]


def _trials(numbers: list[int], singular: str, plural: str) -> str:
    return f"trial {numbers[0]} {singular}" if len(numbers) == 1 else f"trials {listed(numbers)} {plural}"


def _choice_of_confirm(record: ConfirmationRecord) -> str:
    if record.winner is None:
        return "No trial both completed on every seed and reached the accuracy threshold."
    seeds = len(record.contenders[0].runs)
    if record.compared:
        return (
            f"Trial {record.winner} won the search, and was then run on {seeds} fresh seeds for a comparison."
        )
    choice = f"Trial {record.winner} wins on validation, over {seeds} fresh seeds."
    if record.sweep_best in (record.winner, None):
        return choice
    return f"{choice} The sweep's best, trial {record.sweep_best}, did not keep its lead."


def _on_fresh_seeds(record: ConfirmationRecord, confirm: str) -> Verdict:
    trials, shown = confirmed_trials(record), confirmed_quantities(record)
    found = _judged(record, trials[0], confirm)
    estimates = [(q, q.of(trials[0].test_minus_trial_0 or trials[0].test)) for q in shown]
    if doubt := too_few_seeds(len(record.contenders[0].runs), estimates):
        return replace(found, reasons=f"{found.reasons} {doubt}")
    return found


def _judged(record: ConfirmationRecord, leader: ConfirmedTrial, confirm: str) -> Verdict:
    name, reasons = f"Trial {record.winner}", _choice_of_confirm(record)

    def unsure(gist: str, more: str = "", command: str | None = None) -> Verdict:
        return Verdict("unsure", f"{name} {gist}", f"{reasons} {more}".strip(), command, gist)

    if record.winner is None:
        return Verdict("bad", "No trial held up on fresh seeds", reasons)
    if record.compared:
        return unsure("was tested")
    if record.winner == 0:
        found = unsure("was not improved on", "The search found nothing better than its starting point.")
        return replace(found, headline="The search did not improve on trial 0")
    if leader.test is None:
        return unsure(
            "leads, but is not yet tested", "Its test scores are not in yet: run `confirm` again.", confirm
        )
    if (differences := leader.test_minus_trial_0) is None:
        return unsure(
            "wins, but its gain is unknown", "Trial 0 failed, so there is nothing to compare it with."
        )

    leads = {q: q.of(differences) for q in confirmed_quantities(record) if q.of(differences)}
    parts = [_difference(q, difference, q.of(leader.test)) for q, difference in leads.items()]
    reasons += f" Against trial 0 on test data, {', and '.join(parts)}."
    better, worse = (" and ".join(q.label for q in leads if gain(q, leads[q]) == s) for s in (1, -1))
    if all(is_nil(*item) for item in leads.items()):
        return unsure("is equivalent to trial 0")
    if better and worse:
        headline = f"{name} is a trade: better than trial 0 in {better}, worse in {worse}"
        return Verdict("unsure", headline, reasons, gist="is a trade")
    if better:
        headline = f"The gain is real: {name.lower()} beats trial 0 in {better}"
        return Verdict("good", headline, reasons, gist="is confirmed")
    if worse:
        headline = f"{name} won on validation, but tests worse than trial 0 in {worse}"
        return Verdict("bad", headline, reasons, gist="tests worse than trial 0")
    headline = f"{name}'s lead over trial 0 cannot be told from noise"
    return Verdict("unsure", headline, reasons, gist="leads within noise")


def _difference(quantity: Quantity, difference: Estimate, own: Estimate) -> str:
    if is_nil(quantity, difference):
        no_forgetting = quantity == FORGETTING and is_nil(quantity, own)
        return "neither forgets" if no_forgetting else f"its {quantity.label} is the same on every seed"
    size = f"({quantity.of_differences.with_unit(interval(quantity, difference, sign=True))})"
    if better := gain(quantity, difference):
        return f"its {quantity.label} is {'better' if better > 0 else 'worse'} {size}"
    return f"the difference in {quantity.label} cannot be told from noise {size}"
