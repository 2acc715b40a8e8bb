"""What is left of a sweep, and how long its runs will train."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple, Self

from instaparam_core.encoders.results import FrozenFeatures
from sweep.commands.inputs import Inputs
from sweep.commands.timing import Cost, cost_of
from sweep.results import Results
from sweep.results.history import History
from sweep.search.choice import searcher_for
from sweep.spec import Spec, trial_params
from sweep.store.directory import SweepDirectory
from sweep.user_code.code import Code
from sweep.user_code.workspace import call_in_a_copy


class Sample(NamedTuple):
    """One of a sweep's first trials."""

    values: dict[str, Any]
    cost: Cost | None = None
    """None if it fails, and for a script that has yet to run."""
    problem: str | None = None


@dataclass(frozen=True, kw_only=True)
class Forecast:
    spec: Spec
    samples: list[Sample]
    trials: int | None
    """Those that are left to run. None for a search that decides how many."""
    full_runs: int
    """What is left of the search, in full runs."""
    concurrency: int
    """How many of those it can keep going at a time."""
    fresh_runs: int = 0
    """In a comparison, the winner's runs on fresh seeds."""
    test_images: int = 0
    """What each of those predicts, over all its evaluations."""

    @classmethod
    def of(
        cls,
        spec: Spec,
        code: Code,
        directory: SweepDirectory,
        inputs: Inputs,
        samples: int,
        frozen: Sequence[FrozenFeatures] = (),
    ) -> Self:
        stored = Results.of(directory, live=False) if directory.holds_a_sweep else None
        history = replace(stored, spec=spec) if stored else History(spec=spec, trials={})
        searcher, search = searcher_for(history, inputs.lengths), spec.search
        tried = []
        for number in range(min(samples, searcher.total)):
            searched = searcher.sampler.propose(number, None) if number else None
            values = spec.params if searched is None else searched
            try:
                run = spec.run(params=trial_params(spec, searched))
                if stream := inputs.stream:
                    cost = call_in_a_copy(
                        code, partial(cost_of, stream=stream, frozen=frozen), run, quiet=True
                    )
                    tried.append(Sample(values, cost))
                else:  # we cannot give it just a few batches
                    tried.append(Sample(values, _cost_of_earlier_runs(history)))
            except Exception as error:
                tried.append(
                    Sample(values, None, f"Trial {number} would fail: {type(error).__name__}: {error}")
                )

        runs, seconds = searcher.runs_to_go(history), [sample.cost.seconds for sample in tried if sample.cost]
        if search.cpu_budget_seconds and seconds:
            runs = min(runs, max(0, search.cpu_budget_seconds - history.search_cpu_seconds) / fmean(seconds))
        return cls(
            spec=spec,
            samples=tried,
            trials=search.trials and max(0, searcher.total - history.finished),
            full_runs=math.ceil(runs),
            concurrency=min(searcher.concurrency, math.ceil(runs)),
        )

    @property
    def costs(self) -> list[Cost]:
        return [sample.cost for sample in self.samples if sample.cost]

    @property
    def problems(self) -> list[str]:
        return [sample.problem for sample in self.samples if sample.problem]

    @property
    def seconds_a_run(self) -> float:
        return fmean([cost.seconds for cost in self.costs] or [0])

    @property
    def seconds(self) -> float:
        """Of all its runs, one after the other."""
        if self.spec.method.gives_predictions:
            testing = self.test_images * fmean([c.seconds_to_predict_an_image for c in self.costs] or [0])
        else:  # it trains once more, to be scored on the test data
            testing = self.seconds_a_run
        return self.full_runs * self.seconds_a_run + self.fresh_runs * (self.seconds_a_run + testing)


def _cost_of_earlier_runs(history: History) -> Cost | None:
    seconds = [run.measurements.cpu_seconds for trial in history.complete.values() for run in trial.full_runs]
    return Cost(fmean(seconds)) if seconds else None
