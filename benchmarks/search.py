"""Training time until a sweep is as good as plain glue gets, and how often pruning would cut a winner."""

import random
from collections.abc import Iterator
from pathlib import Path

from pydantic import TypeAdapter

import sweep
from benchmarks.glue import glue_sweep
from instaparam_core.data.sources import load_dataset
from sweep.results import Results
from sweep.results.objective import Point, standings
from sweep.search.pruning import should_prune
from sweep.spec import Objective, load_spec
from sweep.store.records import TrialRecord
from sweep.tracking.names import digest

SEEDS = (0, 1, 2)
IMAGES_PER_TASK, BATCH_SIZE = 1000, 10
TOLERANCE = 0.005
SHUFFLES = 100
# The paper's values, at one step a batch. The middle of the ranges would leave nothing to find.
UNTUNED = {
    "graph_lr": 5e-4,
    "controller_lr": 5e-4,
    "gamma": 0.25,
    "mu": 0.5,
    "ewc_lambda": 0,
    "iterations": 1,
}

_TRIALS = TypeAdapter(list[TrialRecord])


def measure(data: list[str], folder: Path) -> Iterator[str]:
    settings = [f"data.samples_per_task={IMAGES_PER_TASK}", f"protocol.batch_size={BATCH_SIZE}"]
    preset = load_spec("cifar10", [*data, *settings, "search.trials=30"], searching=True)
    dataset = load_dataset(preset.data).without_test()
    for seed in SEEDS:
        document = preset.model_dump(mode="json")
        document["params"] |= UNTUNED
        document["search"]["seed"] = seed
        name = f"{seed}-{digest(document)}"  # so that a kept sweep of another spec is not taken for this one
        recorded, out = folder / f"glue-{name}.json", folder / f"ours-{name}"
        if not recorded.exists():
            recorded.write_bytes(_TRIALS.dump_json(glue_sweep(load_spec(document, searching=True), dataset)))
        glue = _TRIALS.validate_json(recorded.read_bytes())
        sweep.sweep(document, out=out, quiet=True)
        ours = sorted(Results.read(out).trials.values(), key=lambda trial: trial.ended_at)

        goal = Point.of(_best(glue).scores)
        for side, trials in [("glue", glue), ("ours", ours)]:
            final, reached = Point.of(_best(trials).scores), _trials_until(goal, trials)
            when = f"after {_cost(reached)}" if reached else "never"
            yield (
                f"seed {seed}, {side}: near glue's best {when}; {_cost(trials)} in all, "
                f"for {final.accuracy:.2%} with {final.forgetting:.2%} forgetting"
            )
        yield f"seed {seed}, {_pruning_replayed(glue)}"


def _cost(trials: list[TrialRecord]) -> str:
    """Unlike CPU time, the count of steps does not depend on what else the machine is doing."""
    seconds = sum(trial.measurements.cpu_seconds for trial in trials)
    passes = sum(trial.params["iterations"] * len(trial.measurements.validation) for trial in trials)
    return f"{seconds:.0f} s ({passes * IMAGES_PER_TASK // BATCH_SIZE} steps)"


def _best(trials: list[TrialRecord]) -> TrialRecord:
    complete = {trial.number: trial for trial in trials if trial.state == "complete"}
    return complete[standings({n: Point.of(trial.scores) for n, trial in complete.items()}, Objective()).best]


def _trials_until(goal: Point, trials: list[TrialRecord]) -> list[TrialRecord]:
    for count in range(1, len(trials) + 1):
        if trials[count - 1].state == "complete":
            accuracy, forgetting = Point.of(_best(trials[:count]).scores)
            if accuracy >= goal.accuracy - TOLERANCE and forgetting <= goal.forgetting + TOLERANCE:
                return trials[:count]
    return []


def _pruning_replayed(trials: list[TrialRecord]) -> str:
    """Passes an unpruned sweep's trials through the pruner, as they came and in random orders."""

    def tasks_run(order: list[TrialRecord]) -> dict[int, int]:
        complete, tasks = [], {}
        for trial in order:
            matrix = trial.measurements.validation
            partial = (
                trial.changed(
                    measurements=trial.measurements.model_copy(update={"validation": matrix[:rows]})
                )
                for rows in range(1, len(matrix))
            )
            cut = next((p for p in partial if should_prune(p, complete)), None)
            tasks[trial.number] = len((cut or trial).measurements.validation)
            complete += [] if cut else [trial]
        return tasks

    winner, whole = _best(trials).number, len(trials[0].measurements.validation)
    as_recorded = tasks_run(trials)
    shuffled = [tasks_run(random.Random(seed).sample(trials, len(trials))) for seed in range(SHUFFLES)]
    saved = 1 - sum(as_recorded.values()) / (whole * len(trials))
    left = Point.of(_best([trial for trial in trials if as_recorded[trial.number] == whole]).scores)
    return (
        f"pruning glue's trials: saves {saved:.0%} of the tasks and "
        f"{'cuts' if as_recorded[winner] < whole else 'keeps'} the winner, leaving "
        f"{left.accuracy:.2%} with {left.forgetting:.2%} forgetting; cuts it in "
        f"{sum(tasks[winner] < whole for tasks in shuffled)} of {SHUFFLES} random orders"
    )
