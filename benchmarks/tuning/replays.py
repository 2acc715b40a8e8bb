"""Replays the searches on all cases. What a folder has of a search is not replayed again."""

import json
import multiprocessing
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks.recorded.problems import PROBLEMS
from benchmarks.tuning.families import Case
from benchmarks.tuning.problem import Outcome
from sweep.process.environment import environment

BUDGETS = (10, 20)
"""Of our search, in full runs: a third of TPE's usual sweep, and the default."""
TPE_RUNS = 30
_RACES = (8, 14, 22, 36)
"""Numbers of trials whose costs lie on both sides of each budget."""
_CQR = "ASHA with CQR"
_CASES_FOR_ONE_OF_CQR = 7  # it thinks for 20 s a case

Curves = dict[Case, list[Outcome]]


def replayed(search: str, cases: Sequence[Case], folder: Path) -> Curves:
    """`search` is "ours", "race" or a peer."""
    file = folder / f"{search}.json"
    if not file.exists():
        path = sys.path
        if search == "race":
            from benchmarks.release import checkout_of_the_release

            work, path = partial(_at_sizes, "released", _RACES), [str(checkout_of_the_release(folder)), *path]
        elif search == "ours":
            work = partial(_at_sizes, "ours", BUDGETS)
        else:
            work = partial(_of_a_peer, search)
        if search == _CQR:
            some = [case for case in cases if case.family not in PROBLEMS][::_CASES_FOR_ONE_OF_CQR]
            cases = some if find_spec("syne_tune") else []
        with mock.patch.object(sys, "path", path):
            file.write_text(json.dumps([*zip(cases, in_parallel(work, cases), strict=True)]))
    return {Case(*case): [Outcome(*each) for each in curve] for case, curve in json.loads(file.read_text())}


def in_parallel(work: Callable[[Case], Any], cases: Sequence[Case]) -> list[Any]:
    """In new processes, which import from the path that this one has now."""
    with (
        environment({"OMP_NUM_THREADS": "1"}),
        ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool,
    ):
        return list(pool.map(work, cases))


def _at_sizes(module: str, sizes: Sequence[int], case: Case) -> list[Outcome]:
    return [import_module(f"benchmarks.tuning.{module}").outcome_of(size, case) for size in sizes]


def _of_a_peer(peer: str, case: Case) -> list[Outcome]:
    from benchmarks.tuning.peers import outcomes_of

    return outcomes_of(peer, {"TPE": 1.2 * TPE_RUNS, _CQR: BUDGETS[-1]}.get(peer, 1.25 * BUDGETS[-1]), case)
