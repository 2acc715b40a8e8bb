"""A dry run: checks everything, shows sample trials and estimates the time, and writes nothing."""

import math
import sys
from collections.abc import Sequence
from functools import partial
from statistics import fmean
from typing import Any

from rich.console import Group, RenderableType

from instaparam_core.scenarios.stream import TaskStream
from sweep.commands.cells import planned
from sweep.commands.launch import Launch
from sweep.commands.search import checked
from sweep.commands.timing import Cost, cost_of
from sweep.display.comparison import outline
from sweep.display.tables import table
from sweep.messages import MISSING, SweepError, counted, duration, listed, size, value
from sweep.results import Results
from sweep.results.history import History
from sweep.runner.jobs import Supplies, needs_a_process
from sweep.runner.machine import check_this_machine
from sweep.runner.workspace import call_in_a_copy
from sweep.search.choice import searcher_for
from sweep.search.lengths import StreamLengths
from sweep.search.sampling import Sampler
from sweep.spec import Spec, trial_params
from sweep.spec.comparison import ComparisonSpec
from sweep.store.code import Code
from sweep.store.comparison import ComparisonDirectory
from sweep.store.directory import SweepDirectory

_SAMPLES, _SAMPLES_OF_A_CELL = 5, 4


def estimate_sweep(spec: Spec, directory: SweepDirectory, launch: Launch) -> RenderableType:
    spec, stream, method, _ = checked(spec, directory, launch)
    method.enforce(launch.view.warn, lambda _: True)
    slots = _slots(
        [Supplies(spec, stream.dataset, launch.checkpoints(directory, "dry-run"), method.code)], launch
    )
    forecast = _Forecast(spec, method.code, directory, stream, launch, _SAMPLES)
    if not forecast.seconds:
        raise SweepError(forecast.problems[0])
    samples = table("trial", "time", *spec.space)
    for number, (params, cost) in enumerate(forecast.samples):
        seconds = duration(cost.seconds) if cost else "fails"
        samples.add_row(str(number), seconds, *(value(params.get(name)) for name in spec.space))

    at_a_time, devices = _sharing(max(1, min(slots, forecast.runs, forecast.width)), forecast.costs, spec)
    total = math.ceil(forecast.runs / devices) * fmean(forecast.seconds)
    images = sum(len(task.train) for task in stream.tasks)
    runs = counted(forecast.runs, "full run")
    if spec.search.cpu_budget_seconds:
        work = "As many trials as the budget of time pays for"
    elif forecast.trials is None:
        work = f"Trials worth {runs} to run"
    else:
        is_a_race = spec.search.pruner == "race" and forecast.trials
        work = f"{counted(forecast.trials, 'trial')} to run" + (
            f" in a race that costs about {runs}" if is_a_race else ""
        )
    return Group(
        f"{spec.name}: {spec.method} on {counted(len(stream.tasks), 'task')}, {images:,} training images",
        "",
        samples,
        "",
        *forecast.problems,
        f"{work}, {at_a_time}: {_about(total, [spec], launch)}",
        f"Nothing was written. Without --dry-run, the sweep goes to {directory.as_given}.",
    )


def estimate_comparison(
    comparison: ComparisonSpec, directory: ComparisonDirectory, launch: Launch
) -> RenderableType:
    record, sweeps = planned(comparison, directory, launch)
    checkpoints = launch.checkpoints(directory, "dry-run")
    for sweep in sweeps:
        sweep.method.enforce(launch.view.warn, lambda _: True)
    slots = _slots(
        [Supplies(sweep.spec, sweep.dataset, checkpoints, sweep.method.code) for sweep in sweeps], launch
    )
    rows, problems, total = table("sweep", "searched", "full runs to go", "a run", "in all", left=2), [], 0.0
    sampled: list[Cost] = []
    for sweep in sweeps:
        spec = sweep.spec
        forecast = _Forecast(
            spec, sweep.method.code, sweep.directory, sweep.stream, launch, _SAMPLES_OF_A_CELL
        )
        problems += [f"{spec.name}: {problem}" for problem in forecast.problems]
        each = fmean(forecast.seconds or [0])
        sampled += forecast.costs
        runs = forecast.runs + record.seeds - _seeds_done(sweep.directory, record.seeds) * (not forecast.runs)
        total += runs * each
        costs = (duration(each), duration(runs * each)) if forecast.seconds else ("fails", MISSING)
        rows.add_row(spec.name, ", ".join(spec.space) or "nothing", str(runs), *costs)
    at_a_time, devices = _sharing(slots, sampled, sweeps[0].spec)
    return Group(
        outline(record),
        "",
        rows,
        "",
        *comparison.notes,
        *problems,
        f"{at_a_time}: {_about(total / devices, [sweep.spec for sweep in sweeps], launch, 'the tests')}",
        f"Nothing was written. Without --dry-run, the comparison goes to {directory.as_given}.",
    )


