"""The tables of one sweep that both the terminal and the report show."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from sweep.messages import MISSING
from sweep.results.estimates import interval
from sweep.results.explanations import negative_forgetting, scripts_word, standing, two_accuracies
from sweep.results.history import time_label
from sweep.results.outcomes import Confirmation, Estimate
from sweep.results.quantities import Quantity
from sweep.results.sweep_results import Results
from sweep.results.table import Bold, TextTable
from sweep.results.trials import TrialResult
from sweep.results.wording import cpu_time, value_text


def trials_table(results: Results, numbers: Iterable[int], *, with_cpu_time: bool = False) -> TextTable:
    space, raced = results.spec.search_space, results.raced
    trials = [results.trials[number] for number in numbers]

    def row(trial: TrialResult) -> list[str]:
        active = space.point(trial.params.get)
        return [
            (Bold if trial.number == results.winner else str)(trial.number),
            _progress(results, trial) or standing(results, trial),
            *(quantity.show(quantity.of(trial.means)) for quantity in results.shown),
            *[str(results.seeds(trial.number) or MISSING)] * raced,
            *(value_text(active[name]) if name in active else MISSING for name in space),
            *[cpu_time(trial.cpu_seconds)] * with_cpu_time,
        ]

    caption = f"Validation scores, {'as means over seeds' if raced else 'on one seed'}."
    scores = [*(quantity.heading for quantity in results.shown), *["seeds"] * raced]
    notes = [*two_accuracies(results.shown), *scripts_word(results.spec)]
    return TextTable(
        " ".join([caption, *notes, *negative_forgetting(trial.means for trial in trials)]),
        ["trial", "state", *scores, *space, *[time_label(results)] * with_cpu_time],
        [*map(row, trials)],
        words=2,
    )


def _progress(results: Results, trial: TrialResult) -> str | None:
    """How many tasks its present run has learned. None unless it has one."""
    if (run := next((run for run in trial.runs if run.state == "running"), None)) is None:
        return None
    which = "short run" if run.short_length else f"seed {run.seed}" if trial.raced else "running"
    if not run.config.gives_predictions:  # its progress is unknown until it ends
        return which
    return f"{which}: {len(run.measurements.validation)}/{results.task_count} tasks"


def fresh_seed_tables(confirmation: Confirmation) -> Iterator[TextTable]:
    shown, start = confirmation._shown, confirmation._start  # noqa: SLF001 - hidden only from the public API
    others = [quantity for quantity in shown if not quantity.is_fraction]
    chose = "" if others else ", which chose the winner"
    captions = {
        "validation": f"Validation{chose}: means over {len(confirmation.seeds)} fresh "
        "seeds, with 95% intervals in brackets. The standard deviation between seeds is std.",
        "test": "Test, which was scored only after the winner was chosen.",
        "test_minus_trial_0": f"Test, minus trial {start}, where the search started."
        + " These intervals also cover the noise of the test images." * (not confirmation._of_a_script),  # noqa: SLF001
    }
    notes = confirmation._notes + negative_forgetting(  # noqa: SLF001
        own for trial in confirmation.trials for own in (trial.validation, trial.test)
    )
    if others:
        captions["training"] = "Measured in training, on no held-out data. The winner was chosen by this."
        captions["training_minus_trial_0"] = f"Measured in training, minus trial {start}."
    for field, caption in captions.items():
        differences = field.endswith("minus_trial_0")
        trials = (trial for trial in confirmation.trials if trial.number != start or not differences)
        estimates = {trial.number: getattr(trial, field) for trial in trials}
        own = others if field.startswith("training") else [q for q in shown if q.is_fraction]
        if any(estimates.values()):
            yield _of_estimates(" ".join([caption, *notes]), own, estimates, confirmation.winner, differences)
            notes = []  # once is enough


def _of_estimates(
    caption: str,
    shown: Sequence[Quantity],
    by_trial: Mapping[int, Any],
    winner: int | None,
    differences: bool,
) -> TextTable:
    rows = [
        [
            Bold(f"{number} (winner)") if number == winner else str(number),
            *(text for q in shown for text in _with_std(q, q.of(own), sign=differences)),
        ]
        for number, own in by_trial.items()
    ]
    headings = [text for q in shown for text in ((q.of_differences if differences else q).heading, "std")]
    return TextTable(caption, ["trial", *headings], rows)


def _with_std(quantity: Quantity, found: Estimate | None, *, sign: bool) -> list[str]:
    return [interval(quantity, found, sign=sign), quantity.show(found.std)] if found else [MISSING] * 2
