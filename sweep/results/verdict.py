"""Whether a sweep has a winner, and whether it is real. The terminal, MLflow and reports quote this."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from sweep.messages import listed, percent
from sweep.results.estimates import (
    around,
    confirmed_quantities,
    confirmed_trials,
    gain,
    interval,
    is_nil,
    keeps_accuracy,
    too_few_seeds,
)
from sweep.results.explanations import competitor, negative_forgetting, scripts_word, two_accuracies
from sweep.results.outcomes import Confirmation, ConfirmedTrial, Estimate, Status, status_with
from sweep.results.quantities import ACCURACY, FORGETTING, RETENTION, Quantity, basis_of_choice
from sweep.results.repeats import IGNORED_SEED, measured_once
from sweep.results.sweep_results import Results
from sweep.results.wording import data_name, over_seeds
from sweep.store.records import ConfirmationRecord

_USE_THE_SEED = "It must seed its random numbers with {seed}."


@dataclass(frozen=True)
class Verdict:
    tone: Literal["good", "unsure", "bad"]
    headline: str
    """The answer, as one sentence without its full stop."""
    doubts: list[str]
    """How sure the answer is, and why. Each is a line of whole sentences."""
    next_command: str | None = None
    gist: str = "leads"
    """A few words that follow "trial 3" in a name."""

    @property
    def reasons(self) -> str:
        return " ".join(self.doubts)

    @property
    def lines(self) -> list[str]:
        return [f"{self.headline}.", *self.doubts]


def verdict_of(results: Results) -> Verdict:
    if results.confirmation:
        return _on_fresh_seeds(results.confirmation, results.directory.command("confirm"))
    return _of_the_search(results, "Best")


def in_brief(results: Results) -> list[str]:
    """The lines that a summary begins with. After `confirm`, the search's own choice follows its verdict."""
    search = _of_the_search(results, "Best in the search").lines if results.confirmation else []
    return [*verdict_of(results).lines, *search[:2]]


def status_of(results: Results) -> Status:
    return status_with(results, confirmation_of(results))


def confirmation_of(results: Results) -> Confirmation | None:
    if (record := results.confirmation) is None:
        return None
    seeds, trials = [run.seed for run in record.contenders[0].runs], confirmed_trials(record)
    verdict = verdict_of(results)
    found = Confirmation(winner=record.winner, seeds=seeds, trials=trials, verdict=verdict.reasons)
    found._shown = confirmed_quantities(record)  # noqa: SLF001 - hidden only from the public API
    found._summary, found._start = verdict.lines, record.start  # noqa: SLF001
    found._of_a_script = not record.contenders[0].has_predictions  # noqa: SLF001
    found._notes = [*two_accuracies(found._shown), *scripts_word(results.spec)]  # noqa: SLF001
    return found


def _of_the_search(results: Results, title: str) -> Verdict:
    if (best := results.standings.best) is None:
        if results.live and results.unfinished:
            return Verdict("unsure", "The search has no winner yet", [_why_none_leads(results)])
        return Verdict("bad", "The search has no winner", [_why_none_leads(results)])
    means = results.trials[best].means
    scores = ", ".join(
        f"{q.label} {q.with_unit(q.show(q.of(means)))}{' in training' * (not q.is_fraction)}"
        for q in results.shown
    )
    luck = ": the best of several trials is partly the luckiest, so its scores tend to be too good"
    doubts = [
        " ".join(_how_sure(results, best)),
        _against_the_start(results, best),
        *negative_forgetting([means]),
        f"This is not confirmed on test data{luck * (len(results.complete) > 1)}.",
    ]
    basis = "one measurement" if results.measured_once(best) else over_seeds(results.seeds(best))
    headline = f"{title}: trial {best}, {scores} (validation, {basis})"
    return Verdict("unsure", headline, doubts, results.directory.command("confirm"))


