"""The first thing a report says: whether there is a winner, and whether it is real."""

from dataclasses import dataclass
from typing import Literal

from sweep.confirmation.estimates import direction, summarise
from sweep.display.figures import percent
from sweep.objective import Figures
from sweep.outcomes import Confirmation
from sweep.reports.wording import command
from sweep.results import Results


@dataclass(frozen=True)
class Verdict:
    tone: Literal["good", "unsure", "bad"]
    headline: str
    reasons: str
    next_command: str | None = None


def verdict(results: Results) -> Verdict:
    if results.confirmation:
        return _confirmed(results, summarise(results.confirmation))
    best = results.standings.best
    if best is None:
        if results.live and not all(trial.finished for trial in results.trials.values()):
            return Verdict("unsure", "There is no winner yet", results.why_no_winner())
        return Verdict("bad", "There is no winner", results.why_no_winner())

    accuracy, forgetting = Figures.of(results.trials[best].scores)
    reasons = (
        f"On validation it has an average accuracy of {percent(accuracy)}% and an average forgetting of "
        f"{percent(forgetting)} points. {_against_trial_0(results, best)} All this rests on one seed"
    )
    if len(results.complete) > 1:
        reasons += ", and the best of several trials is partly the luckiest"
    reasons += ". To see what holds on fresh seeds and on test data:"
    return Verdict(
        "unsure", f"Trial {best} leads, but is not confirmed", reasons, command(results, "confirm")
    )


def _against_trial_0(results: Results, best: int) -> str:
    if best == 0:
        others = (
            "No other trial has beaten it" if len(results.complete) > 1 else "No other trial has completed"
        )
        return f"It is the configuration that the search started from. {others}."
    if 0 not in results.standings.order:
        return "Trial 0, where the search started, has not completed, so the gain is unknown."
    own, start = (Figures.of(results.trials[number].scores) for number in (best, 0))
    accuracy, forgetting = (percent(a - b, sign=True) for a, b in zip(own, start, strict=True))
    return (
        f"Against trial 0, where the search started, that is {accuracy} points of accuracy and "
        f"{forgetting} of forgetting."
    )


def _confirmed(results: Results, confirmation: Confirmation) -> Verdict:
    reasons, leader = confirmation.verdict, confirmation.trials[0]
    name = f"Trial {confirmation.winner}"
    if confirmation.winner is None:
        return Verdict("bad", "No trial held up on fresh seeds", reasons)
    if confirmation.winner == 0:
        return Verdict("unsure", "The search did not improve on trial 0", reasons)
    if leader.test is None:
        return Verdict("unsure", f"{name} leads, but is not yet tested", reasons, command(results, "confirm"))
    if leader.test_minus_trial_0 is None:
        return Verdict("unsure", f"{name} wins, but its gain is unknown", reasons)

    gains = {
        "accuracy": direction(leader.test_minus_trial_0.average_accuracy),
        "forgetting": -direction(leader.test_minus_trial_0.average_forgetting),
    }
    better, worse = (" and ".join(figure for figure in gains if gains[figure] == sign) for sign in (1, -1))
    if better and worse:
        return Verdict(
            "unsure", f"{name} is a trade: better than trial 0 in {better}, worse in {worse}", reasons
        )
    if better:
        return Verdict("good", f"The gain is real: {name.lower()} beats trial 0 in {better}", reasons)
    if worse:
        return Verdict("bad", f"{name} won on validation, but tests worse than trial 0 in {worse}", reasons)
    return Verdict("unsure", f"{name}'s lead over trial 0 cannot be told from noise", reasons)
