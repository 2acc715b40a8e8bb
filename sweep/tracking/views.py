"""Saved views of the runs table and its charts. The UI keeps them as tags of the experiment.

Without one it shows the parent run alone, collapsed, with neither metrics nor parameters.
"""

import base64
import json
import zlib
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from instaparam_core.metrics import ACCURACY, FORGETTING, HEADLINE
from sweep.results import Results
from sweep.tracking.names import key

_FORGETTING, _ACCURACY = FORGETTING.name, ACCURACY.name
_COLUMNS = [_FORGETTING, *(metric.name for metric in HEADLINE if metric != FORGETTING)]
_MOST_TASK_CHARTS = 20  # the UI adds the rest by itself, in alphabetical order
_METRIC_WIDTH, _LEAST_WIDTH = 180, 90  # pixels


def view_tags(sweeps: Sequence[Results]) -> dict[str, str]:
    """For the experiment of each of these sweeps."""
    searched = list(dict.fromkeys(key(name) for results in sweeps for name in results.spec.space))
    columns = [_column("metrics", name) for name in _COLUMNS]
    columns += [_column("params", name) for name in searched]
    trials = _table(columns) | _charts(searched, max(results.task_count for results in sweeps))
    views = {
        "eligible": (
            "Eligible trials, by forgetting",
            trials | _rows("tags.eligible = 'true'", _column("metrics", _FORGETTING), ascending=True),
        ),
        # By forgetting, a trial that learned nothing would come first here.
        "all": (
            "All trials, by accuracy",
            trials | _rows("tags.trial_number LIKE '%'", _column("metrics", _ACCURACY), ascending=False),
        ),
        "sweep": (
            "The sweep: winner and report",
            _table([_column("tags", "winner"), _column("tags", "method")])
            | _rows("tags.winner LIKE '%'", "attributes.start_time", ascending=False),
        ),
    }
    if any(results.seed_runs for results in sweeps):
        names = [f"confirm/{split}/{name}" for split in ("validation", "test") for name in _COLUMNS]
        # Sorted by trial. Sorted by a metric, they would invite choosing on one seed, or on test data.
        rows = _rows("tags.confirms_trial LIKE '%'", _column("tags", "confirms_trial"), ascending=True)
        views["confirm"] = ("Confirming runs", _table([_column("metrics", name) for name in names]) | rows)
    created_at = round(1000 * sweeps[0].manifest.created_at)
    return {
        f"mlflow.sharedViewState.{view}": _envelope(name, state, created_at - place)  # listed newest first
        for place, (view, (name, state)) in enumerate(views.items())
    }


def opening_route(sweeps: Sequence[Results], experiment_ids: Sequence[str]) -> str:
    """The eligible trials, unless that would hide all of a sweep."""
    view = "eligible" if all(results.standings.eligible for results in sweeps) else "all"
    if len(experiment_ids) == 1:
        return f"/#/experiments/{experiment_ids[0]}/runs?viewStateShareKey={view}"
    experiments = quote(json.dumps(list(experiment_ids), separators=(",", ":")))
    return f"/#/compare-experiments/s?experiments={experiments}&viewStateShareKey={view}"


def _column(kind: str, name: str) -> str:
    return f"{kind}.`{name}`"


def _rows(search: str, order: str, *, ascending: bool) -> dict[str, Any]:
    """Once it is sorted by anything but time, the UI lists child runs flat."""
    return {"searchFilter": search, "orderByKey": order, "orderByAsc": ascending}


def _table(columns: list[str]) -> dict[str, Any]:
    """The UI does not round, so a metric's column has room for all its digits."""
    widths = {
        column: max(_METRIC_WIDTH if column.startswith("metrics") else _LEAST_WIDTH, 7 * len(column) - 25)
        for column in columns
    }
    return {"selectedColumns": columns, "columnOrder": columns, "columnWidths": widths}


def _charts(searched: list[str], tasks: int) -> dict[str, Any]:
    tasks = min(tasks, _MOST_TASK_CHARTS)
    parallel = {"type": "PARALLEL", "selectedParams": searched, "selectedMetrics": _COLUMNS[::-1]}
    scatter = {
        "type": "SCATTER",
        "xaxis": {"type": "METRIC", "key": _FORGETTING},
        "yaxis": {"type": "METRIC", "key": _ACCURACY},
    }
    # The UI files a metric under the section that is named like its prefix.
    sections: dict[str, list[dict[str, Any]]] = {
        "Search": [parallel, scatter],
        "accuracy": [_curve(f"accuracy/task_{task}") for task in range(1, tasks + 1)],
    }
    across = {"Search": 1, "accuracy": 2}
    return {
        "runsHiddenMode": "SHOW_ALL",  # or the charts draw only the first ten runs
        "isAccordionReordered": True,
        "compareRunSections": [
            {"uuid": name, "name": name, "display": True, "isReordered": True, "columns": across[name]}
            for name in sections
        ],
        "compareRunCharts": [
            chart | {"uuid": f"{name}-{place}", "metricSectionId": name}
            for name, charts in sections.items()
            for place, chart in enumerate(charts)
        ],
    }


def _curve(metric: str) -> dict[str, Any]:
    return {
        "type": "LINE",
        "metricKey": metric,
        "xAxisKey": "step",
        "lineSmoothness": 0,
        "displayPoints": True,
    }


def _envelope(name: str, state: dict[str, Any], created_at: int) -> str:
    """Compressed as the UI does it, since a tag's length is limited."""
    packed = base64.b64encode(zlib.compress(json.dumps(state).encode())).decode()
    return json.dumps({"name": name, "createdAt": created_at, "state": f"deflate;{packed}"})