def _how_sure(results: Results, best: int) -> Iterator[str]:
    if len(results.standings.order) == 1:
        yield "No other trial could be ranked against it."
        return
    if tied := results.tied:
        yield f"{_trials(tied, 'is', 'are')} within noise of it, and may be as good."
    if ahead := [number for number, ties in results.unbeaten.items() if not ties]:
        yield f"{_trials(ahead, 'is', 'are')} ahead of it in one score."

    def scores(number: int) -> list[float | None]:
        found = ((q, q.of(results.trials[number].means)) for q in results.shown)
        return [mean and quantity.rounded(mean) for quantity, mean in found]

    if same := [number for number in results.standings.order[1:] if scores(number) == scores(best)]:
        yield f"{_trials(same, 'has', 'have')} the same scores."
    if results.measured_once(best):
        yield f"The script {IGNORED_SEED}, so the lead may be chance. {_USE_THE_SEED}"
    elif results.seeds(best) == 1:
        yield "It leads on one seed only, and another seed may favour another trial."
    elif not results.unbeaten:
        yield "It beats the other complete trials by more than noise."


def _against_the_start(results: Results, best: int) -> str:
    start = results.start
    if best == start:
        return "It is the configuration that the search started from."
    if start in results.outdated:
        return "Trial 0, where the search started, ran earlier code. `confirm` measures the gain over it."
    if start not in results.standings.order:
        return f"Trial {start}, where the search started, has not completed, so the gain is unknown."

    def lead(quantity: Quantity) -> str:
        own, before = (quantity.of(results.trials[number].means) for number in (best, start))
        if own is None or before is None:
            return f"{quantity.label} unknown"
        if quantity == FORGETTING and own == before == 0:
            return "neither forgets"
        change = quantity.of_differences
        text = f"{quantity.label} {change.with_unit(change.show(own - before, sign=True))}"
        if quantity.is_fraction and results.measured_once(best):
            return text
        if (noise := results.noise(quantity)) and (margin := results.margin(quantity, best, start)):
            found = around(change, own - before, noise.std, margin)
            low, high = (change.show(end, sign=True) for end in (found.low, found.high))
            return f"{text} (95% interval {low} to {high})"
        return text

    return f"Against trial {start}, where the search started: {', '.join(map(lead, results.shown))}."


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
        f"No {competitor(results)} reaches objective.min_accuracy ({percent(ranks.threshold)}%): "
        f"the highest is {highest}%. Run the sweep again with more trials, or lower that."
    )


def _trials(numbers: list[int], singular: str, plural: str) -> str:
    return f"Trial {numbers[0]} {singular}" if len(numbers) == 1 else f"Trials {listed(numbers)} {plural}"


def _choice_of_confirm(record: ConfirmationRecord) -> str:
    if record.winner is None:
        return "No trial both completed on every seed and was accurate enough."
    seeds = len(record.contenders[0].runs)
    if record.compared:
        return (
            f"Trial {record.winner} won the search, and was then run on {seeds} fresh seeds for a comparison."
        )
    data = f" of other data than it was tuned on ({data_name(record.settings.data)})" * bool(
        record.other_data
    )
    basis = basis_of_choice(record.settings.objective)
    choice = f"Trial {record.winner} wins {basis}, over {seeds} fresh seeds{data}."
    if record.sweep_best in (record.winner, None):
        return choice
    return f"{choice} The sweep's best, trial {record.sweep_best}, did not keep its lead."


def _on_fresh_seeds(record: ConfirmationRecord, confirm: str) -> Verdict:
    trials, shown = confirmed_trials(record), confirmed_quantities(record)
    found = _judged(record, trials[0], confirm)
    if all(contender.ignores_the_split for contender in record.contenders):
        doubt = "The script wrote the same matrices for both splits, so it may have been tuned on test data."
        found = replace(found, tone="bad", doubts=[*found.doubts, f"{doubt} It must use {{split}}."])
    if once := [contender.trial for contender in record.contenders if measured_once(contender)]:
        where = f" for {'trial' if len(once) == 1 else 'trials'} {listed(once)}"
        doubt = f"The script {IGNORED_SEED}{where * (len(once) < len(trials))}. {_USE_THE_SEED}"
        found = replace(found, doubts=[*found.doubts, doubt])
        if record.winner in once:  # more seeds would not help
            return found
    estimates = [(q, q.of(trials[0].test_minus_trial_0 or trials[0].test)) for q in shown]
    if too_few := too_few_seeds(len(record.contenders[0].runs), estimates):
        return replace(found, doubts=[*found.doubts, too_few])
    return found


