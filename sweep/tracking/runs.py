"""What a sweep looks like in MLflow: a parent run, a child for each trial and each confirming run.

In a race, a trial's runs are children of the trial. In a comparison, further children are its table's rows.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from statistics import fmean
from typing import Any

from matplotlib import colormaps
from matplotlib.colors import to_hex
from mlflow import entities

from instaparam_core.config import SCRIPTS_OWN
from instaparam_core.metrics import COSTS, Scores
from sweep.results import Results
from sweep.results.comparison.estimates import has_no_width
from sweep.results.confirmed import confirmed_trials
from sweep.results.quantities import HEADLINE, METRICS, RETENTION, Quantity, with_goal
from sweep.results.trials import TrialResult
from sweep.results.wording import value_text
from sweep.store.records import WHERE_THE_DATA_IS, ConfirmationRecord, RunRecord
from sweep.tracking import artifacts, notes
from sweep.tracking.names import digest, final_key, metric_key, table_key, texts
from sweep.tracking.table_rows import Place

_PARENT = "sweep"
# Pictures take most of a trial's cost here. Later trials get them if they lead when a launch ends.
_FIRST_DRAWN, _LEADERS_DRAWN = 30, 10
_GREY, _GREY_HUE = "#d0d4d9", 7  # for trials that do not lead, and the hue of the palette that is like it
_STATUS = {"running": "RUNNING", "complete": "FINISHED", "pruned": "KILLED", "failed": "FAILED"}


@dataclass(frozen=True, kw_only=True)
class Content:
    status: str
    start: int
    end: int | None
    params: dict[str, str]
    tags: dict[str, str]
    rows: list[list[entities.Metric]] = field(default_factory=list)
    """The points of its curves that came with each task. They have timestamps from the records, since MLflow
    drops a metric that is logged twice only if they agree."""
    final: list[entities.Metric] = field(default_factory=list)
    retracted: bool = False
    """Whether it may have had final metrics that no longer hold."""


@dataclass(frozen=True, kw_only=True)
class PlannedRun:
    """A run as it should be. It is cheap to make, since it is made for every run at every change."""

    key: str
    parent: str | None = _PARENT
    """The key of the run that it is nested in."""
    name: str
    standing: dict[str, str] = field(default_factory=dict)
    """Tags that depend on the other runs, as the name does."""
    revision: str
    """Changes whenever the content or the artifacts do."""
    content: Callable[[], Content]
    write_files: Callable[[Path], None] | None = None
    draw: Callable[[Path], None] | None = None
    """Writes its pictures or its report. Those are slow, so they wait until all metrics are in."""
    leading: bool = False
    """Whether it is in a view that `ui` opens on, and so is written first."""


def planned_runs(
    results: Results, among: Sequence[Results] = (), place: Place | None = None
) -> Iterator[PlannedRun]:
    """A run comes after the one that it is nested in. `among` are the sweeps that are shown together."""
    place = place or Place()
    settings = texts({"settings": place.settings} if place.settings else {})
    for run in chain(_of_the_sweep(results, among), _of_the_table(results, place)):
        yield replace(run, standing=run.standing | settings) if settings else run


def _of_the_sweep(results: Results, among: Sequence[Results]) -> Iterator[PlannedRun]:
    yield PlannedRun(
        key=_PARENT,
        parent=None,
        name=notes.sweep_name(results),
        revision=_sweep_revision(results),
        content=partial(_sweep, results),
        write_files=None if results.live else partial(artifacts.of_sweep, results),
        draw=None if results.live else partial(artifacts.report, results),
        leading=True,
    )
    tied, leaders = set(results.tied), set(() if results.live else results.standings.order[:_LEADERS_DRAWN])
    colours = _colours(results, among or [results])
    records = (*results.sensitivities.values(), *results.confirmations.values())
    tests = {run.name: run.test for record in records for c in record.contenders for run in c.runs}
    for number, trial in results.trials.items():
        drawn = (number < _FIRST_DRAWN or number in leaders) and trial.finished and trial.main_run
        yield PlannedRun(
            key=f"trial-{number}",
            name=notes.trial_name(results, trial),
            standing={
                "eligible": str(number in results.standings.eligible).lower(),
                "best": str(number == results.winner).lower(),
                "outdated": str(number in results.outdated).lower(),
                "tied": str(number in tied).lower(),
                "mlflow.runColor": colours.get(number, _GREY),
            },
            revision=f"{_revision(results, trial)} {sum(run.finished for run in trial.runs)} runs",
            content=partial(_trial, results, trial),
            write_files=partial(artifacts.of_trial, results, trial) if trial.finished else None,
            draw=partial(artifacts.draw, trial, None) if drawn else None,
            leading=number in results.standings.eligible,
        )
        # A trial whose one run is a full one would only be repeated by it.
        for run in trial.runs if trial.raced else []:
            yield PlannedRun(
                key=f"race-{number}-{run.short_length}-{run.seed}",
                parent=f"trial-{number}",
                name=f"trial {number}, {run.label}: validation",
                revision=_revision(results, run),
                content=partial(_race_run, results, number, run),
            )
        for run in trial.fresh_runs:
            test = tests.get(run.name)
            yield PlannedRun(
                key=f"fresh-{number}-{run.name}",
                name=f"confirm trial {number}{_varied(trial, run)}, seed {run.seed}: curves on validation",
                revision=f"{_revision(results, run)} {test is not None}",
                content=partial(_fresh_run, results, number, run, test),
                write_files=partial(artifacts.of_run, run, test) if run.finished else None,
                draw=partial(artifacts.draw, run, test) if run.finished else None,
            )


def _of_the_table(results: Results, place: Place) -> Iterator[PlannedRun]:
    for row in place.rows:
        record, winner = row.record, row.record.contenders[0]
        basis = f"test, mean of {len(winner.runs)} fresh seeds (trial {winner.trial})"
        yield PlannedRun(
            key=f"table-{record.number}-{digest([row.method, row.setting])}",
            name=": ".join(filter(None, [", ".join(row.words), basis])),
            standing=texts(row.tags | {"mlflow.note.content": "\n\n".join(place.verdict)}),
            revision=digest([run.name for run in winner.runs], 16),
            content=partial(_test_means, results, record),
            leading=True,
        )


def _varied(trial: TrialResult, run: RunRecord) -> str:
    changed = (
        f"{name}={value_text(own)}" for name, own in run.params.items() if trial.params.get(name) != own
    )
    return "".join(f", {text}" for text in islice(changed, 1))


def _test_means(results: Results, record: ConfirmationRecord) -> Content:
    """A cell of a comparison's table. Its metrics have names of their own, apart from the trials'."""
    winner, confirmed = record.contenders[0], confirmed_trials(record)[0]
    runs = [results.fresh_runs[run.name] for run in winner.runs if run.name in results.fresh_runs]
    # As in the table, a method that saw all tasks at once has no forgetting.
    undefined = RETENTION if any(run.measurements.joint for run in runs) else ()
    final: dict[str, float] = {"test/seeds": len(winner.runs)}
    for quantity in with_goal(METRICS, record.settings.objective):
        if (found := quantity.tested_in(confirmed)) and quantity.name not in undefined:
            name = table_key(quantity.name)
            final |= {name: found.mean, f"{name}.std": found.std}
            if not has_no_width(quantity, found):
                final |= {f"{name}.low": found.low, f"{name}.high": found.high}
    for name in COSTS:
        if all(name in run.other_values for run in winner.runs):
            final[table_key(name)] = fmean(run.other_values[name] for run in winner.runs)
    end = _milliseconds(max([results.manifest.created_at, *(run.ended_at or 0 for run in runs)]))
    return Content(
        status="FINISHED",
        start=end,
        end=end,
        params=texts(winner.params),
        tags=texts({"tests_trial": winner.trial} | _origin(results)),
        final=[entities.Metric(name, value, end, 0) for name, value in final.items()],
    )


def _sweep_revision(results: Results) -> str:
    confirmation = results.confirmation and results.confirmation.model_dump(mode="json")
    varied = [record.model_dump(mode="json") for record in results.sensitivities.values()]
    states = results.states + Counter(run.state for run in _runs(results))
    return digest(
        [
            results.live,
            results.spec.model_dump(mode="json"),
            states,
            _last_end(results),
            confirmation,
            *varied,
        ],
        16,
    )


def _revision(results: Results, run: RunRecord | TrialResult) -> str:
    return f"{_status(results, run)} {run.state} {len(run.measurements.validation)} {_created_at(run)}"


def _created_at(run: RunRecord | TrialResult) -> float:
    return (run.record if isinstance(run, TrialResult) else run).created_at


def _sweep(results: Results) -> Content:
    """It has no metrics, or it would be sorted among its trials."""
    document = results.spec.model_dump(mode="json")
    params = {"method": results.spec.method.identity, "seed": document["seed"]}
    for section in ("space",) if results.spec.data.source == SCRIPTS_OWN else ("data", "protocol", "space"):
        params |= {f"{section}.{name}": setting for name, setting in document[section].items()}
    # MLflow's params cannot change, so what a resume may change goes into tags.
    tags = {name: params.pop(name) for name in WHERE_THE_DATA_IS if name in params}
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
    )


def _trial(results: Results, trial: TrialResult) -> Content:
    """Its curves are those of the run at the spec's seed, and its final metrics the means over seeds."""
    final = {final_key(name): mean for name, mean in trial.means.items()}
    if trial.state == "complete":
        costs = {name: cost for name, cost in trial.measurements.costs().items() if cost is not None}
        final |= costs | {"cpu_seconds": trial.cpu_seconds, "seeds": len(trial.full_runs)}
        if (memory := trial.measurements.gpu_memory_bytes) is not None:
            final["gpu_memory_bytes"] = memory
    tags = {"trial_number": trial.number, "trial_state": trial.state}
    main = trial.main_run
    # A further seed may fail, or lack a value that the first one had.
    retracted = main is not None and main.state == "complete" and main.values.keys() != trial.means.keys()
    return replace(_child(results, trial, tags, final), retracted=retracted)


