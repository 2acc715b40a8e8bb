"""What a sweep looks like in MLflow: a parent run, and a child for each trial and each confirming run."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from mlflow.entities import Metric

from instaparam_core.metrics import Scores, score
from sweep.display.figures import percent, value
from sweep.results import Results
from sweep.spec import spec_document
from sweep.store.records import RunRecord, SeedRecord, TrialRecord
from sweep.tracking import artifacts

PARENT = "sweep"
_FIGURES = ("average_forgetting", "average_accuracy", "backward_transfer", "learning_accuracy")
_STATUS = {
    "waiting": "KILLED",
    "running": "RUNNING",
    "complete": "FINISHED",
    "pruned": "KILLED",
    "failed": "FAILED",
}


@dataclass(frozen=True, kw_only=True)
class Content:
    name: str
    status: str
    start: int
    end: int | None
    params: dict[str, str]
    tags: dict[str, str]
    metrics: list[Metric]
    """With timestamps from the records. MLflow drops a metric that is logged twice only if they agree."""
    write_artifacts: Callable[[Path], None] | None


@dataclass(frozen=True)
class Wanted:
    """A run as it should be. It is cheap to make, since it is made for every run at every change."""

    key: str
    revision: str
    """Changes whenever `content` does."""
    standing: dict[str, str]
    """Tags that depend on the other runs."""
    content: Callable[[], Content]


def wanted_runs(results: Results) -> Iterator[Wanted]:
    """The parent comes first."""
    finished = sum(trial.finished for trial in results.trials.values())
    confirmed = (
        results.confirmation.model_dump_json(include={"winner", "test_fingerprint"})
        if results.confirmation
        else ""
    )
    revision = f"{results.live} {finished} {results.winner} {len(results.seed_runs)} {confirmed} {results.spec.objective}"
    yield Wanted(PARENT, revision, {}, partial(_parent, results))

    for number, trial in results.trials.items():
        standing = {
            "eligible": number in results.standings.eligible,
            "best": number == results.standings.best,
        }
        yield Wanted(f"trial-{number}", _revision(trial), _texts(standing), partial(_trial, results, trial))

    contenders = results.confirmation.contenders if results.confirmation else []
    tests = {run.name: run.test for contender in contenders for run in contender.runs}
    for name, run in results.seed_runs.items():
        test = tests.get(name)
        yield Wanted(name, f"{_revision(run)} {bool(test)}", {}, partial(_seed_run, results, run, test))


def _revision(run: RunRecord) -> str:
    return f"{run.state} {len(run.measurements.validation)}"


def _parent(results: Results) -> Content:
    document = spec_document(results.spec)
    fixed = {"method": document["method"], "seed": document["seed"]}
    for section in ("data", "protocol", "space"):
        fixed |= {f"{section}.{key}": setting for key, setting in document[section].items()}
    changeable = {key: fixed.pop(key) for key in ("data.source", "data.path", "data.image_size")}
    tags = changeable | {"objective": document["objective"], "winner": results.winner}
    if results.winner is None:
        note = results.why_no_winner()
    else:
        scores = results.trials[results.winner].scores
        note = (
            f"Winner: trial {results.winner}, with {percent(scores.average_accuracy)}% accuracy and "
            f"{percent(scores.average_forgetting)} points of forgetting on validation."
        )
    unfinished = any(not trial.finished for trial in results.trials.values())
    status = "KILLED" if unfinished else "FINISHED" if results.complete else "FAILED"
    ends = [run.ended_at or 0 for run in (*results.trials.values(), *results.seed_runs.values())]
    return Content(
        name=f"sweep {results.spec.name}",
        status="RUNNING" if results.live else status,
        start=_milliseconds(results.manifest.created_at),
        end=None if results.live else _milliseconds(max([results.manifest.created_at, *ends])),
        params=_texts(fixed),
        tags=_texts(
            tags | {"data_fingerprint": results.manifest.data_fingerprint, "mlflow.note.content": note}
        ),
        metrics=[],
        write_artifacts=None if results.live else partial(artifacts.of_sweep, results),
    )


def _trial(results: Results, trial: TrialRecord) -> Content:
    searched = results.spec.search_space.point(trial.params.get) if trial.number else {}
    settings = " ".join(f"{name}={value(setting)}" for name, setting in searched.items())
    return _child(
        results,
        trial,
        name=f"trial {trial.number}: {settings or 'starting point'}"[:200],
        tags={"trial_number": trial.number, "trial_state": trial.state},
        figures=_figures(trial.scores) if trial.state == "complete" else {},
        write_artifacts=partial(artifacts.of_trial, results, trial),
    )


def _seed_run(results: Results, run: SeedRecord, test: Scores | None) -> Content:
    """Its figures have names of their own, so that it is never sorted among the trials."""
    figures = _figures(run.scores, "confirm/validation/") if run.state == "complete" else {}
    return _child(
        results,
        run,
        name=f"confirm trial {run.trial}, seed {run.seed}",
        tags={"confirms_trial": run.trial, "seed": run.seed, "class_order_seed": run.class_order_seed},
        figures=figures | (_figures(test, "confirm/test/") if test else {}),
        write_artifacts=partial(artifacts.of_seed_run, run, test),
    )


def _child(
    results: Results,
    run: RunRecord,
    *,
    name: str,
    tags: dict[str, Any],
    figures: dict[str, float],
    write_artifacts: Callable[[Path], None],
) -> Content:
    measured = run.measurements
    metrics = []
    for step, (row, at) in enumerate(zip(measured.validation, run.row_times, strict=False), start=1):
        so_far = score(measured.validation[:step], run.first_scored_task)
        series = {f"accuracy/task_{task}": accuracy for task, accuracy in enumerate(row, start=1)}
        series |= _figures(so_far, "running/", _FIGURES[:2])
        metrics += [Metric(key, figure, _milliseconds(at), step) for key, figure in series.items()]

    # The runs table sorts by a metric's last value. So the final figures are logged once, and only when complete.
    end = None if run.ended_at is None else _milliseconds(run.ended_at)
    if run.state == "complete" and end is not None:
        costs = {"cpu_seconds": measured.cpu_seconds, "parameter_count": measured.parameter_count}
        costs["stored_bytes"] = sum(measured.stored_bytes.values())
        metrics += [
            Metric(key, figure, end, len(measured.validation)) for key, figure in (figures | costs).items()
        ]

    tags |= {
        f"version.{package}": version for package, version in run.versions.items() if package != "git_commit"
    }
    optional = {
        "mlflow.source.git.commit": run.versions.get("git_commit"),
        "error": run.error,
        "node": run.node,
    }
    tags |= {key: text for key, text in optional.items() if text}
    return Content(
        name=name,
        status=_STATUS[run.state],
        start=_milliseconds(run.created_at),
        end=end,
        params=_texts(run.params),
        tags=_texts(
            tags | {"method": results.spec.method, "data_fingerprint": results.manifest.data_fingerprint}
        ),
        metrics=metrics,
        write_artifacts=write_artifacts if run.finished else None,
    )


def _figures(scores: Scores, prefix: str = "", names: tuple[str, ...] = _FIGURES) -> dict[str, float]:
    return {prefix + name: figure for name in names if (figure := getattr(scores, name)) is not None}


def _texts(settings: dict[str, Any]) -> dict[str, str]:
    """One key that MLflow dislikes, or one value that is too long, would sink its whole batch."""
    return {
        re.sub(r"[^\w.-]", "_", key)[:250]: (given if isinstance(given, str) else json.dumps(given))[:5000]
        for key, given in settings.items()
    }


def _milliseconds(seconds: float) -> int:
    return round(seconds * 1000)