def _judged(record: ConfirmationRecord, leader: ConfirmedTrial, confirm: str) -> Verdict:
    name, start, reasons = f"Trial {record.winner}", f"trial {record.start}", [_choice_of_confirm(record)]

    def unsure(gist: str, more: str = "", command: str | None = None) -> Verdict:
        return Verdict("unsure", f"{name} {gist}", [*reasons, *filter(None, [more])], command, gist)

    if record.winner is None:
        return Verdict("bad", "No trial held up on fresh seeds", reasons)
    if record.compared:
        return unsure("was tested")
    if record.winner == record.start:
        found = unsure("was not improved on", f"The search started from {start}.")
        return replace(found, headline=f"The search did not improve on {start}")
    if leader.test is None:
        return unsure(
            "leads, but is not yet tested", "Its test scores are not in yet: run `confirm` again.", confirm
        )
    if (differences := leader.test_minus_trial_0) is None:
        return unsure(
            "wins, but its gain is unknown",
            f"Trial {record.start} failed, so there is nothing to compare it with.",
        )

    both = dict(differences) | leader.training_minus_trial_0
    leads = {q: q.of(both) for q in confirmed_quantities(record) if q.of(both)}
    once = measured_once(record.contenders[0])
    reasons += _against_the_start_on_fresh_seeds(record, leader, leads)
    better, worse = (listed([q.label for q in leads if gain(q, leads[q]) == s]) for s in (1, -1))
    if all(is_nil(*item) for item in leads.items()):
        return unsure(f"tests the same as {start}")
    if once and not worse:
        return unsure(f"leads {start} on one measurement, which may be chance")
    accuracy = ACCURACY.of(differences)
    # A trial that learns less forgets less, so such a lead is never stated without the accuracy.
    needs_accuracy = gain(ACCURACY, accuracy) == 0 and any(
        q.name in RETENTION and gain(q, leads[q]) > 0 for q in leads
    )
    beside = f"{interval(ACCURACY.of_differences, accuracy, sign=True, unit=True)} of accuracy"
    if needs_accuracy and not worse and not keeps_accuracy(accuracy):
        headline = f"{name} may be a trade: better than {start} in {better}, with {beside}"
        return Verdict("unsure", headline, reasons, gist="may be a trade")
    if better and worse:
        headline = f"{name} is a trade: better than {start} in {better}, worse in {worse}"
        return Verdict("unsure", headline, reasons, gist="is a trade")
    if better:
        headline = (
            f"The gain is real: {name.lower()} beats {start} in {better}"
            + f", with {beside}" * needs_accuracy
        )
        return Verdict("good", headline, reasons, gist="is confirmed")
    if worse:
        verb = "tests" if all(q.is_fraction for q in leads if gain(q, leads[q]) < 0) else "does"
        basis = basis_of_choice(record.settings.objective)
        headline = f"{name} won {basis}, but {verb} worse than {start} in {worse}"
        return Verdict("bad", headline, reasons, gist=f"{verb} worse than {start}")
    headline = f"{name}'s lead over {start} cannot be told from noise"
    return Verdict("unsure", headline, reasons, gist="leads within noise")


def _against_the_start_on_fresh_seeds(
    record: ConfirmationRecord, leader: ConfirmedTrial, leads: dict[Quantity, Estimate]
) -> Iterator[str]:
    def described(quantity: Quantity) -> str:
        found, change = leads[quantity], quantity.of_differences
        if (found.low, found.high) == change.bounds and any(map(measured_once, record.contenders)):
            return f"its {quantity.label} differs by {change.with_unit(change.show(found.mean, sign=True))}"
        return _difference(quantity, found, quantity.tested_in(leader))

    on_test = ", and ".join(described(quantity) for quantity in leads if quantity.is_fraction)
    yield f"Against trial {record.start} on test data, {on_test}.{_unknown_size(record)}"
    for quantity in (quantity for quantity in leads if not quantity.is_fraction):
        yield f"In training, on the seeds that also chose it, {described(quantity)}."


def _unknown_size(record: ConfirmationRecord) -> str:
    if not record.contenders[0].has_predictions:
        if measured_once(record.contenders[0]):
            return ""
        return " A script gives no predictions, so that covers the noise of the seeds alone."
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
