"""A live race beside plain Ray and Optuna: all their CPU time, and their winners on fresh seeds."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

import sweep
from benchmarks.watching import Watched, watch, watch_sweep
from sweep.results import interval
from sweep.results.quantities import HEADLINE
from sweep.spec import dump_spec, load_spec

IMAGES_PER_TASK = 1000
RACES = (15, 30)
"""Their numbers of trials. On the recorded problems, the first takes just under a third of TPE's time."""
FRESH_SEEDS = 5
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
    spec, winner = folder / "spec.yaml", folder / "glue.json"
    spec.write_text(dump_spec(preset.changed(params=preset.params | UNTUNED)), encoding="utf-8")

    glue = watch([sys.executable, "-m", "benchmarks.glue", spec, winner], folder / "glue.log")
    yield f"plain Ray and Optuna, {preset.search.trials} trials: {_cost(glue, glue)}"
    winners = {"plain Ray and Optuna": json.loads(winner.read_text())}
    for trials in RACES:
        race = watch_sweep(spec, folder / f"race-{trials}", [f"search.trials={trials}"])
        yield f"a race of {trials}: {_cost(race, glue)}"
        status = sweep.status(folder / f"race-{trials}")
        winners[f"a race of {trials}"] = {name: status.trials[status.best].params[name] for name in UNTUNED}

    # The winners become the trials of one sweep, so that `confirm` runs them all on the same seeds.
    points = [UNTUNED, *winners.values()]
    points = [point for index, point in enumerate(points) if point not in points[:index]]
    search = {"enqueue": points[1:], "trials": len(points), "pruner": "none"}
    sweep.sweep(spec, out=folder / "winners", overrides={"search": search}, quiet=True)
    confirmed = sweep.confirm(folder / "winners", top=len(points), seeds=FRESH_SEEDS, quiet=True)
    by_number = {trial.number: trial for trial in confirmed.trials}
    for name, point in {"trial 0": UNTUNED, **winners}.items():
        for split in ("validation", "test"):
            found = getattr(by_number[points.index(point)], split)
            scores = ", ".join(f"{q.label} {interval(q, q.of(found))}" for q in HEADLINE)
            yield f"{name}, on {split} data and {FRESH_SEEDS} fresh seeds: {scores}"
        yield f"{name}: {point}"


def _cost(watched: Watched, baseline: Watched) -> str:
    share = watched.cpu_seconds / baseline.cpu_seconds
    return f"{watched.cpu_seconds:.0f} s of CPU ({share:.2f}), {watched.wall_seconds:.0f} s of wall time"
