"""A dry run: checks everything, shows sample trials and estimates the time, and writes nothing."""

import math
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from statistics import fmean, median
from typing import Any

from rich.console import Group, RenderableType

from instaparam_core.global_state import seeded
from instaparam_core.scenarios.stream import TaskStream
from instaparam_core.training.evaluation import logits_of
from instaparam_core.training.modes import being_evaluated
from sweep.commands.cells import planned
from sweep.commands.launch import Launch
from sweep.commands.search import checked
from sweep.display.comparison import outline
from sweep.display.tables import table
from sweep.messages import MISSING, SweepError, counted, duration, listed, value
from sweep.results import Results
from sweep.runner.jobs import Supplies
from sweep.runner.machine import check_this_machine, on_this_machine
from sweep.runner.training import build_trainer
from sweep.runner.workspace import call_in_a_copy
from sweep.search.rungs import StreamLengths
from sweep.search.sampling import Sampler
from sweep.spec import RunSpec, Spec, trial_params
from sweep.spec.comparison import ComparisonSpec
from sweep.store.code import Code
from sweep.store.comparison import ComparisonDirectory
from sweep.store.directory import SweepDirectory

_SAMPLES, _SAMPLES_OF_A_CELL = 5, 4
_BATCHES = 12
_SECONDS_A_SAMPLE = 3.0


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
    for number, (params, seconds) in enumerate(forecast.samples):
        cost = "fails" if seconds is None else duration(seconds)
        samples.add_row(str(number), cost, *(value(params.get(name)) for name in spec.space))

    slots = max(1, min(slots, forecast.trials))
    total = math.ceil(forecast.runs / slots) * fmean(forecast.seconds)
    images = sum(len(task.train) for task in stream.tasks)
    racing = spec.search.pruner == "race" and forecast.trials
    as_race = f" in a race that costs about {counted(forecast.runs, 'full run')}" if racing else ""
    work = (
        "As many trials as the CPU budget pays for"
        if spec.search.cpu_budget_seconds
        else f"{counted(forecast.trials, 'trial')} to run{as_race}"
    )
    return Group(
        f"{spec.name}: {spec.method} on {counted(len(stream.tasks), 'task')}, {images:,} training images",
        "",
        samples,
        "",
        *forecast.problems,
        f"{work}, {slots} at a time: {_about(total, [spec], launch)}",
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
    for sweep in sweeps:
        spec = sweep.spec
        forecast = _Forecast(
            spec, sweep.method.code, sweep.directory, sweep.stream, launch, _SAMPLES_OF_A_CELL
        )
        problems += [f"{spec.name}: {problem}" for problem in forecast.problems]
        each = fmean(forecast.seconds or [0])
        runs = forecast.runs + record.seeds - _seeds_done(sweep.directory, record.seeds) * (not forecast.runs)
        total += runs * each
        costs = (duration(each), duration(runs * each)) if forecast.seconds else ("fails", MISSING)
        rows.add_row(spec.name, ", ".join(spec.space) or "nothing", str(runs), *costs)
    return Group(
        outline(record),
        "",
        rows,
        "",
        *comparison.notes,
        *problems,
        f"{slots} at a time: {_about(total / slots, [sweep.spec for sweep in sweeps], launch, 'the tests')}",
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
        self.samples: list[tuple[dict[str, Any], float | None]] = []
        self.problems: list[str] = []
        for number in range(min(samples, total)):
            searched, seconds = sampler.propose(number, None) if number else None, None
            try:
                run = spec.run(params=trial_params(spec, searched))
                seconds = call_in_a_copy(code, partial(_trial_seconds, stream=stream), run, quiet=True)
            except Exception as error:
                self.problems.append(f"Trial {number} would fail: {type(error).__name__}: {error}")
            self.samples.append((spec.params if searched is None else searched, seconds))
        self.seconds = [seconds for _, seconds in self.samples if seconds is not None]

        stored = Results.of(directory).trials.values() if directory.holds_a_sweep else ()
        self.trials = self.runs = max(0, total - sum(trial.finished for trial in stored))
        if search.pruner == "race":
            usual = StreamLengths.of(stream).for_trials(total, search.trials).usual_cost(total, search.trials)
            self.runs = math.ceil(usual * self.trials / total)
        if search.cpu_budget_seconds and self.seconds:
            left = search.cpu_budget_seconds - sum(trial.cpu_seconds for trial in stored)
            self.runs = min(self.runs, max(0, round(left / fmean(self.seconds))))


def _trial_seconds(run: RunSpec, stream: TaskStream) -> float:
    def timed(work: Callable[[], object]) -> float:
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    with on_this_machine(run), run.project.entered():
        trainer = build_trainer(run, stream.dataset)
        learner, known_task = trainer.learner, 0 if run.protocol.task_known else None
        first = stream.info.num_tasks - 1 if learner.joint else 0
        with seeded(learner.device, run.seed):
            learner.task = first
            learner.begin_task(first)
            steps: list[float] = []
            for x, y in islice(stream.batches(0), _BATCHES):
                steps.append(timed(partial(learner.observe, x.to(learner.device), y.to(learner.device))))
                if len(steps) > 1 and sum(steps) > _SECONDS_A_SAMPLE:
                    break
            learner.end_task(first)
            trainer.state_dict()  # refuses one that could not be read back
            _, x = next(stream.held_out_batches("validation", [0]))
            with being_evaluated(learner):
                per_image = min(timed(partial(logits_of, learner, x, known_task)) for _ in range(2)) / len(x)

    total, held_out = 0.0, 0
    every = run.protocol.evaluate_every or math.inf
    for number, (task, batches) in enumerate(zip(stream.tasks, stream.info.batches_per_task, strict=True), 1):
        held_out += len(task.validation)
        if number >= stream.protocol.first_scored_task:
            total += batches * median(steps[1:] or steps) + (1 + batches // every) * held_out * per_image
    return total
