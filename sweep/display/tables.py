"""The tables and lines that describe trials and runs."""

import shlex
from collections import Counter
from collections.abc import Iterable

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from instaparam_core.metrics import Scores
from sweep.display.figures import MISSING, counted, duration, percent, size, value
from sweep.outcomes import Run
from sweep.results import Results
from sweep.store.records import TrialRecord

FIGURES = {
    "average_accuracy": "accuracy (%)",
    "average_forgetting": "forgetting (points)",
    "backward_transfer": "backward transfer (points)",
    "learning_accuracy": "learning accuracy (%)",
}
_SHORT_NAMES = {"gamma": "γ", "mu": "μ", "ewc_lambda": "λ", "controller_lr": "ctrl_lr", "iterations": "iters"}
_LEADERS = 5


def table(*headings: str, left: int = 1) -> Table:
    """The first `left` columns hold words, and the others numbers."""
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, heading in enumerate(headings):
        made.add_column(heading, justify="left" if index < left else "right", overflow="fold")
    return made


def trials_table(results: Results, numbers: Iterable[int]) -> Table:
    space = results.spec.search_space
    made = table("trial", "state", "accuracy", "forgetting", *(_SHORT_NAMES.get(n, n) for n in space), left=2)
    for number in numbers:
        trial = results.trials[number]
        figures = [MISSING] * 2
        if number in results.complete:
            figures = [percent(trial.scores.average_accuracy), percent(trial.scores.average_forgetting)]
        active = space.point(trial.params.get)
        made.add_row(
            str(number),
            _state(results, trial),
            *figures,
            *(value(active.get(name)) for name in space),
            style="bold" if number == results.standings.best else None,
        )
    return made


def leaders(results: Results) -> RenderableType:
    running = [number for number, trial in results.trials.items() if trial.state == "running"]
    shown = results.standings.order[:_LEADERS] + running[: 2 * _LEADERS]
    return Group("", trials_table(results, shown)) if shown else Text()


def trial_line(results: Results, trial: TrialRecord) -> str:
    if trial.state == "failed":
        return f"trial {trial.number} failed: {trial.error}"
    if trial.state == "pruned":
        return f"trial {trial.number} pruned after task {len(trial.measurements.validation)}"
    best = results.standings.best
    return (
        f"trial {trial.number}: accuracy {percent(trial.scores.average_accuracy)}%, forgetting "
        f"{percent(trial.scores.average_forgetting)}" + ("" if best is None else f"; best is trial {best}")
    )


def tally(results: Results) -> str:
    states = Counter(trial.state for trial in results.trials.values())
    by_state = ", ".join(f"{count} {state}" for state, count in states.most_common())
    return f"{results.spec.name}: {counted(len(results.trials), 'trial')}" + (
        f" ({by_state})" if states else ""
    )


def status(results: Results) -> RenderableType:
    parts: list[RenderableType] = [tally(results), "", trials_table(results, results.trials), ""]
    parts += [trial_line(results, trial) for trial in results.trials.values() if trial.state == "failed"]
    parts.append(_guard_line(results))
    if results.confirmation and results.confirmation.winner is not None:
        parts.append(f"`confirm` chose trial {results.confirmation.winner}.")
    if warning := results.confirmation_warning():
        parts.append(Text(f"Warning: {warning}", style="yellow"))
    if not results.live and any(not trial.finished for trial in results.trials.values()):
        parts.append(f"The sweep is not running. To resume: instaparam sweep {_folder(results)}")
    return Group(*parts)


def summary(results: Results) -> RenderableType:
    """What a sweep ends with."""
    best = results.standings.best
    parts: list[RenderableType] = ["", tally(results), _guard_line(results), ""]
    if best is not None:
        shown = {f"best: trial {best}": results.trials[best]}
        if best != 0:
            shown["trial 0"] = results.trials[0]
        made = _figures_table(
            {name: t.scores if t.state == "complete" else None for name, t in shown.items()}
        )
        made.add_section()
        for name in results.spec.space:
            made.add_row(name, *(value(trial.params.get(name)) for trial in shown.values()))
        parts += [
            made,
            "",
            matrix(results.trials[best].scores, f"Validation accuracy of trial {best} (%)"),
            "",
        ]
    for warning in filter(None, (results.guard_warning(), results.confirmation_warning())):
        parts += [Text(f"Warning: {warning}", style="yellow"), ""]

    folder = _folder(results)
    commands = {
        f"confirm {folder}": "see if the winner holds on fresh seeds",
        f"export {folder} --out best.yaml": "then: instaparam train best.yaml",
        f"report {folder}": "one HTML file",
        f"ui {folder}": "compare runs in MLflow",
    }
    width = max(map(len, commands))
    parts += ["Next:", *(f"  instaparam {command:{width}}  # {note}" for command, note in commands.items())]
    return Group(*parts)


def run_summary(run: Run) -> RenderableType:
    splits = {"validation": run.validation} if run.validation else {}
    stored = ", ".join(
        f"{size(count)} of {name.replace('_', ' ')}" for name, count in run.stored_bytes.items() if count
    )
    return Group(
        matrix(run.test, "Test accuracy (%)"),
        "",
        _figures_table({**splits, "test": run.test}),
        "",
        f"{duration(run.cpu_seconds)} of CPU time; {run.parameter_count:,} parameters"
        + (f"; also stores {stored}" if stored else ""),
    )


def matrix(scores: Scores, title: str) -> RenderableType:
    rows = scores.accuracy_matrix
    made = table("after task", *(f"on {task}" for task in range(1, len(rows) + 1)))
    for task, row in enumerate(rows, start=1):
        made.add_row(str(task), *(f"{100 * accuracy:.1f}" for accuracy in row))
    note = (
        ["Task 1 was pre-trained, and is left out of the averages."] if scores.first_scored_task > 1 else []
    )
    return Group(title, made, *note)


def _figures_table(columns: dict[str, Scores | None]) -> Table:
    made = table("", *columns)
    for name, label in FIGURES.items():
        made.add_row(label, *(percent(getattr(scores, name, None)) for scores in columns.values()))
    return made


def _state(results: Results, trial: TrialRecord) -> str:
    if trial.number == results.standings.best:
        return "best"
    if trial.number in results.standings.eligible:
        return "eligible"
    if trial.state in ("running", "pruned"):
        return f"{trial.state} {len(trial.measurements.validation)}/{results.task_count}"
    return trial.state


def _guard_line(results: Results) -> str:
    ranks = results.standings
    if ranks.best is None:
        return results.why_no_winner()
    among = (
        "the only trial"
        if len(ranks.eligible) == 1
        else f"the least forgetful of {len(ranks.eligible)} trials"
    )
    least = percent(ranks.least_accuracy)
    return f"Trial {ranks.best} is best: {among} with a validation accuracy of at least {least}%."


def _folder(results: Results) -> str:
    return shlex.quote(str(results.directory.as_given))
