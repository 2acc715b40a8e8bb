"""The outcome of `confirm`, for a terminal."""

from rich.console import Group, RenderableType

from sweep.confirmation.estimates import interval
from sweep.display.figures import MISSING, percent
from sweep.display.tables import table
from sweep.outcomes import Confirmation, Estimates


def confirmation_summary(confirmation: Confirmation) -> RenderableType:
    sections = {
        "Validation, which chose the winner": "validation",
        "Test": "test",
        "Test, minus trial 0 on the same seeds": "test_minus_trial_0",
    }
    parts: list[RenderableType] = [f"Means over {len(confirmation.seeds)} seeds, with 95% intervals", ""]
    for title, field in sections.items():
        made = table("trial", "accuracy (%)", "std", "forgetting (points)", "std")
        differences = field == "test_minus_trial_0"
        for trial in confirmation.trials:
            if trial.number or not differences:
                won = trial.number == confirmation.winner
                cells = _cells(getattr(trial, field), sign=differences)
                made.add_row(f"{trial.number}{' (winner)' * won}", *cells, style="bold" if won else None)
        if made.row_count:
            parts += [title, made, ""]
    parts += [f"Trial {trial.number} failed on {trial.error}" for trial in confirmation.trials if trial.error]
    return Group(*parts, confirmation.verdict)


def _cells(estimates: Estimates | None, *, sign: bool) -> list[str]:
    if estimates is None:
        return [MISSING] * 4
    figures = (estimates.average_accuracy, estimates.average_forgetting)
    return [cell for figure in figures for cell in (interval(figure, sign=sign), percent(figure.std))]
