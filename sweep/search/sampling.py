"""Chooses the searched values of the next trial."""

from functools import cached_property
from typing import Any

import numpy as np
import optuna
from optuna.samplers import BaseSampler, RandomSampler, TPESampler
from optuna.trial import FrozenTrial, TrialState

from search_spaces import SpaceError
from sweep.results import Results
from sweep.results.optuna_view import optuna_trial
from sweep.search.rounds import first_round_ranking
from sweep.spec import Spec

# TPE draws its first trials at random. Optuna's 10 of those would be a third of a usual sweep.
_TPE: dict[str, Any] = {"n_startup_trials": 6, "multivariate": True, "constant_liar": True}
_REDRAWS = 20

_Point = dict[str, Any]


class Sampler:
    """A run repeats exactly, so no configuration is proposed twice."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._space = spec.search_space
        self._keys: dict[int, str] = {}
        self._tried = {self._key(spec.params)}
        self._enqueued = {self._key(point): point for point in spec.search.enqueue}

    @cached_property
    def _grid(self) -> dict[str, _Point] | None:
        """Every point of the space, unless there are too many to list."""
        # Not Optuna's GridSampler, which knows no conditions and raises at its last trial.
        try:
            return {self._key(point): point for point in self._space.grid()}
        except SpaceError:
            return None

    def total(self, results: Results | None) -> int:
        """The trials that were asked for, or all that there are. Without `results`, of a new sweep."""
        self._take_note(results)
        begun = max(1, len(results.trials) if results else 0)
        if self._grid is None:
            return max(self._spec.search.trials, begun)
        untried = (self._grid.keys() | self._enqueued.keys()) - self._tried
        return max(min(self._spec.search.trials, begun + len(untried)), begun)

    def enqueued(self, results: Results | None) -> list[_Point]:
        """Those that have not been tried."""
        self._take_note(results)
        return [point for key, point in self._enqueued.items() if key not in self._tried]

    def propose(self, number: int, results: Results | None) -> _Point:
        """Values for a trial after trial 0. Without `results`, those that come before any has ended."""
        point = next(iter(self.enqueued(results)), None) or self._drawn(number, results)
        self._tried.add(self._key(point))
        return point

    def _drawn(self, number: int, results: Results | None) -> _Point:
        sampler, point = self._spec.search.sampler, {}
        for draw in range(0 if sampler == "grid" else _REDRAWS):
            seed = self._seed(number, draw)
            if sampler == "tpe" and results and not draw:
                point = self._ask(TPESampler(seed=seed, **_TPE), self._view(results))
            else:
                point = self._ask(RandomSampler(seed), [])
            if self._key(point) not in self._tried:
                return point
        points = self._grid or {"": point}
        return next((p for key, p in points.items() if key not in self._tried), next(iter(points.values())))

    def _take_note(self, results: Results | None) -> None:
        for number in results.trials.keys() - self._keys.keys() if results else ():
            assert results is not None
            self._keys[number] = self._key(results.trials[number].params)
            self._tried.add(self._keys[number])

    def _seed(self, number: int, draw: int) -> int:
        """A seed for each trial: one sampler, rebuilt at a resume, would repeat its first draws."""
        return int(np.random.SeedSequence([self._spec.search.seed, number, draw]).generate_state(1)[0])

    def _key(self, params: _Point) -> str:
        return repr(list(self._space.point(params.get).values()))

    def _ask(self, sampler: BaseSampler, known: list[FrozenTrial]) -> _Point:
        study = optuna.create_study(sampler=sampler)
        study.add_trials(known)
        return self._space.suggest(study.ask())

    def _view(self, results: Results) -> list[FrozenTrial]:
        """The trials under one objective, their rank. TPE looks only at the order of values.

        The accuracy threshold moves as trials come in, and Optuna's own constraints can be written only once.
        """
        racing = self._spec.search.pruner == "race"
        ranking = first_round_ranking(results) if racing else results.ranking
        view = {n: {"state": TrialState.COMPLETE, "value": rank} for rank, n in enumerate(ranking)}
        view |= {
            n: {"state": TrialState.RUNNING}
            for n, t in results.trials.items()
            if n not in view and not t.finished
        }
        # From 29 trials on, TPE gives less weight to those that were added first, which should be the oldest.
        order = sorted(view) if racing else view
        # A trial that a narrowed range has left outside counts at its edge. Trial 0 was never in the range.
        points = {
            n: (self._space.nearest if n else self._space.locate)(results.trials[n].params) for n in order
        }
        return [optuna_trial(self._space, p, **view[n]) for n, p in points.items() if p is not None]
