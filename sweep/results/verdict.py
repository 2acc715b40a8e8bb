"""Whether a sweep has a winner, and whether it is real. The terminal, MLflow and reports quote this."""

from dataclasses import dataclass
from typing import Literal

from instaparam_core.metrics import ACCURACY, HEADLINE, Metric
from sweep.messages import in_words, percent
from sweep.results.estimates import confirmed_trials, interval
from sweep.results.outcomes import Confirmation, Estimates
from sweep.results.snapshot import Results
from sweep.store.records import ConfirmationRecord


@dataclass(frozen=True)
class Verdict:
    tone: Literal["good", "unsure", "bad"]
    headline: str
    reasons: str
    """Whole sentences, which also stand without the headline."""
    next_command: str | None = None


def verdict_of(results: Results) -> Verdict:
    if results.confirmation:
        return _on_fresh_seeds(results.confirmation, results.command("confirm"))
    best, reasons = results.standings.best, _choice_of_sweep(results)
    if best is None:
        if results.live and results.unfinished:
            return Verdict("unsure", "There is no winner yet", reasons)
        return Verdict("bad", "There is no winner", reasons)
    scores = in_words(lambda metric: percent(metric.of(results.trials[best].scores)))
    luck = ", and the best of several trials is partly the luckiest" if len(results.complete) > 1 else ""
    reasons += f" It has {scores}. {_against_trial_0(results, best)} All this rests on one seed{luck}."
    return Verdict("unsure", f"Trial {best} leads, but is not confirmed", reasons, results.command("confirm"))


def in_brief(results: Results) -> list[str]:
    """The sentences that verdicts open with: what the sweep chose, and then what `confirm` chose."""
    confirmed = [_choice_of_confirm(results.confirmation)] if results.confirmation else []
    return [_choice_of_sweep(results), *confirmed]


def confirmation_of(results: Results) -> Confirmation | None:
    if (record := results.confirmation) is None:
        return None
    seeds, trials = [run.seed for run in record.contenders[0].runs], confirmed_trials(record)
    return Confirmation(winner=record.winner, seeds=seeds, trials=trials, verdict=verdict_of(results).reasons)


def _against_trial_0(results: Results, best: int) -> str:
    if best == 0:
        others = "beaten it" if len(results.complete) > 1 else "completed"
        return f"It is the configuration that the search started from. No other trial has {others}."
    if 0 not in results.standings.order:
        return "Trial 0, where the search started, has not completed, so the gain is unknown."
    own, start = results.trials[best].scores, results.trials[0].scores
    gains = (f"{percent(m.of(own) - m.of(start), sign=True)} points of {m.label}" for m in HEADLINE)
    return f"Against trial 0, where the search started, that is {' and '.join(gains)}."


def _choice_of_sweep(results: Results) -> str:
    ranks, threshold = results.standings, percent(results.standings.threshold)
    if not ranks.order:
        return "No trial has completed."
    if ranks.best is None:
        highest = percent(ACCURACY.of(results.trials[ranks.order[0]].scores))
        return (
            f"No trial reaches objective.min_accuracy ({threshold}%): the highest is {highest}%. "
            "Run the sweep again with more trials or a lower threshold."
        )
    among = (
        f"the least forgetful of {len(ranks.eligible)} trials"
        if len(ranks.eligible) > 1
        else "the only trial"
    )
    return f"Trial {ranks.best} is best: {among} with a validation accuracy of at least {threshold}%."


def _choice_of_confirm(record: ConfirmationRecord) -> str:
    if record.winner is None:
        return "No trial both completed on every seed and reached the accuracy threshold."
    choice = f"Trial {record.winner} wins on validation, over {len(record.contenders[0].runs)} fresh seeds."
    if record.sweep_best in (record.winner, None):
        return choice
    return f"{choice} The sweep's best, trial {record.sweep_best}, did not keep its lead."


def _on_fresh_seeds(record: ConfirmationRecord, confirm: str) -> Verdict:
    name, leader, reasons = f"Trial {record.winner}", confirmed_trials(record)[0], _choice_of_confirm(record)
    if record.winner is None:
        return Verdict("bad", "No trial held up on fresh seeds", reasons)
    if record.winner == 0:
        reasons += " The search found nothing better than its starting point."
        return Verdict("unsure", "The search did not improve on trial 0", reasons)
    if leader.test is None:
        reasons += " Its test scores are not in yet: run `confirm` again."
        return Verdict("unsure", f"{name} leads, but is not yet tested", reasons, confirm)
    if (differences := leader.test_minus_trial_0) is None:
        reasons += " Trial 0 failed, so there is nothing to compare it with."
        return Verdict("unsure", f"{name} wins, but its gain is unknown", reasons)

    reasons += (
        f" Against trial 0 on test data, {', and '.join(_difference(m, differences) for m in HEADLINE)}."
    )
    better, worse = (" and ".join(m.label for m in HEADLINE if _gain(m, differences) == s) for s in (1, -1))
    if better and worse:
        headline = f"{name} is a trade: better than trial 0 in {better}, worse in {worse}"
        return Verdict("unsure", headline, reasons)
    if better:
        return Verdict("good", f"The gain is real: {name.lower()} beats trial 0 in {better}", reasons)
    if worse:
        return Verdict("bad", f"{name} won on validation, but tests worse than trial 0 in {worse}", reasons)
    return Verdict("unsure", f"{name}'s lead over trial 0 cannot be told from noise", reasons)


def _gain(metric: Metric, differences: Estimates) -> int:
    """1 for better, -1 for worse, 0 if the interval holds zero. Equal means can differ in their last bits."""
    found = metric.of(differences)
    sign = int(round(found.low, 12) > 0) - int(round(found.high, 12) < 0)
    return sign if metric.higher_is_better else -sign


def _difference(metric: Metric, differences: Estimates) -> str:
    points = f"({interval(metric.of(differences), sign=True)} points)"
    if gain := _gain(metric, differences):
        return f"its {metric.label} is {'better' if gain > 0 else 'worse'} {points}"
    return f"the difference in {metric.label} cannot be told from noise {points}"
