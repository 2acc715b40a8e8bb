"""Whether a sweep has a winner, and whether it is real. The terminal, MLflow and reports quote this."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from sweep.messages import listed, percent
from sweep.results.estimates import (
    around,
    confirmed_trials,
    gain,
    interval,
    is_nil,
    keeps_accuracy,
    too_few_seeds,
)
from sweep.results.outcomes import Confirmation, ConfirmedTrial, Estimate
from sweep.results.quantities import ACCURACY, FORGETTING, RETENTION, Quantity, shown_for
from sweep.results.snapshot import Results
from sweep.results.wording import over_seeds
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
    if (best := results.standings.best) is None:
        if results.live and results.unfinished:
            return Verdict("unsure", "There is no winner yet", _why_none_leads(results))
        return Verdict("bad", "There is no winner", _why_none_leads(results))
    sentences = [*_of_the_search(results, best), _against_trial_0(results, best)]
    if len(results.complete) > 1:
        sentences.append(
            "The best of several trials is partly the luckiest, so these scores tend to flatter it."
        )
    headline = f"Trial {best} leads, but is not confirmed"
    return Verdict("unsure", headline, " ".join(sentences), results.directory.command("confirm"))


def in_brief(results: Results) -> list[str]:
    """The gist of verdicts: what the sweep chose and how sure that is, and then what `confirm` chose."""
    confirmed = [_choice_of_confirm(results.confirmation)] if results.confirmation else []
    if (best := results.standings.best) is None:
        return [_why_none_leads(results), *confirmed]
    lead = [_against_trial_0(results, best)] if best and results.noise(ACCURACY) else []
    return [*_of_the_search(results, best), *lead, *confirmed]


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
        others = "ranked above it" if len(results.complete) > 1 else "completed"
        return f"It is the configuration that the search started from. No other trial has {others}."
    if 0 in results.outdated:
        return "Trial 0, where the search started, ran earlier code. `confirm` measures the gain over it."
    if 0 not in results.standings.order:
        return "Trial 0, where the search started, has not completed, so the gain is unknown."

    def scores(quantity: Quantity) -> list[Any]:
        return [quantity.of(results.trials[number].means) for number in (best, 0)]

    def lead(quantity: Quantity) -> str:
        own, start = scores(quantity)
        if own is None or start is None:
            return f"an unknown difference in {quantity.label}"
        shown = quantity.show(own - start, sign=True)
        if (noise := results.noise(quantity)) and (margin := results.margin(quantity, best, 0)):
            shown = interval(
                quantity, around(quantity.of_differences, own - start, noise.std, margin), sign=True
            )
        return quantity.of_differences.in_words(shown)

    neither_forgets = scores(FORGETTING) == [0, 0]
    leads = [lead(q) for q in results.shown if q != FORGETTING or not neither_forgets]
    ending = ", and neither forgets" * neither_forgets
    return f"Against trial 0, where the search started, it has {listed(leads)}{ending}."


def _of_the_search(results: Results, best: int) -> list[str]:
    """The first sentence says how sure the lead is, so that it is true when it is quoted alone."""
    scores = listed([q.in_words(q.show(q.of(results.trials[best].means))) for q in results.shown])
    basis = f"validation, {over_seeds(results.seeds(best))}"
    opening = f"Trial {best} {_how_sure(results, best)}: {scores} ({basis})."
    if len(results.standings.order) == 1:
        return [opening]
    return [opening, _why_it_leads(results), *_equivalents(results, best), _noise(results)]


def _how_sure(results: Results, best: int) -> str:
    if len(results.standings.order) == 1:
        return "is the only one to be ranked"
    doubts = []
    if tied := results.tied:
        doubts.append(f"{_trials(tied, 'is', 'are')} within noise of it")
    if ahead := [number for number, ties in results.unbeaten.items() if not ties]:
        doubts.append(f"{_trials(ahead, 'is', 'are')} ahead of it in one score")
    if results.seeds(best) == 1:
        return f"leads on one seed only{', and ' * bool(doubts)}{', and '.join(doubts)}"
    if doubts:
        return f"leads, but {', and '.join(doubts)}"
    return "is the best of the complete trials, beyond noise"


def _noise(results: Results) -> str:
    images = sum(results.manifest.validation_images[results.spec.protocol.first_scored_task - 1 :])
    noises = {q: noise for q in dict.fromkeys((ACCURACY, results.goal)) if (noise := results.noise(q))}
    source = f"Noise is the 95% margin of {images:,} validation images"
    if not noises:
        return f"{source}. That of the seeds comes on top, and has not been measured."
    spreads = [f"{q.of_differences.with_unit(q.show(noise.std))} in {q.label}" for q, noise in noises.items()]
    return f"{source} and of the seeds, whose standard deviation is {listed(spreads)}."


def _equivalents(results: Results, best: int) -> list[str]:
    """Nothing unless other trials have the very scores of the best."""

    def scores(number: int) -> list[float | None]:
        found = ((q, q.of(results.trials[number].means)) for q in results.shown)
        return [mean and quantity.rounded(mean) for quantity, mean in found]

    same = [number for number in results.standings.order[1:] if scores(number) == scores(best)]
    return [f"{_trials(same, 'has', 'have').capitalize()} the same scores."] if same else []


def _ranked_kind(results: Results) -> str:
    return "finalist" if len(results.standings.finalists) < len(results.standings.order) else "trial"


def _why_none_leads(results: Results) -> str:
    ranks = results.standings
    if not ranks.order:
        return (
            f"No complete trial has a value of {results.goal.name}."
            if results.complete
            else "No trial has completed."
        )
    highest = percent(ACCURACY.of(results.trials[ranks.order[0]].means))
    return (
        f"No {_ranked_kind(results)} reaches objective.min_accuracy ({percent(ranks.threshold)}%): "
        f"the highest is {highest}%. Run the sweep again with more trials or a lower threshold."
    )


def _why_it_leads(results: Results) -> str:
    ranks, goal, kind = results.standings, results.goal, _ranked_kind(results)
    among = f"{len(ranks.eligible)} {kind}s"
    reach = "" if ranks.threshold is None else f" with an accuracy of at least {percent(ranks.threshold)}%"
    extreme = f"the {'highest' if goal.higher_is_better else 'lowest'} {goal.label}"
    goals = [goal.rounded(goal.of(results.trials[number].means)) for number in ranks.eligible]
    if len(goals) == 1:
        return f"It is the only {kind}{reach}."
    if len(set(goals)) == 1 and goal != ACCURACY:
        tie = "do not forget" if goal == FORGETTING and not goals[0] else f"tie in {goal.label}"
        return f"It is the most accurate of {among}{reach}, which {tie}."
    if ranks.best != ranks.lowest_loss:
        return f"Of {among}{reach}, it is the most accurate that is within a standard error of {extreme}."
    return f"It has {extreme} of {among}{reach}."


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
    reasons += _unknown_size(record)
    better, worse = (" and ".join(q.label for q in leads if gain(q, leads[q]) == s) for s in (1, -1))
    if all(is_nil(*item) for item in leads.items()):
        return unsure("tests the same as trial 0")
    accuracy = ACCURACY.of(differences)
    # A trial that learns less forgets less, so such a lead is never stated without the accuracy.
    needs_accuracy = gain(ACCURACY, accuracy) == 0 and any(
        q.name in RETENTION and gain(q, leads[q]) > 0 for q in leads
    )
    beside = f"{interval(ACCURACY.of_differences, accuracy, sign=True, unit=True)} of accuracy"
    if needs_accuracy and not worse and not keeps_accuracy(accuracy):
        headline = f"{name} may be a trade: better than trial 0 in {better}, with {beside}"
        return Verdict("unsure", headline, reasons, gist="may be a trade")
    if better and worse:
        headline = f"{name} is a trade: better than trial 0 in {better}, worse in {worse}"
        return Verdict("unsure", headline, reasons, gist="is a trade")
    if better:
        headline = (
            f"The gain is real: {name.lower()} beats trial 0 in {better}"
            + f", with {beside}" * needs_accuracy
        )
        return Verdict("good", headline, reasons, gist="is confirmed")
    if worse:
        headline = f"{name} won on validation, but tests worse than trial 0 in {worse}"
        return Verdict("bad", headline, reasons, gist="tests worse than trial 0")
    headline = f"{name}'s lead over trial 0 cannot be told from noise"
    return Verdict("unsure", headline, reasons, gist="leads within noise")


def _unknown_size(record: ConfirmationRecord) -> str:
    if record.contenders[0].test_images:
        return ""
    return " Its stored predictions are missing, so the test set's size is unknown: run `confirm` again."


def _difference(quantity: Quantity, difference: Estimate, own: Estimate) -> str:
    if is_nil(quantity, difference):
        no_forgetting = quantity == FORGETTING and is_nil(quantity, own)
        return "neither forgets" if no_forgetting else f"its {quantity.label} is the same on every seed"
    size = f"({interval(quantity.of_differences, difference, sign=True, unit=True)})"
    if better := gain(quantity, difference):
        return f"its {quantity.label} is {'better' if better > 0 else 'worse'} {size}"
    return f"the difference in {quantity.label} cannot be told from noise {size}"
