"""A recorded problem, and one replay of it: runs are looked up, not trained."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.recorded.problems import LENGTHS, PROBLEMS, SEEDS
from instaparam_core.measurements import Measurements
from instaparam_core.metrics import score
from search_spaces import Choice, Entry
from sweep.runner.jobs import Progress

TABLES = Path(__file__).with_name("tables")
SEEN_SEEDS = 3


class Table:
    """Its arrays are indexed by configuration, length and seed."""

    def __init__(self, name: str) -> None:
        self.problem = PROBLEMS[name]
        self.spec = self.problem.spec()
        with np.load(TABLES / f"{name}.npz") as arrays:
            self.accuracies = arrays["accuracies"].astype(float).round(6)
            self.seconds = arrays["seconds"].astype(float)
        configurations = self.problem.configurations()[: len(self.accuracies)]
        self._positions = np.array([self._position(params) for params in configurations])

        self.accuracy, self.forgetting = np.zeros((2, *self.accuracies.shape[:3]))  # 0 for a diverged run
        for cell in np.ndindex(self.accuracy.shape):
            if len(matrix := self.matrix(*cell)) == self.spec.data.tasks:
                scores = score(matrix)
                self.accuracy[cell], self.forgetting[cell] = (
                    scores.average_accuracy,
                    scores.average_forgetting,
                )
        self._threshold = self.accuracy[:, -1].mean(axis=1).max() - self.spec.objective.accuracy_within
        self._least_loss = self.losses(-1, range(SEEDS)).min()

    def matrix(self, configuration: int, length: int, seed: int) -> list[list[float]]:
        """The rows that the run reached."""
        rows = self.accuracies[configuration, length, seed]
        return [row[: task + 1].tolist() for task, row in enumerate(rows) if not math.isnan(row[0])]

    def losses(self, length: int, seeds: Any) -> np.ndarray:
        """The default objective as one number: forgetting, plus any shortfall from the threshold."""
        accuracy, forgetting = (
            a[:, length, list(seeds)].mean(axis=1) for a in (self.accuracy, self.forgetting)
        )
        return forgetting + np.maximum(0, self._threshold - accuracy)

    def regret(self, configuration: int, seeds: Any) -> float:
        return float(self.losses(-1, seeds)[configuration] - self._least_loss)

    def nearest(self, params: dict[str, Any]) -> int:
        """The recorded configuration that stands in for any other."""
        return int(np.square(self._positions - self._position(params)).sum(axis=1).argmin())

    def _position(self, params: dict[str, Any]) -> list[float]:
        return [_share(entry, params[name]) for name, entry in self.spec.space.items()]


class Replay:
    """A search's view of a table. Half of the seeds, drawn at random, are kept for judging its choice."""

    def __init__(self, table: Table, number: int) -> None:
        self.table, self.number = table, number
        self.cpu_seconds = 0.0
        order = np.random.RandomState(number).permutation(SEEDS).tolist()
        self._unused, self._unseen = order[:SEEN_SEEDS], order[SEEN_SEEDS:]
        self._columns: dict[int, int] = {}

    def run(self, params: dict[str, Any], seed: int = 0, images: int = LENGTHS[-1]) -> Iterator[Progress]:
        """A report for each task. Only the tasks that are asked for are paid for."""
        if seed not in self._columns:
            self._columns[seed] = self._unused.pop()
        cell = (self.table.nearest(params), LENGTHS.index(images), self._columns[seed])
        matrix, seconds, before = self.table.matrix(*cell), self.table.seconds[cell], self.cpu_seconds
        for task, spent in enumerate(seconds, start=1):
            self.cpu_seconds = before + spent
            if task > len(matrix):
                yield Progress(error="it diverged")
                return
            measured = Measurements(validation=matrix[:task], cpu_seconds=spent)
            yield Progress(measurements=measured, finished=task == len(seconds))

    def regret(self, params: dict[str, Any]) -> float:
        """How far a configuration is from the table's best, on the seeds that the search never saw."""
        return self.table.regret(self.table.nearest(params), self._unseen)


def _share(entry: Entry, value: Any) -> float:
    if isinstance(entry, Choice):
        return (entry.choices.index(value) + 0.5) / entry.size
    if entry.size:
        return (value - entry.low + 0.5) / entry.size
    low, at, high = map(math.log if entry.log else float, (entry.low, value, entry.high))
    return (at - low) / (high - low)