def _race_run(results: Results, number: int, run: RunRecord) -> Content:
    """Its metrics have names of their own, so that it is never sorted among the trials."""
    prefix = "short/" if run.short_length else "seed/"
    final = _prefixed(prefix, run.values) if run.state == "complete" else {}
    tags = {"run_of_trial": number, "seed": run.seed, "samples_per_task": run.short_length}
    return _child(results, run, tags, final)


def _colours(results: Results, among: Sequence[Results]) -> dict[int, str]:
    """The leaders' colours, which the sweeps take in turns. The UI's own can make every curve green."""
    palette = [
        colormaps["tab20"](2 * hue + shade) for shade in (0, 1) for hue in range(10) if hue != _GREY_HUE
    ]
    place = [other.directory.path for other in among].index(results.directory.path)
    colours = list(map(to_hex, palette[place :: len(among)]))
    ranked = dict.fromkeys(n for n in (results.winner, *results.standings.order) if n is not None)
    leaders = enumerate(islice(ranked, len(colours)))
    # By rank, each new leader would change the colours of all below it, at the cost of a write for each.
    return {number: colours[number % len(colours) if results.live else rank] for rank, number in leaders}


def _fresh_run(results: Results, number: int, run: RunRecord, test: Scores | None) -> Content:
    """Its metrics have names of their own, so that it is never sorted among the trials."""
    final = {}
    if run.state == "complete":
        final = _values(run.scores, "confirm/validation/") | _values(test, "confirm/test/")
        final |= _prefixed("confirm/", run.other_values | {"cpu_seconds": run.measurements.cpu_seconds})
    key = "confirms_trial" if run.params == results.trials[number].params else "varies_trial"
    tags = {key: number, "seed": run.seed, "class_order_seed": run.class_order_seed}
    return _child(results, run, tags, final)


