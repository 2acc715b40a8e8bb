"""The files of each MLflow run. Each function fills a folder.

A server need not let files be deleted. So one that no longer applies is overwritten, and says why.
"""

import csv
import html
from collections.abc import Callable, Iterator
from functools import partial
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


def of_trial(results: Results, trial: TrialResult, folder: Path) -> None:
    (folder / "config.yaml").write_text(dump_spec(results.run_spec(trial)), encoding="utf-8")
    of_run(trial, None, folder)


def of_run(run: RunRecord | TrialResult, test: Scores | None, folder: Path) -> None:
    for name, _, matrix in _matrices(run, test):
        # The UI shows a CSV file as a table. MLflow's `log_table` would append at each repeat.
        with (folder / f"{name}.csv").open("w", newline="") as file:
            table = csv.writer(file)
            table.writerow(["after_task", *(f"task_{task}" for task in range(1, len(matrix) + 1))])
            for task, row in enumerate(matrix, start=1):
                table.writerow([task, *row, *[""] * (len(matrix) - task)])
    if output := run.printed if isinstance(run, TrialResult) else run.output:
        (folder / "output.txt").write_text(output, encoding="utf-8")
    if run.error:
        (folder / "error.txt").write_text(redact(run.traceback or run.error), encoding="utf-8")


def draw(run: RunRecord | TrialResult, test: Scores | None, folder: Path) -> None:
    for name, split, matrix in _matrices(run, test):
        _picture(partial(pictures.accuracy_matrix, matrix, f"Seed {run.seed}: {split}"), folder / name)
    if run.measurements.routes:
        _picture(partial(pictures.architectures, run.measurements.routes), folder / "architectures")


def report(results: Results, folder: Path) -> None:
    try:
        from sweep.reports.page import report_html  # here, since it loads Optuna and scikit-learn

        page = report_html([results])
    except Exception as error:  # the runs matter more than their report
        problem = f"The report could not be made: {html.escape(redact(repr(error)))}"
        page = f"<p>{problem}</p><p><code>instaparam report</code> tries again.</p>"
    (folder / "report.html").write_text(page, encoding="utf-8")


def _matrices(run: RunRecord | TrialResult, test: Scores | None) -> Iterator[tuple[str, str, Matrix]]:
    """Each with the name of its files, and the data that it was measured on."""
    if run.measurements.validation:
        yield "accuracy_matrix", "validation", run.measurements.validation
    if test is not None:
        yield "test_accuracy_matrix", "test", test.accuracy_matrix


def _picture(draw: Callable[[], Figure], stem: Path) -> None:
    try:
        draw().savefig(stem.with_suffix(".png"))
    except (ValueError, TypeError, LookupError) as error:  # a user's method may report routes of any shape
        stem.with_suffix(".txt").write_text(f"This could not be drawn: {error!r}\n", encoding="utf-8")