def _seeds_done(directory: SweepDirectory, seeds: int) -> int:
    if not directory.holds_a_sweep:
        return 0
    results = Results.of(directory, live=False)
    if (best := results.standings.best) is None:
        return 0
    done = {run.seed for run in results.trials[best].fresh_runs if run.state == "complete"}
    return min(len(done), seeds)


def _slots(supplies: Sequence[Supplies], launch: Launch) -> int:
    """On a cluster, this also checks the nodes."""
    spec = supplies[0].spec
    if launch.is_local:
        return min(check_this_machine(spec.resources), spec.search.max_concurrent or sys.maxsize)
    with launch.runner(supplies) as runner:
        return runner.slots()


def _sharing(slots: int, costs: Sequence[Cost], spec: Spec) -> tuple[str, int]:
    """In words, how many runs go at a time, and over how many cores or cards the costs are spread."""
    if not (memory := max((cost.gpu_bytes or 0 for cost in costs), default=0)):
        return f"{slots} at a time", slots
    cards = math.ceil(slots * (spec.resources.gpus or 1))
    runs = min(slots * min(cost.runs_a_gpu for cost in costs), spec.search.max_concurrent or sys.maxsize)
    return f"up to {runs} at a time on {counted(cards, 'GPU')}, with {size(memory)} of its memory each", cards


def _about(seconds: float, specs: Sequence[Spec], launch: Launch, *more_left_out: str) -> str:
    where = "this machine's CPU" if launch.address else "this machine"
    left_out = [
        "start-up",
        *more_left_out,
        *["pre-training"] * any(spec.protocol.pretrain_epochs for spec in specs),
    ]
    left_out += ["pruning"] * any(spec.search.pruner == "median" for spec in specs)
    return (
        f"about {duration(seconds)}, judged by a few batches on {where}, and leaving out {listed(left_out)}."
    )


class _Forecast:
    """What is left of one search, and how long its first trials would take."""

    def __init__(
        self,
        spec: Spec,
        code: Code,
        directory: SweepDirectory,
        stream: TaskStream,
        launch: Launch,
        samples: int,
    ) -> None:
        if launch.address is not None:
            spec = spec.changed(resources=spec.resources.changed(gpus=0.0))
        sampler, search = Sampler(spec), spec.search
        total = sampler.total(None)
        self.samples: list[tuple[dict[str, Any], Cost | None]] = []
        self.problems: list[str] = []
        alone = needs_a_process(spec, code)
        for number in range(min(samples, total)):
            searched, cost = sampler.propose(number, None) if number else None, None
            try:
                run = spec.run(params=trial_params(spec, searched))
                cost = call_in_a_copy(code, partial(cost_of, stream=stream, alone=alone), run, quiet=True)
            except Exception as error:
                self.problems.append(f"Trial {number} would fail: {type(error).__name__}: {error}")
            self.samples.append((spec.params if searched is None else searched, cost))
        self.costs = [cost for _, cost in self.samples if cost]
        self.seconds = [cost.seconds for cost in self.costs]

        stored = Results.of(directory).trials if directory.holds_a_sweep else {}
        history = History(spec=spec, trials=stored)
        searcher = searcher_for(history, StreamLengths.of(stream))
        self.trials = search.trials and max(0, searcher.total - history.finished)
        """None for a search that decides how many."""
        self.runs, self.width = math.ceil(searcher.runs_to_go(history)), searcher.width
        if search.cpu_budget_seconds and self.seconds:
            left = search.cpu_budget_seconds - history.search_cpu_seconds
            self.runs = min(self.runs, max(0, round(left / fmean(self.seconds))))
