"""A dry run: checks everything, shows sample trials and estimates the time, and writes nothing."""

import math
import sys
from collections.abc import Sequence

from rich.console import Group, RenderableType

from sweep.commands.cells import planned
from sweep.commands.forecast import Forecast, Work, wall_seconds
from sweep.commands.launch import Launch
from sweep.commands.search import checked
from sweep.commands.timing import Cost
from sweep.display.comparison import outline
from sweep.display.tables import table
from sweep.messages import MISSING, SweepError, counted, duration, listed, size, value
from sweep.results import Results
from sweep.runner.jobs import SweepInputs
from sweep.runner.machine import check_this_machine
from sweep.spec import Spec
from sweep.spec.cells import ComparisonSpec
from sweep.store.comparison import ComparisonDirectory, ComparisonRecord
from sweep.store.directory import SweepDirectory

_SAMPLES, _SAMPLES_OF_A_CELL = 5, 4


def estimate_sweep(spec: Spec, directory: SweepDirectory, launch: Launch) -> RenderableType:
    spec, inputs, method, _ = checked(spec, directory, launch)
    method.enforce(launch.view.warn, lambda _: True)
    checkpoints = launch.checkpoints(directory, "dry-run")
    slots = _slots([SweepInputs(spec, inputs.dataset, checkpoints, method.code)], launch)
    forecast = Forecast.of(_as_timed(spec, launch), method.code, directory, inputs, _SAMPLES)
    if len(forecast.problems) == len(forecast.samples):
        raise SweepError(forecast.problems[0])
    samples = table("trial", "time", *spec.space)
    for number, (params, cost) in enumerate(forecast.samples):
        seconds = duration(cost.seconds) if cost else MISSING if spec.script else "fails"
        samples.add_row(str(number), seconds, *(value(params.get(name)) for name in spec.space))

    at_a_time, devices = _sharing(
        max(1, min(slots, forecast.full_runs, forecast.width)), forecast.costs, spec
    )
    runs = counted(forecast.full_runs, "full run")
    if spec.search.cpu_budget_seconds:
        work = "As many trials as the budget of time pays for"
    elif forecast.trials is None:
        work = f"Trials worth {runs} to run"
    else:
        is_a_race = spec.search.pruner == "race" and forecast.trials
        work = f"{counted(forecast.trials, 'trial')} to run" + (
            f" in a race that costs about {runs}" if is_a_race else ""
        )
    if stream := inputs.stream:
        images = sum(len(task.train) for task in stream.tasks)
        subject = f"{spec.method} on {counted(len(stream.tasks), 'task')}, {images:,} training images"
    else:
        subject = spec.script.command if spec.script else ""
    return Group(
        f"{spec.name}: {subject}",
        "",
        samples,
        "",
        *forecast.problems,
        f"{work}, {at_a_time}: {_about([Work(forecast)], devices, launch)}",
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
        [SweepInputs(sweep.spec, sweep.dataset, checkpoints, sweep.method.code) for sweep in sweeps], launch
    )
    rows, problems = table("sweep", "searched", "full runs to go", "a run", "in all", left=2), []
    work: list[Work] = []
    for sweep in sweeps:
        spec, timed = sweep.spec, _as_timed(sweep.spec, launch)
        forecast = Forecast.of(timed, sweep.method.code, sweep.directory, sweep.inputs, _SAMPLES_OF_A_CELL)
        problems += [f"{spec.name}: {problem}" for problem in forecast.problems]
        searches = forecast.full_runs or (sweep.source and work[sweep.source.sweep].forecast.full_runs)
        seeds = record.seeds - (0 if searches else _seeds_done(sweep.directory, record))
        # Each evaluation covers the tasks so far.
        work.append(Work(forecast, seeds, len(sweep.dataset.y_test) * (spec.data.tasks + 1) // 2))
        times = [duration(forecast.seconds_a_run), duration(work[-1].training_seconds)]
        costs = times if forecast.costs else [MISSING if spec.script else "fails", MISSING]
        rows.add_row(spec.name, ", ".join(spec.space) or "nothing", str(forecast.full_runs + seeds), *costs)
    width = sum(max(min(own.forecast.full_runs, own.forecast.width), own.fresh_runs) for own in work)
    sampled = [cost for own in work for cost in own.forecast.costs]
    at_a_time, devices = _sharing(max(1, min(slots, width)), sampled, sweeps[0].spec)
    return Group(
        outline(record),
        "",
        rows,
        "",
        *comparison.notes,
        *problems,
        f"{at_a_time}: {_about(work, devices, launch)}",
        f"Nothing was written. Without --dry-run, the comparison goes to {directory.as_given}.",
    )


def _as_timed(spec: Spec, launch: Launch) -> Spec:
    """A cluster's GPUs are out of reach from here."""
    return spec if launch.address is None else spec.changed(resources=spec.resources.changed(gpus=0.0))


def _seeds_done(directory: SweepDirectory, record: ComparisonRecord) -> int:
    tested = Results.of(directory, live=False).confirmation if directory.holds_a_sweep else None
    if tested is None or tested.fresh_class_orders != record.fresh_class_orders:
        return 0
    return min(sum(not run.error for run in tested.contenders[0].runs), record.seeds)


def _slots(sweep_inputs: Sequence[SweepInputs], launch: Launch) -> int:
    """On a cluster, this also checks the nodes."""
    spec = sweep_inputs[0].spec
    if launch.is_local:
        return min(check_this_machine(spec.resources), spec.search.max_concurrent or sys.maxsize)
    with launch.runner(sweep_inputs) as runner:
        return runner.slots()


def _sharing(slots: int, costs: Sequence[Cost], spec: Spec) -> tuple[str, int]:
    """In words, how many runs go at a time, and over how many cores or cards the costs are spread."""
    if not (memory := max((cost.gpu_bytes or 0 for cost in costs), default=0)):
        return f"{slots} at a time", slots
    cards = math.ceil(slots * (spec.resources.gpus or 1))
    runs = min(slots * min(cost.runs_a_gpu for cost in costs), spec.search.max_concurrent or sys.maxsize)
    return f"up to {runs} at a time on {counted(cards, 'GPU')}, with {size(memory)} of its memory each", cards


def _about(work: Sequence[Work], devices: int, launch: Launch) -> str:
    specs = [own.forecast.spec for own in work]
    untimed = list(
        dict.fromkeys(
            str(s.method) for s, w in zip(specs, work, strict=True) if s.script and not w.forecast.costs
        )
    )
    if not any(own.forecast.costs for own in work) and untimed:
        return "the time of a script is not known before it has run."
    left_out = [*untimed, *["pre-training"] * any(spec.protocol.pretrain_epochs for spec in specs)]
    left_out += ["pruning"] * any(spec.search.pruner == "median" for spec in specs)
    seconds = min(wall_seconds(work, devices), specs[0].search.time_budget_seconds or math.inf)
    where = "this machine's CPU" if launch.address else "this machine"
    basis = "its runs so far" if all(spec.script for spec in specs) else f"a few batches on {where}"
    basis += f", and leaving out {listed(left_out)}" * bool(left_out)
    return f"about {duration(seconds)}, judged by {basis}."
