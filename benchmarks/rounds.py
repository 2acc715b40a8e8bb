"""How long a race thinks about each round, at the usual size and at a large one."""

import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any
from unittest import mock

from benchmarks.tuning.laws import Law
from benchmarks.tuning.ours import searched
from sweep.search.race import Race
from sweep.search.searcher import Answer

SIZES = (("smooth", 20), ("20 parameters", 20), ("20 parameters", 900))


def measure(data: list[str], folder: Path) -> Iterator[str]:
    ask, seconds = Race.ask, list[float]()

    def timed(*arguments: Any) -> Answer:
        started = time.perf_counter()
        answer = ask(*arguments)
        seconds.extend([time.perf_counter() - started] * bool(answer.round))
        return answer

    for family, budget in SIZES:
        seconds.clear()
        with mock.patch.object(Race, "ask", timed):
            results = searched(law := Law(family, 0), budget=budget)
        regret = law.outcome(results.trials[results.winner].params).regret
        yield (
            f"{len(law.spec.space)} parameters, a budget of {budget}, {len(results.runs):,} runs: "
            f"{len(seconds)} rounds of {median(seconds):.2f} s, and at most {max(seconds):.2f} s; "
            f"regret {regret:.2f}"
        )
