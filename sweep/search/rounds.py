"""Decides a race's rounds, from its records alone. docs/search.md says how, and what it gains."""

import math
from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING, NamedTuple, Self

from sweep.results import Results
from sweep.results.objective import Point, standings
from sweep.store.records import TrialRecord

if TYPE_CHECKING:
    from instaparam_core.scenarios.stream import TaskStream

_FACTOR = 3
_SEEDS = 3
_SEED_STEP = 10_000
_FINALISTS = 3


class Start(NamedTuple):
    trial: int
    samples_per_task: int | None
    seed: int


@dataclass(frozen=True)
class Course:
    images: float
    lengths: tuple[int, ...]

    @classmethod
    def of(cls, stream: "TaskStream") -> Self:
        images = fmean(len(task.train) for task in stream.tasks)
        least = max(2 * stream.protocol.batch_size, *stream.info.classes_per_task)
        return cls(images, tuple(n for n in (round(images / 9), round(images / 3)) if n >= least))

    def cost(self, samples_per_task: int | None) -> float:
        return samples_per_task / self.images if samples_per_task else 1.0

    def cost_of_race(self, trials: int) -> float:
        return trials

    @property
    def share_of_first_round(self) -> float:
        return 0.25 if self.lengths else 1.0


def _has(trial: TrialRecord, length: int | None, seed: int) -> bool:
    return any((run.samples_per_task, run.seed) == (length, seed) for run in trial.runs)


def first_starts(trial: TrialRecord, course: Course, trials: int, seed: int) -> list[Start]:
    first = course.lengths[0] if course.lengths and trials > _FINALISTS else None
    lengths = dict.fromkeys([None, first] if trial.number == 0 else [first])
    return [Start(trial.number, length, seed) for length in lengths if not _has(trial, length, seed)]


def _ranking(results: Results, length: int) -> list[int]:
    objective = results.spec.objective
    runs = {n: t.short_runs.get(length) for n, t in results.trials.items() if t.state != "failed"}
    return standings({n: [Point.of(r.values, objective)] for n, r in runs.items() if r}, objective).order


def first_round_ranking(results: Results) -> list[int]:
    lengths = [length for trial in results.trials.values() for length in trial.short_runs]
    return _ranking(results, min(lengths)) if lengths else results.ranking


def next_round(results: Results, course: Course, *, more_seeds: bool) -> list[Start]:
    seed, count = results.spec.seed, len(results.trials)
    for length, longer in zip(course.lengths, (*course.lengths[1:], None)):
        count = max(math.ceil(count / 3), 2)
        if starts := [
            Start(n, longer, seed)
            for n in _ranking(results, length)[:count]
            if not _has(results.trials[n], longer, seed)
        ]:
            return starts
    return []
