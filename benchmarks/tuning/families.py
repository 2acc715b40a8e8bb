"""All the problems, in families. The search's design was fixed without those that are set aside."""

from importlib.util import find_spec
from typing import NamedTuple

from benchmarks.recorded.problems import PROBLEMS, SET_ASIDE
from benchmarks.recorded.table import Recorded
from benchmarks.tuning.laws import FAMILIES, Law
from benchmarks.tuning.outside import HPOBench, TaskSet, task_set_files
from benchmarks.tuning.problem import Problem

_LAWS, _REPLAYS_OF_A_RECORD, _REPLAYS_OF_A_TASK = 30, 40, 3
_OUTSIDE = {"TaskSet": TaskSet, "HPOBench": HPOBench}


class Case(NamedTuple):
    """One replay of one problem."""

    family: str
    task: int
    replay: int = 0

    @property
    def is_set_aside(self) -> bool:
        return self.family == SET_ASIDE if self.family in PROBLEMS else self.task % 3 == 2

    def problem(self) -> Problem:
        if self.family in FAMILIES:
            return Law(self.family, self.task)
        return _OUTSIDE.get(self.family, Recorded)(self.task, 100 * self.task + self.replay)


def cases() -> list[Case]:
    """Without the outside tables that this machine lacks."""
    tasks = {"TaskSet": len(task_set_files()), "HPOBench": 8 * bool(find_spec("hpo_benchmarks"))}
    return [
        *(Case(family, law) for family in FAMILIES for law in range(_LAWS)),
        *(
            Case(f, t, r)
            for f, count in tasks.items()
            for t in range(count)
            for r in range(_REPLAYS_OF_A_TASK)
        ),
        *(Case(name, t, r) for t, name in enumerate(PROBLEMS) for r in range(_REPLAYS_OF_A_RECORD)),
    ]
