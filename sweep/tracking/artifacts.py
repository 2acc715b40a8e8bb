"""The files of each MLflow run. Each function fills an empty folder.

A server need not let files be deleted. So one that no longer applies is overwritten, and says why.
"""

import csv
import html
from collections.abc import Callable
from pathlib import Path

from matplotlib.figure import Figure

from instaparam_core.metrics import Matrix, Scores
from sweep.exports.specs import spec_text
from sweep.messages import redact
from sweep.reports import pictures
from sweep.results import Results, verdict_of
from sweep.results.trials import TrialResult
from sweep.spec import dump_spec
from sweep.store.records import RunRecord


def of_sweep(results: Results, folder: Path) -> None:
    number = results.winner
    winner = f"# {verdict_of(results).reasons}\n" if number is None else spec_text(results, number)
    (folder / "winner.yaml").write_text(winner, encoding="utf-8")
    (folder / "spec.yaml").write_text(dump_spec(results.spec), encoding="utf-8")
    (folder / "report.html").write_text(_report(results), encoding="utf-8")


def of_trial(results: Results, trial: TrialResult, folder: Path, *, drawn: bool) -> None:
    (folder / "config.yaml").write_text(dump_spec(results.run_spec(trial)), encoding="utf-8")
    _of_run(trial, trial.printed, folder, drawn=drawn)


def of_seed_run(run: RunRecord, test: Scores | None, folder: Path) -> None:
    _of_run(run, run.output, folder)
    if test is not None:
        _matrix(test.accuracy_matrix, f"Seed {run.seed}: test", folder / "test_accuracy_matrix")


def _report(results: Results) -> str:
    try:
        from sweep.reports.page import report_html  # here, since it loads Optuna and scikit-learn

        return report_html([results])
    except Exception as error:  # the runs matter more than their report
        problem = f"The report could not be made: {html.escape(redact(repr(error)))}"
        return f"<p>{problem}</p><p><code>instaparam report</code> tries again.</p>"


def _of_run(run: RunRecord | TrialResult, output: str, folder: Path, *, drawn: bool = True) -> None:
    if run.measurements.validation:
        _matrix(
            run.measurements.validation,
            f"Seed {run.seed}: validation",
            folder / "accuracy_matrix",
            drawn=drawn,
        )
    if run.measurements.routes and drawn:
        _picture(lambda: pictures.architectures(run.measurements.routes), folder / "architectures")
    if output:
        (folder / "output.txt").write_text(output, encoding="utf-8")
    if run.error:
        (folder / "error.txt").write_text(redact(run.traceback or run.error), encoding="utf-8")


def _matrix(matrix: Matrix, split: str, stem: Path, *, drawn: bool = True) -> None:
    """As CSV, which the UI shows as a table. MLflow's `log_table` would append at each repeat."""
    with stem.with_suffix(".csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["after_task", *(f"task_{task}" for task in range(1, len(matrix) + 1))])
        for task, row in enumerate(matrix, start=1):
            table.writerow([task, *row, *[""] * (len(matrix) - task)])
    if drawn:
        _picture(lambda: pictures.accuracy_matrix(matrix, split), stem)


def _picture(draw: Callable[[], Figure], stem: Path) -> None:
    try:
        draw().savefig(stem.with_suffix(".png"))
    except (ValueError, TypeError, LookupError) as error:  # a user's method may report routes of any shape
        stem.with_suffix(".txt").write_text(f"This could not be drawn: {error!r}\n", encoding="utf-8")
