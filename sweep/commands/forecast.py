"""What is left of a search, and how long a launch will take over it."""

import copy
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean, median
from typing import Any, NamedTuple, Self

import psutil

from sweep.commands.inputs import Inputs
from sweep.commands.timing import Cost, cost_of
from sweep.results import Results
from sweep.results.history import History
from sweep.search.choice import searcher_for
from sweep.spec import Spec, trial_params
from sweep.store.directory import SweepDirectory
from sweep.user_code.code import Code
from sweep.user_code.workspace import call_in_a_copy

# Seconds of what surrounds training, at a pace of 1. The `dry_run` benchmark holds them to real launches.
_START, _A_RUN, _A_TASK, _A_PROCESS = 22.0, 0.1, 0.02, 0.1
_TRACKING_A_RUN, _DRAWING_A_RUN, _A_REPORT = 0.1, 0.25, 2.0
_SECONDS_OF_THE_YARDSTICK = 0.0036
_IN_SHORT_RUNS = 0.45
"""The share of a race's budget."""
_BUSY_IN_A_RACE = 0.65
"""Of the runs that its rounds have room for. The others wait for a round's slowest."""
_MOST_DRAWN = 40


class Sample(NamedTuple):
    values: dict[str, Any]
    cost: Cost | None
    """None if it fails, and for a script that has yet to run."""


@dataclass(frozen=True, kw_only=True)
class Forecast:
    spec: Spec
    samples: list[Sample]
    """Its first trials."""
    problems: list[str]
    trials: int | None
    """Those to run. None for a search that decides how many."""
    full_runs: int
    """What is left, in full runs."""
    short_runs: int
    """About how many short ones a part of that is spent on."""
    width: int
    alone: bool
    """Whether each run gets a process."""

    @classmethod
    def of(cls, spec: Spec, code: Code, directory: SweepDirectory, inputs: Inputs, samples: int) -> Self:
        stored = Results.of(directory, live=False) if directory.holds_a_sweep else None
        history = replace(stored, spec=spec) if stored else History(spec=spec, trials={})
        searcher, search, alone = (
            searcher_for(history, inputs.lengths),
            spec.search,
            True,
        )
        tried, problems = [], []
        for number in range(min(samples, searcher.total)):
            searched, cost = searcher.sampler.propose(number, None) if number else None, None
            try:
                run = spec.run(params=trial_params(spec, searched))
                if stream := inputs.stream:
                    cost = call_in_a_copy(code, partial(cost_of, stream=stream, alone=alone), run, quiet=True)
                else:
                    cost = _so_far(history)
            except Exception as error:
                problems.append(f"Trial {number} would fail: {type(error).__name__}: {error}")
            tried.append(Sample(spec.params if searched is None else searched, cost))

        runs, seconds = searcher.runs_to_go(history), [sample.cost.seconds for sample in tried if sample.cost]
        if search.cpu_budget_seconds and seconds:
            runs = min(runs, max(0, search.cpu_budget_seconds - history.search_cpu_seconds) / fmean(seconds))
        trials, short = search.trials and max(0, searcher.total - history.finished), searcher.short_length
        in_short = _IN_SHORT_RUNS * runs / inputs.lengths.cost(short)
        return cls(
            spec=spec,
            samples=tried,
            problems=problems,
            trials=trials,
            full_runs=math.ceil(runs),
            short_runs=round(in_short if trials is None else trials) if short else 0,
            width=searcher.width,
            alone=alone,
        )

    @property
    def costs(self) -> list[Cost]:
        return [sample.cost for sample in self.samples if sample.cost]

    @property
    def seconds_a_run(self) -> float:
        return fmean([cost.seconds for cost in self.costs] or [0])


class Work(NamedTuple):
    """Of one sweep in a launch."""

    forecast: Forecast
    fresh_runs: int = 0
    test_images: int = 0
    """Those that a run on a fresh seed predicts, over all its evaluations."""

    @property
    def at_a_time(self) -> float:
        """On average, if there are workers for them."""
        own = self.forecast
        width = own.width * (_BUSY_IN_A_RACE if own.spec.search.pruner == "race" else 1)
        return max(1, min(width, own.full_runs) if own.full_runs else self.fresh_runs)

    @property
    def training_seconds(self) -> float:
        own = self.forecast
        an_image = fmean([cost.seconds_an_image for cost in own.costs] or [0])
        testing = own.seconds_a_run if own.spec.script else self.test_images * an_image
        return own.full_runs * own.seconds_a_run + self.fresh_runs * (own.seconds_a_run + testing)


def wall_seconds(work: Sequence[Work], devices: int) -> float:
    """`devices` are the cores or the cards that may train."""
    work = [own for own in work if own.forecast.full_runs or own.fresh_runs]
    pace, training, tracking = _pace(), 0.0, 0.0
    for own in work:
        forecast, spec = own.forecast, own.forecast.spec
        full = forecast.full_runs * (1 - _IN_SHORT_RUNS * bool(forecast.short_runs))
        runs = full + forecast.short_runs + own.fresh_runs
        tasks = 1 if spec.script else spec.protocol.tune_tasks or spec.data.tasks
        training += own.training_seconds + pace * runs * (
            _A_RUN + tasks * _A_TASK + _A_PROCESS * forecast.alone
        )
        drawn = min(full, _MOST_DRAWN) + 2 * own.fresh_runs
        tracking += pace * (runs * _TRACKING_A_RUN + drawn * _DRAWING_A_RUN + _A_REPORT)
    # MLflow is written meanwhile, by one process, which needs a core too.
    cores, at_a_time = psutil.cpu_count() or 1, min(devices, sum(own.at_a_time for own in work) or 1)
    busy = max(training / at_a_time, tracking, (training + tracking) / max(cores, at_a_time))
    return pace * _START * bool(work) + busy


def _so_far(history: History) -> Cost | None:
    """A script cannot be timed on a few batches."""
    seconds = [run.measurements.cpu_seconds for trial in history.complete.values() for run in trial.full_runs]
    return Cost(fmean(seconds)) if seconds else None


def _pace() -> float:
    """How many times as long plain Python takes here as where the seconds above were measured."""
    records, times = [{"number": number, "row": [0.5] * 5} for number in range(1000)], []
    for _ in range(9):
        started = time.perf_counter()
        copy.deepcopy(records)
        times.append(time.perf_counter() - started)
    return median(times) / _SECONDS_OF_THE_YARDSTICK
