"""Replays the searches on all cases. What a folder has of a search is not replayed again."""

import json
import multiprocessing
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from benchmarks.recorded.problems import PROBLEMS
from benchmarks.tuning.families import Case
from benchmarks.tuning.problem import Outcome
from sweep.process.environment import environment

BUDGETS = (10, 20)
"""Of our search, in full runs: a third of TPE's usual sweep, and the default."""
TPE_RUNS = 30
_CQR = "ASHA with CQR"
_CASES_FOR_ONE_OF_CQR = 7  # it thinks for 20 s a case

Curves = dict[Case, list[Outcome]]


def replayed(search: str, cases: Sequence[Case], folder: Path) -> Curves:
    """`search` is "ours" or a peer."""
    file = folder / f"{search}.json"
    if not file.exists():
        work = _of_ours if search == "ours" else partial(_of_a_peer, search)
        if search == _CQR:
            some = [case for case in cases if case.family not in PROBLEMS][::_CASES_FOR_ONE_OF_CQR]
            cases = some if find_spec("syne_tune") else []
        file.write_text(json.dumps([*zip(cases, in_parallel(work, cases), strict=True)]))
    return {Case(*case): [Outcome(*each) for each in curve] for case, curve in json.loads(file.read_text())}


def in_parallel(work: Callable[[Case], Any], cases: Sequence[Case]) -> list[Any]:
    with (
        environment({"OMP_NUM_THREADS": "1"}),
        ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool,
    ):
        return list(pool.map(work, cases))


def _of_ours(case: Case) -> list[Outcome]:
    from benchmarks.tuning.ours import outcome_of

    return [outcome_of(budget, case) for budget in BUDGETS]


def _of_a_peer(peer: str, case: Case) -> list[Outcome]:
    from benchmarks.tuning.peers import outcomes_of

    return outcomes_of(peer, {"TPE": 1.2 * TPE_RUNS, _CQR: BUDGETS[-1]}.get(peer, 1.25 * BUDGETS[-1]), case)
