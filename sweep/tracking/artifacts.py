"""The files of each MLflow run. Each function fills an empty folder."""

import csv
from pathlib import Path

from instaparam_core.metrics import Matrix, Scores
from sweep import pictures
from sweep.exports.specs import spec_text
from sweep.results import Results
from sweep.spec import dump_spec
from sweep.store.records import RunRecord, SeedRecord, TrialRecord


def of_sweep(results: Results, folder: Path) -> None:
    (folder / "spec.yaml").write_text(dump_spec(results.spec), encoding="utf-8")
    if results.winner is not None:
        (folder / "winner.yaml").write_text(spec_text(results, results.winner), encoding="utf-8")


def of_trial(results: Results, trial: TrialRecord, folder: Path) -> None:
    (folder / "config.yaml").write_text(dump_spec(results.run_spec(trial), searching=False), encoding="utf-8")
    _of_run(trial, folder)


def of_seed_run(run: SeedRecord, test: Scores | None, folder: Path) -> None:
    _of_run(run, folder)
    if test is not None:
        _matrix(test.accuracy_matrix, "Test", folder / "test_accuracy_matrix")


def _of_run(run: RunRecord, folder: Path) -> None:
    if run.measurements.validation:
        _matrix(run.measurements.validation, "Validation", folder / "accuracy_matrix")
    if run.measurements.routes:
        pictures.architectures(run.measurements.routes).savefig(folder / "architectures.png")
    if run.error:
        (folder / "error.txt").write_text(run.traceback or run.error, encoding="utf-8")


def _matrix(matrix: Matrix, split: str, stem: Path) -> None:
    with stem.with_suffix(".csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["after_task", *(f"task_{task}" for task in range(1, len(matrix) + 1))])
        table.writerows(
            [task, *row, *[""] * (len(matrix) - task)] for task, row in enumerate(matrix, start=1)
        )
    pictures.accuracy_matrix(matrix, split).savefig(stem.with_suffix(".png"))