def _child(
    results: Results, run: RunRecord | TrialResult, tags: dict[str, Any], final: dict[str, float]
) -> Content:
    """The runs table sorts by a metric's last value, so only a complete run is given `final` ones."""
    curves_of = run.main_run if isinstance(run, TrialResult) else run
    times = curves_of.row_times[: len(run.measurements.validation)] if curves_of else []
    end = _milliseconds(max([_created_at(run), *times]) if run.ended_at is None else run.ended_at)
    versions = dict(run.versions)
    optional = {
        "mlflow.source.git.commit": versions.pop("git_commit", None),
        "error": run.error,
        "node": curves_of and curves_of.node,
    }
    optional |= {f"version.{package}": version for package, version in versions.items()}
    status = _status(results, run)
    data = {"data_fingerprint": run.config.data_fingerprint} if isinstance(run, RunRecord) else {}
    return Content(
        status=status,
        start=_milliseconds(_created_at(run)),
        end=None if status in ("RUNNING", "SCHEDULED") else end,
        params=texts(run.params),
        tags=texts(tags | _origin(results) | data | {name: text for name, text in optional.items() if text}),
        rows=[_row(curves_of, step) for step in range(1, len(times) + 1)] if curves_of else [],
        # At any other step than 0, the UI would draw each as a curve of one point, and not as a bar.
        final=[entities.Metric(name, value, end, 0) for name, value in final.items()],
    )


def _row(run: RunRecord, step: int) -> list[entities.Metric]:
    """Accuracies go by task, and what the method logged by batch."""
    measured, at = run.measurements, _milliseconds(run.row_times[step - 1])
    series = {f"accuracy/task_{n}": accuracy for n, accuracy in enumerate(measured.validation[step - 1], 1)}
    series |= _values(measured.scores("validation", run.first_scored_task, step), "so_far/", HEADLINE)
    return [entities.Metric(name, value, at, step) for name, value in series.items()] + [
        entities.Metric(metric_key("logged/", name), math.nan if value is None else value, at, batch)
        for logged in measured.logged[step - 1 : step]
        for name, points in logged.items()
        for batch, value in points
    ]


def _status(results: Results, run: RunRecord | TrialResult) -> str:
    if run.state == "waiting":
        return "SCHEDULED" if results.live else "KILLED"
    return _STATUS[run.state]


def _origin(results: Results) -> dict[str, str]:
    return {"method": str(results.spec.method), "data_fingerprint": results.manifest.data_fingerprint}


def _runs(results: Results) -> list[RunRecord]:
    return [*results.runs, *results.fresh_runs.values()]


def _last_end(results: Results) -> float:
    return max([results.manifest.created_at, *(run.ended_at or 0 for run in _runs(results))])


def _values(
    scores: Scores | None, prefix: str = "", metrics: Sequence[Quantity] = METRICS
) -> dict[str, float]:
    """Those that are defined: MLflow raises on None."""
    return {prefix + m.name: m.of(scores) for m in metrics if m.of(scores) is not None}


def _prefixed(prefix: str, values: Mapping[str, float]) -> dict[str, float]:
    return {metric_key(prefix, name): value for name, value in values.items()}


def _milliseconds(seconds: float) -> int:
    return round(seconds * 1000)
