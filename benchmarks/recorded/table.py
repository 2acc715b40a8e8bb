"""A recorded problem, and one replay of it: runs are looked up, not trained."""

import math
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.recorded.problems import LENGTHS, PROBLEMS, SEEDS
from benchmarks.tuning.problem import Params, Problem, Scores
from instaparam_core.metrics import score

TABLES = Path(__file__).with_name("tables")
_SEEN_SEEDS = 3


class Table:
    """Its arrays are indexed by configuration, length and seed."""

    def __init__(self, name: str) -> None:
        self.spec = PROBLEMS[name].spec()
        with np.load(TABLES / f"{name}.npz") as arrays:
            accuracies, seconds = arrays["accuracies"].astype(float).round(6), arrays["seconds"][..., -1]
        self.configurations = PROBLEMS[name].configurations()
        self.costs = seconds.astype(float) / seconds[:, -1].mean()
        self.accuracy, self.forgetting = np.zeros((2, *seconds.shape))  # 0 for a diverged run
        for cell in np.ndindex(seconds.shape):
            if not math.isnan(accuracies[cell][-1, 0]):
                scores = score([row[: task + 1].tolist() for task, row in enumerate(accuracies[cell])])
                self.accuracy[cell] = scores.average_accuracy
                self.forgetting[cell] = scores.average_forgetting
        self._threshold = self.accuracy[:, -1].mean(axis=1).max() - self.spec.objective.accuracy_within

    def losses(self, seeds: Any) -> np.ndarray:
        """The default objective as one number: forgetting, plus any shortfall from the threshold."""
        accuracy, forgetting = (a[:, -1, list(seeds)].mean(axis=1) for a in (self.accuracy, self.forgetting))
        return forgetting + np.maximum(0, self._threshold - accuracy)


table_of = cache(Table)


class Recorded(Problem):
    """Half of the seeds, drawn at random, are kept for judging the search's choice."""

    def __init__(self, task: int, replay: int) -> None:
        table = self._table = table_of(list(PROBLEMS)[task])
        super().__init__(table.spec.space, table.configurations[0], {}, replay)
        self._positions = np.array([self.position(params) for params in table.configurations])
        order = np.random.RandomState(replay).permutation(SEEDS).tolist()
        self._unused, self._unseen = order[:_SEEN_SEEDS], order[_SEEN_SEEDS:]
        self._columns: dict[int, int] = {}

    def regret(self, params: Params) -> float:
        table = self._table
        return float(table.losses(self._unseen)[self._nearest(params)] - table.losses(range(SEEDS)).min())

    def _run(self, params: Params, seed: int, share: float) -> tuple[Scores | None, float]:
        if seed not in self._columns:
            self._columns[seed] = self._unused.pop()
        table, length = self._table, LENGTHS.index(round(share * LENGTHS[-1]))
        cell = (self._nearest(params), length, self._columns[seed])
        scores = Scores(float(table.accuracy[cell]), float(table.forgetting[cell]))
        return scores if scores.accuracy else None, float(table.costs[cell])

    def _nearest(self, params: Params) -> int:
        """The recorded configuration that stands in for any other."""
        return int(np.square(self._positions - self.position(params)).sum(axis=1).argmin())
