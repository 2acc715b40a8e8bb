"""A live race beside plain Ray and Optuna: all their CPU time, and their winners on fresh seeds."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

import sweep
from benchmarks.watching import Watched, watch, watch_sweep
from sweep.results.quantities import HEADLINE
from sweep.spec import dump_spec, load_spec

IMAGES_PER_TASK = 500
BUDGET = 12
"""It should take about half the time of the plain search's runs."""
PLAIN_TRIALS, REPEATS, FRESH_SEEDS = 30, 3, 3
# The paper's values, at one step a batch. The preset's are tuned, and would leave nothing to find.
UNTUNED = {
    "graph_lr": 5e-4,
    "controller_lr": 5e-4,
    "gamma": 0.25,
    "mu": 0.5,
    "ewc_lambda": 0,
    "iterations": 1,
}


def measure(data: list[str], folder: Path) -> Iterator[str]:
    preset = load_spec("cifar10", [*data, f"data.samples_per_task={IMAGES_PER_TASK}"], searching=True)
    preset, spec = preset.changed(params=preset.params | UNTUNED), folder / "spec.yaml"
    winners: dict[str, list[dict[str, Any]]] = {"the start": [UNTUNED], "plain": [], "ours": []}
    for repeat in range(REPEATS):
        search = preset.search.changed(budget=None, trials=PLAIN_TRIALS, seed=repeat)
        spec.write_text(dump_spec(preset.changed(seed=repeat, search=search)), encoding="utf-8")
        glue = watch(
            [sys.executable, "-m", "benchmarks.glue", spec, folder / "glue.json"], folder / "glue.log"
        )
        winners["plain"].append(json.loads((folder / "glue.json").read_text()))
        ours = watch_sweep(spec, folder / f"race-{repeat}", [f"search.budget={BUDGET}"])
        status = sweep.status(folder / f"race-{repeat}")
        winners["ours"].append({name: status.trials[status.best].params[name] for name in UNTUNED})
        yield f"plain Ray and Optuna, {PLAIN_TRIALS} trials: {_cost(glue, glue)}: {winners['plain'][-1]}"
        yield f"a budget of {BUDGET}, {len(status.trials)} trials: {_cost(ours, glue)}: {winners['ours'][-1]}"

    # The winners become the trials of one sweep, whose fresh seeds none of the searches has had.
    points = [point for own in winners.values() for point in own]
    points = [point for index, point in enumerate(points) if point not in points[:index]]
    overrides = {"seed": 100, "search": {"enqueue": points[1:], "trials": len(points), "pruner": "none"}}
    sweep.sweep(spec, out=folder / "winners", overrides=overrides, quiet=True)
    confirmed = sweep.confirm(folder / "winners", top=len(points), seeds=FRESH_SEEDS, quiet=True)
    by_number = {trial.number: trial for trial in confirmed.trials}
    for name, own in winners.items():
        for quantity in HEADLINE:
            means = [quantity.of(by_number[points.index(point)].test).mean for point in own]
            each = ", ".join(map(quantity.show, means))
            yield f"{name}: test {quantity.label} on fresh seeds: {quantity.show(fmean(means))} ({each})"


def _cost(watched: Watched, baseline: Watched) -> str:
    share = watched.cpu_seconds / baseline.cpu_seconds
    return f"{watched.cpu_seconds:.0f} s of CPU ({share:.2f}), {watched.wall_seconds:.0f} s of wall time"
