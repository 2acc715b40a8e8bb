"""Chooses the searched values of the next trial."""

from functools import cached_property
from typing import Any

import numpy as np
import optuna
from optuna.samplers import BaseSampler, RandomSampler, TPESampler
from optuna.trial import FrozenTrial, TrialState

from sweep.results import Results
from sweep.results.optuna_view import optuna_trial
from sweep.spec import Spec

# TPE draws its first trials at random. Optuna's 10 of those would be a third of a usual sweep.
_TPE: dict[str, Any] = {"n_startup_trials": 6, "multivariate": True, "constant_liar": True}
_REDRAWS = 20


class Sampler:
    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._space = spec.search_space

    @cached_property
    def _grid(self) -> list[dict[str, Any]]:
        # Not Optuna's GridSampler, which knows no conditions and raises at its last trial.
        first = self._space.locate(self._spec.params)
        return [point for point in self._space.grid() if point != first]

    @property
    def trials(self) -> int:
        """The trials that were asked for, or all that there are."""
        if self._spec.search.sampler == "grid" or not self._space:
            return min(self._spec.search.trials, 1 + len(self._grid))
        return self._spec.search.trials

    def propose(self, number: int, results: Results) -> dict[str, Any]:
        """Values for a trial after trial 0. A run repeats exactly, so a point that was tried is avoided."""
        tried = {self._key(trial.params) for trial in results.trials.values()}
        if self._spec.search.sampler == "grid":
            return next((p for p in self._grid if self._key(p) not in tried), self._grid[number - 1])
        for draw in range(_REDRAWS):
            seed = self._seed(number, draw)
            if self._spec.search.sampler == "tpe" and not draw:
                point = self._ask(TPESampler(seed=seed, **_TPE), self._ranked_view(results))
            else:
                point = self._ask(RandomSampler(seed), [])
            if self._key(point) not in tried:
                break
        return point

    def preview(self, number: int) -> dict[str, Any]:
        """The values of an early trial, which do not yet depend on any result."""
        if self._spec.search.sampler == "grid":
            return self._grid[number - 1]
        return self._ask(RandomSampler(self._seed(number, 0)), [])

    def _seed(self, number: int, draw: int) -> int:
        """A seed for each trial: one sampler, rebuilt at a resume, would repeat its first draws."""
        return int(np.random.SeedSequence([self._spec.search.seed, number, draw]).generate_state(1)[0])

    def _key(self, params: dict[str, Any]) -> str:
        return repr(list(self._space.point(params.get).values()))

    def _ask(self, sampler: BaseSampler, known: list[FrozenTrial]) -> dict[str, Any]:
        study = optuna.create_study(sampler=sampler)
        study.add_trials(known)
        return self._space.suggest(study.ask())

    def _ranked_view(self, results: Results) -> list[FrozenTrial]:
        """The trials under one objective, their rank. TPE looks only at the order of values.

        The accuracy threshold moves as trials come in, and Optuna's own constraints can be written only once.
        """
        view = [
            (results.trials[number], {"state": TrialState.COMPLETE, "value": rank})
            for rank, number in enumerate(results.ranking)
        ]
        view += [(t, {"state": TrialState.RUNNING}) for t in results.trials.values() if not t.finished]
        return [
            optuna_trial(self._space, trial.params, **outcome)
            for trial, outcome in view
            if self._space.locate(trial.params) is not None
        ]
