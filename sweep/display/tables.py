"""The tables and lines that describe trials, runs and a confirmation."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from rich import box
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.table import Table
from rich.text import Text

from instaparam_core.metrics import Matrix, Scores
from sweep.messages import MISSING, counted, duration, shown_tasks, size, value
from sweep.results import Confirmation, Estimate, Results, Run, in_brief, interval
from sweep.results.quantities import METRICS, Quantity, defined_in, with_goal
from sweep.results.trials import TrialResult
from sweep.store.records import RunRecord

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
    shown, raced = results.shown, results.raced
    labels = [*(quantity.label for quantity in shown), *["seeds"] * raced]
    made = table("trial", "state", *labels, *(_SHORT_NAMES.get(name, name) for name in space), left=2)
    for number in numbers:
        trial = results.trials[number]
        active = space.point(trial.params.get)
        made.add_row(
            str(number),
            _state(results, trial),
            *(quantity.show(quantity.of(trial.means)) for quantity in shown),
            *[str(results.seeds(number) or MISSING)] * raced,
            *(value(active.get(name)) for name in space),
            style="bold" if number == results.standings.best else None,
        )
    return made


def scores_caption(results: Results) -> str:
    """Stands above a table of trials."""
    return f"Validation scores, {'as means over seeds' if results.raced else 'on one seed'}"


def leaders(results: Results) -> RenderableType:
    running = [number for number, trial in results.trials.items() if trial.state == "running"]
    shown = results.standings.order[:_LEADERS] + running[: 2 * _LEADERS]
    return Group("", scores_caption(results), trials_table(results, shown)) if shown else Text()


def event_line(
    results: Results, trial: TrialResult, run: RunRecord | None, best: int | None = None
) -> str | None:
    """For a run that has ended, or a trial whose parameters the method has refused."""
    if run is None or not run.finished:
        return _failure(trial) if trial.record.error else None
    if run.state == "failed":
        return _failure(trial) if trial.error else f"trial {trial.number}, {run.label}: {run.error}"
    if run.state == "pruned":
        return f"trial {trial.number} pruned after task {len(run.measurements.validation)}"
    which = f", {run.label}" if results.spec.search.pruner == "race" else ""
    lead = "" if best is None else f"; trial {best} leads"
    return f"trial {trial.number}{which}: validation {_scores(results, run.values)}{lead}"


def _failure(trial: TrialResult) -> str:
    return f"trial {trial.number} failed: {trial.error}"


def _scores(results: Results, values: dict[str, float]) -> str:
    return ", ".join(f"{q.label} {q.show(q.of(values))}{'%' * (q.unit == '%')}" for q in results.shown)


def tally(results: Results) -> str:
    by_state = ", ".join(f"{count} {state}" for state, count in results.states.most_common())
    total = f"{results.spec.name}: {counted(len(results.trials), 'trial')}"
    return f"{total} ({by_state})" if by_state else total


def status(results: Results) -> RenderableType:
    parts: list[RenderableType] = [tally(results), "", scores_caption(results)]
    parts += [trials_table(results, results.trials), ""]
    parts += [_failure(trial) for trial in results.trials.values() if trial.state == "failed"]
    parts += in_brief(results)
    for warning in filter(
        None, (results.confirmation_note(), results.confirmation_warning(), results.revision_warning())
    ):
        parts.append(Text(f"Warning: {warning}", style="yellow"))
    if not results.live and results.unfinished:
        parts.append(f"The sweep is not running. To resume: {results.directory.command('sweep')}")
    return Group(*parts)


def summary(results: Results) -> RenderableType:
    """What a sweep ends with."""
    best = results.standings.best
    parts: list[RenderableType] = ["", tally(results), *in_brief(results), ""]
    if best is not None:
        shown = {f"leader: trial {best}": results.trials[best]}
        if best != 0 and 0 not in results.outdated:
            shown["start: trial 0"] = results.trials[0]
        rows = with_goal(METRICS, results.spec.objective)
        made = _metrics_table({name: trial.means for name, trial in shown.items()}, rows, "on validation")
        made.add_row("seeds", *(str(len(trial.full_runs)) for trial in shown.values()))
        made.add_section()
        for name in results.spec.space:
            made.add_row(name, *(value(trial.params.get(name)) for trial in shown.values()))
        title = f"Validation accuracy of trial {best} (%), on seed {results.spec.seed}"
        parts += [made, "", matrix(results.trials[best].scores, title), ""]
    for warning in filter(
        None, (results.threshold_warning(), results.confirmation_warning(), results.revision_warning())
    ):
        parts += [Text(f"Warning: {warning}", style="yellow"), ""]

    commands = {
        results.directory.command("confirm"): "see if the winner holds on fresh seeds",
        results.directory.command("export", "--out", "best.yaml"): "then: instaparam train best.yaml",
        results.directory.command("report"): "one HTML file",
        results.directory.command("ui"): "compare runs in MLflow",
    }
    return Group(*parts, next_commands(commands))


def next_commands(notes: dict[str, str]) -> RenderableType:
    width = max(map(len, notes))
    return Group("Next:", *(f"  {command:{width}}  # {note}" for command, note in notes.items()))


def run_summary(run: Run) -> RenderableType:
    splits = {"validation": run.validation} if run.validation else {}
    stored = ", ".join(
        f"{size(count)} of {name.replace('_', ' ')}" for name, count in run.stored_bytes.items() if count
    )
    logged = ", ".join(f"{name} {value(last)}" for name, last in run.logged.items())
    count = MISSING if run.parameter_count is None else f"{run.parameter_count:,}"
    return Group(
        matrix(run.test, "Test accuracy (%)"),
        "",
        _metrics_table({**splits, "test": run.test}, METRICS, "on one seed"),
        "",
        *[f"Last logged: {logged}"] * bool(logged),
        f"{duration(run.cpu_seconds)} of CPU time; {count} parameters"
        + (f"; also stores {stored}" if stored else ""),
    )


def matrix(scores: Scores, title: str) -> RenderableType:
    note = ["Task 1 was pre-trained, and is left out of the averages."] * (scores.first_scored_task > 1)
    return Group(title, _FittedMatrix(scores.accuracy_matrix), *note)


@dataclass(frozen=True)
class _FittedMatrix:
    """A short stream's matrix is split into blocks of columns if it is too wide. A long one's is thinned."""

    rows: Matrix

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        count, width = len(self.rows), options.max_width
        room = max(1, (width - len("after task")) // max(len("  100.0"), len(f"  on {count}")))
        tasks = shown_tasks(count, room)
        needed = console.measure(self._block(tasks, len(tasks)), options=options.update_width(2 * width))
        blocks = 1 if needed.maximum <= width else math.ceil(len(tasks) / room)
        columns = math.ceil(len(tasks) / blocks)
        for start in range(0, len(tasks), columns):
            yield Group(*[""] * bool(start), self._block(tasks[start:], columns))
        if len(tasks) < count:
            yield f"These are {len(tasks)} of {count} tasks. With --json, `status` and `train` give all."

    def _block(self, tasks: list[int], columns: int) -> Table:
        made = table("after task", *(f"on {task}" for task in tasks[:columns]))
        for after in tasks:
            row = self.rows[after - 1]
            made.add_row(str(after), *(f"{100 * row[on - 1]:.1f}" for on in tasks[:columns] if on <= after))
        return made


def _metrics_table(columns: dict[str, Any], rows: Sequence[Quantity], corner: str) -> Table:
    made = table(corner, *columns)
    for quantity in defined_in(rows, columns.values()):
        made.add_row(quantity.heading, *(quantity.show(quantity.of(values)) for values in columns.values()))
    return made


def _state(results: Results, trial: TrialResult) -> str:
    if trial.number in results.outdated:
        return "earlier code"
    if trial.number == results.standings.best:
        return "leads"
    if trial.number in results.tied:
        return "tie"
    if trial.number in results.standings.eligible:
        return "eligible"
    if trial.raced and (run := next((run for run in trial.runs if run.state == "running"), None)):
        return f"{run.label}: {len(run.measurements.validation)}/{results.task_count}"
    if trial.state == "pruned" and not trial.measurements.validation:
        return f"pruned at {trial.runs[-1].label}"
    if trial.state in ("running", "pruned"):
        return f"{trial.state} {len(trial.measurements.validation)}/{results.task_count}"
    return trial.state


def confirmation_summary(confirmation: Confirmation) -> RenderableType:
    shown = confirmation._shown  # noqa: SLF001 - hidden only from the public API
    sections = {
        "Validation, which chose the winner": "validation",
        "Test": "test",
        "Test, minus trial 0 (the start), with the test images' noise in the intervals": "test_minus_trial_0",
    }
    parts: list[RenderableType] = [f"Means over {len(confirmation.seeds)} seeds, with 95% intervals", ""]
    for title, field in sections.items():
        made = table("trial", *(heading for quantity in shown for heading in (quantity.heading, "std")))
        differences = field == "test_minus_trial_0"
        for trial in confirmation.trials:
            if trial.number or not differences:
                won = trial.number == confirmation.winner
                cells = [c for q in shown for c in _cells(q, q.of(getattr(trial, field)), sign=differences)]
                made.add_row(f"{trial.number}{' (winner)' * won}", *cells, style="bold" if won else None)
        if made.row_count:
            parts += [title, made, ""]
    parts += [f"Trial {trial.number} failed on {trial.error}" for trial in confirmation.trials if trial.error]
    return Group(*parts, confirmation.verdict)


def _cells(quantity: Quantity, found: Estimate | None, *, sign: bool) -> list[str]:
    return [interval(quantity, found, sign=sign), quantity.show(found.std)] if found else [MISSING] * 2
