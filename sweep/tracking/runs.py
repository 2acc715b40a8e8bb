"""What a sweep looks like in MLflow: a parent run, and a child for each trial and each confirming run."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from matplotlib import colormaps
from matplotlib.colors import to_hex
from mlflow import entities

from instaparam_core.metrics import HEADLINE, METRICS, Metric, Scores, score
from sweep.results import Results
from sweep.store.records import RunRecord, SeedRecord, TrialRecord
from sweep.tracking import artifacts, notes
from sweep.tracking.names import digest, texts

PARENT = "sweep"
_STATUS = {"running": "RUNNING", "complete": "FINISHED", "pruned": "KILLED", "failed": "FAILED"}


@dataclass(frozen=True, kw_only=True)
class Content:
    status: str
    start: int
    end: int | None
    params: dict[str, str]
    tags: dict[str, str]
    metrics: list[entities.Metric]
    """With timestamps from the records. MLflow drops a metric that is logged twice only if they agree."""


@dataclass(frozen=True, kw_only=True)
class PlannedRun:
    """A run as it should be. It is cheap to make, since it is made for every run at every change."""

    key: str
    name: str
    standing: dict[str, str] = field(default_factory=dict)
    """Tags that depend on the other runs, as the name does."""
    revision: str
    """Changes whenever the content or the artifacts do."""
    content: Callable[[], Content]
    write_artifacts: Callable[[Path], None] | None


def planned_runs(results: Results) -> Iterator[PlannedRun]:
    """The parent comes first."""
    yield PlannedRun(
        key=PARENT,
        name=notes.sweep_name(results),
        revision=_sweep_revision(results),
        content=partial(_sweep, results),
        write_artifacts=None if results.live else partial(artifacts.of_sweep, results),
    )
    for number, trial in results.trials.items():
        yield PlannedRun(
            key=f"trial-{number}",
            name=notes.trial_name(results, trial),
            standing={
                "eligible": str(number in results.standings.eligible).lower(),
                "best": str(number == results.standings.best).lower(),
            },
            revision=_revision(results, trial),
            content=partial(_trial, results, trial),
            write_artifacts=partial(artifacts.of_trial, results, trial) if trial.finished else None,
        )
    contenders = results.confirmation.contenders if results.confirmation else []
    tests = {run.name: run.test for contender in contenders for run in contender.runs}
    for name, run in results.seed_runs.items():
        test = tests.get(name)
        yield PlannedRun(
            key=name,
            name=f"confirm trial {run.trial}, seed {run.seed}",
            revision=f"{_revision(results, run)} {test is not None}",
            content=partial(_seed_run, results, run, test),
            write_artifacts=partial(artifacts.of_seed_run, run, test) if run.finished else None,
        )


def _sweep_revision(results: Results) -> str:
    runs = [*results.trials.values(), *results.seed_runs.values()]
    confirmation = results.confirmation and results.confirmation.model_dump(mode="json")
    states = Counter(run.state for run in runs)
    return digest(
        [results.live, results.spec.model_dump(mode="json"), states, _last_end(results), confirmation], 16
    )


def _revision(results: Results, run: RunRecord) -> str:
    return f"{_status(results, run)} {run.state} {len(run.measurements.validation)} {run.created_at}"


def _sweep(results: Results) -> Content:
    """It has no metrics, or it would be sorted among its trials."""
    document = results.spec.model_dump(mode="json")
    params = {"method": document["method"], "seed": document["seed"]}
    for section in ("data", "protocol", "space"):
        params |= {f"{section}.{key}": setting for key, setting in document[section].items()}
    # MLflow's params cannot change, so what a resume may change goes into tags.
    tags = {key: params.pop(key) for key in ("data.source", "data.path", "data.image_size")}
    tags |= {
        "objective": document["objective"],
        "search": document["search"],
        "winner": "none" if results.winner is None else results.winner,
        "mlflow.note.content": notes.sweep_description(results),
    }
    if results.live:
        status = "RUNNING"
    elif results.unfinished:
        status = "KILLED"
    else:
        status = "FINISHED" if results.complete else "FAILED"
    return Content(
        status=status,
        start=_milliseconds(results.manifest.created_at),
        end=None if results.live else _milliseconds(_last_end(results)),
        params=texts(params),
        tags=texts(tags | _origin(results)),
        metrics=[],
    )


def _trial(results: Results, trial: TrialRecord) -> Content:
    final = {}
    if trial.state == "complete":
        final = _values(trial.scores) | {
            "cpu_seconds": trial.measurements.cpu_seconds,
            "parameter_count": trial.measurements.parameter_count,
            "stored_bytes": sum(trial.measurements.stored_bytes.values()),
        }
    tags = {"trial_number": trial.number, "trial_state": trial.state}
    return _child(results, trial, tags | {"mlflow.runColor": _colour(trial.number)}, final)


def _colour(number: int) -> str:
    """The UI's own colours come from the run's random id, and can make every curve of a chart green."""
    hue, shade = number % 10, number // 10 % 2
    return to_hex(colormaps["tab20"](2 * hue + shade))


def _seed_run(results: Results, run: SeedRecord, test: Scores | None) -> Content:
    """Its metrics have names of their own, so that it is never sorted among the trials."""
    final = {}
    if run.state == "complete":
        final = _values(run.scores, "confirm/validation/") | _values(test, "confirm/test/")
        final["confirm/cpu_seconds"] = run.measurements.cpu_seconds
    tags = {"confirms_trial": run.trial, "seed": run.seed, "class_order_seed": run.class_order_seed}
    return _child(results, run, tags, final)


def _child(results: Results, run: RunRecord, tags: dict[str, Any], final: dict[str, float]) -> Content:
    """The runs table sorts by a metric's last value, so only a complete run is given `final` ones."""
    matrix = run.measurements.validation
    metrics = []
    for step, (row, at) in enumerate(zip(matrix, run.row_times, strict=False), start=1):
        series = {f"accuracy/task_{task}": accuracy for task, accuracy in enumerate(row, start=1)}
        series |= _values(score(matrix[:step], run.first_scored_task), "so_far/", HEADLINE)
        metrics += [entities.Metric(key, value, _milliseconds(at), step) for key, value in series.items()]
    last_heard = _milliseconds(max([run.created_at, *run.row_times]))
    # At any other step than 0, the UI would draw each as a curve of one point, and not as a bar.
    metrics += [entities.Metric(key, value, last_heard, 0) for key, value in final.items()]

    versions = dict(run.versions)
    optional = {
        "mlflow.source.git.commit": versions.pop("git_commit", None),
        "error": run.error,
        "node": run.node,
    }
    optional |= {f"version.{package}": version for package, version in versions.items()}
    status = _status(results, run)
    end = last_heard if run.ended_at is None else _milliseconds(run.ended_at)
    return Content(
        status=status,
        start=_milliseconds(run.created_at),
        end=None if status in ("RUNNING", "SCHEDULED") else end,
        params=texts(run.params),
        tags=texts(tags | _origin(results) | {key: text for key, text in optional.items() if text}),
        metrics=metrics,
    )


def _status(results: Results, run: RunRecord) -> str:
    if run.state == "waiting":
        return "SCHEDULED" if results.live else "KILLED"
    return _STATUS[run.state]


def _origin(results: Results) -> dict[str, str]:
    return {"method": results.spec.method, "data_fingerprint": results.manifest.data_fingerprint}


def _last_end(results: Results) -> float:
    runs = (*results.trials.values(), *results.seed_runs.values())
    return max([results.manifest.created_at, *(run.ended_at or 0 for run in runs)])


def _values(scores: Scores | None, prefix: str = "", metrics: Sequence[Metric] = METRICS) -> dict[str, float]:
    """Those that are defined: MLflow raises on None."""
    return {prefix + m.name: m.of(scores) for m in metrics if m.of(scores) is not None}


def _milliseconds(seconds: float) -> int:
    return round(seconds * 1000)
