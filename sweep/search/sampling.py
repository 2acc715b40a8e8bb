"""Chooses the searched values of the next trial."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import optuna
from optuna.samplers import BaseSampler, RandomSampler, TPESampler
from optuna.trial import FrozenTrial, TrialState
from scipy.stats import qmc

from instaparam_core.errors import InputError
from search_spaces import SpaceError
from sweep.messages import SweepError
from sweep.results.history import History
from sweep.results.optuna_view import optuna_trial
from sweep.spec import Spec, trial_params
from sweep.spec.trial_values import accepted

# TPE draws its first trials at random. Optuna's 10 of those would be a third of a usual sweep.
_STARTUP_TRIALS = 6
_TPE: dict[str, Any] = {"n_startup_trials": _STARTUP_TRIALS, "multivariate": True, "constant_liar": True}
_REDRAWS, _REDRAWS_OF_A_GRID = 1000, 20
# What TPE is shown of a large sweep, so that the cost of a trial does not grow with the sweep.
_BEST_SHOWN, _LATEST_SHOWN, _RUNNING_SHOWN = 25, 75, 25

_Point = dict[str, Any]


class Sampler:
    """Proposes what is enqueued, and then what `search.sampler` draws.

    No configuration is proposed twice, since its run would repeat exactly. Nor is one that the method's
    validators reject.
    """

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._space = spec.search_space
        self._racing = spec.search.pruner == "race"
        self._ranking: tuple[Sequence[int], list[int]] = ([], [])
        """In a race, the trials from best to worst, and those that are under way."""
        self._proposed: dict[int, _Point] = {}
        self._noted_trials: set[int] = set()
        self._tried = {self._key(spec.params)}
        self._is_accepted: dict[str, bool] = {}
        self._enqueued = {self._key(point): point for point in spec.search.enqueue}

    @cached_property
    def _grid(self) -> dict[str, _Point] | None:
        """Every point of the space, unless there are too many to list."""
        # Not Optuna's GridSampler, which knows no conditions and raises at its last trial.
        try:
            points = self._space.grid()
        except SpaceError:
            return None
        return {self._key(point): point for point in compress(points, self.accepts(points))}

    @property
    def rejected(self) -> int:
        """How many points it has left out so far, because of the method's validators."""
        return len(self._is_accepted) - sum(self._is_accepted.values())

    def accepts(self, points: Sequence[_Point]) -> list[bool]:
        keys = [self._key(point) for point in points]
        new = {key: point for key, point in zip(keys, points, strict=True) if key not in self._is_accepted}
        self._is_accepted |= zip(new, accepted(self._spec, [*new.values()]), strict=True)
        return [self._is_accepted[key] for key in keys]

    def total(self, history: History | None) -> int:
        """The trials that were asked for, or all that there are. Without `history`, of a new sweep."""
        numbers = history.trials.keys() if history else ()
        asked, untried = self.asked, self.untried(history)
        possible = asked if untried is None else max(1, len(numbers)) + untried
        return max(min(asked, possible), 1 + max(numbers, default=0))

    @property
    def asked(self) -> int:
        """The most trials that the spec allows."""
        search = self._spec.search
        return search.trials or (sys.maxsize if self._racing else int(search.size))

    def untried_among(self, points: Iterable[_Point], history: History) -> list[_Point]:
        self._note_tried(history)
        return [point for key, point in {self._key(p): p for p in points}.items() if key not in self._tried]

    def take(self, number: int, point: _Point | None, history: History) -> _Point:
        """Gives a trial the values that the race's model has chosen or, for None, the sampler's own."""
        if point is not None:
            self._proposed[number] = point
            self._tried.add(self._key(point))
        return self.propose(number, history)

    def set_ranking(self, ranking: Sequence[int], running: list[int]) -> None:
        """In a race, TPE is shown the model's ranking. The history's depends on which runs end first."""
        self._ranking = ranking, running

    def untried(self, history: History | None) -> int | None:
        """How many configurations are left. None if they are too many to list."""
        self._note_tried(history)
        return None if self._grid is None else len((self._grid.keys() | self._enqueued.keys()) - self._tried)

    def enqueued(self, history: History | None) -> list[_Point]:
        """The enqueued configurations that have not been tried."""
        self._note_tried(history)
        return [point for key, point in self._enqueued.items() if key not in self._tried]

    def propose(self, number: int, history: History | None) -> _Point:
        """Values for a trial after trial 0. Without `history`, those that come before any has ended."""
        if number not in self._proposed:
            enqueued = self.enqueued(history)
            self._proposed[number] = enqueued[0] if enqueued else self._drawn(number, history)
            self._tried.add(self._key(self._proposed[number]))
        return self._proposed[number]

    def _drawn(self, number: int, history: History | None) -> _Point:
        sampler, point = self._spec.search.sampler, {}
        for draw in range(0 if sampler == "grid" else _REDRAWS if self._grid is None else _REDRAWS_OF_A_GRID):
            seed = self._seed(number, draw)
            if sampler == "random" or draw:
                point = self._ask(RandomSampler(seed), [])
            elif self._racing and (sampler == "auto" or len(self._ranking[0]) < _STARTUP_TRIALS):
                point = self._evenly_spread(number)
            else:
                point = self._ask(
                    TPESampler(seed=seed, **_TPE), self._optuna_trials(number, history) if history else []
                )
            if self._key(point) not in self._tried and all(self.accepts([point])):
                return point
        if self._grid is None and sampler != "grid" and not all(self.accepts([point])):
            return self._near_the_start(number)
        points = self._grid or {"": point}
        return next((p for key, p in points.items() if key not in self._tried), next(iter(points.values())))

    def _near_the_start(self, number: int) -> _Point:
        """Where validators reject nearly all points, it draws some that keep more and more of trial 0."""
        random, space = np.random.default_rng(self._seed(number, _REDRAWS)), self._space
        start = space.locate(self._spec.params) or {}

        def drawn(kept: float) -> _Point:
            new = {name: space[name].at(random.random()) for name in space}
            return space.point((new | {name: start[name] for name in start if random.random() < kept}).get)

        points = [drawn(draw / _REDRAWS) for draw in range(_REDRAWS)]
        for point in compress(points, self.accepts(points)):
            if self._key(point) not in self._tried:
                return point
        raise SweepError(
            f"The method's validators reject all of {2 * _REDRAWS:,} points that were drawn from the space. "
            "Narrow the ranges. If one parameter follows from another, search only that other one."
        )

    def _evenly_spread(self, number: int) -> _Point:
        """A race's first trials cover the space evenly."""
        sequence = qmc.Halton(len(self._space), rng=self._seed(0, 0)).fast_forward(number - 1)
        shares = dict(zip(self._space, sequence.random()[0].tolist(), strict=True))
        return self._space.point(lambda name: self._space[name].at(shares[name]))

    def _note_tried(self, history: History | None) -> None:
        """After an edit of the method, what ran before counts as untried, and trial 0's values come first."""
        trials, outdated = (history.trials, history.outdated) if history else ({}, frozenset())
        if 0 in outdated - self._noted_trials:
            self._tried.clear()
            start = self._space.point(self._spec.params.get)
            self._enqueued = {self._key(start): start} | self._enqueued
        self._tried |= {self._key(trials[n].params) for n in trials.keys() - self._noted_trials - outdated}
        self._noted_trials.update(trials)

    def _seed(self, number: int, draw: int) -> int:
        """Each draw has a seed of its own. With one seed, a resumed sweep would repeat its first draws."""
        return int(np.random.SeedSequence([self._spec.search.seed, number, draw]).generate_state(1)[0])

    def _key(self, params: _Point) -> str:
        return json.dumps(list(self._space.point(params.get).values()), sort_keys=True)

    def _ask(self, sampler: BaseSampler, known: list[FrozenTrial]) -> _Point:
        study = optuna.create_study(sampler=sampler)
        study.add_trials(known)
        return self._space.suggest(study.ask())

    def _optuna_trials(self, number: int, history: History) -> list[FrozenTrial]:
        """The trials as TPE is shown them, with the rank as the objective. TPE uses only the order of values.

        The accuracy threshold moves as trials come in, and Optuna's own constraints can be written only once.
        """
        view = []
        # In order of age, since from 29 trials on, TPE gives less weight to those that it was shown first.
        for n, rank in sorted(self._ranks(number, history).items()):
            # A trial that a narrowed range has left outside counts as lying at its edge. Trial 0 is left out
            # instead, since its values need never have been in the space.
            params = history.trials[n].params
            point = self._space.locate(params) if n == history.start else self._space.nearest(params)
            if point is not None:
                state = TrialState.RUNNING if rank is None else TrialState.COMPLETE
                view.append(optuna_trial(self._space, point, state=state, value=rank))
        return view

    def _ranks(self, number: int, history: History) -> dict[int, int | None]:
        """By number, the rank of each trial that TPE is shown. None stands for one that is running."""
        ranking, running = self._ranking
        if not self._racing:
            ranking, running = history.ranking, [trial.number for trial in history.unfinished_trials]
        shown = {
            n: rank for rank, n in enumerate(ranking) if rank < _BEST_SHOWN or n >= number - _LATEST_SHOWN
        }
        return dict.fromkeys(running[-_RUNNING_SHOWN:]) | shown


def first_configurations(spec: Spec, count: int) -> Iterator[dict[str, Any]]:
    """The parameters of so many trials, from trial 0 on. Those that the method rejects are left out."""
    yield spec.params
    sampler = Sampler(spec)
    for number in range(1, min(count, sampler.total(None))):
        with suppress(InputError):
            yield trial_params(spec, sampler.propose(number, None))
