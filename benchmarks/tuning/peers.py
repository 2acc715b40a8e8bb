"""Others' searches, at their defaults. Each gives its answer after every run, until it has spent enough.

They start from the method's defaults, and minimise forgetting less accuracy, which is our objective below
its threshold. A diverged run counts as the worst so far. Our objective picks from their full runs.
"""

import logging
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial
from itertools import count
from types import SimpleNamespace
from typing import Any

import numpy as np
import optuna

from benchmarks.tuning.families import Case
from benchmarks.tuning.problem import FULL_LENGTH, SHORT_LENGTH, Outcome, Params, Problem
from search_spaces import Choice, Entry
from sweep.results.objective import Point, standings

_RUNGS = (SHORT_LENGTH, 3 * SHORT_LENGTH, FULL_LENGTH)


class _Runs:
    def __init__(self, problem: Problem) -> None:
        self._problem, self._worst = problem, None
        self._full: list[tuple[Params, Point]] = []

    def loss(self, params: Params, images: int = FULL_LENGTH) -> float:
        if (scores := self._problem.run(params, images=images)) is None:
            return self._worst or 0.0
        if images == FULL_LENGTH:
            values = {"average_accuracy": scores.accuracy, "average_forgetting": scores.forgetting}
            self._full.append((params, Point.of(values, self._problem.spec.objective)))
        loss = scores.forgetting - scores.accuracy
        self._worst = max(loss, self._worst or loss)
        return loss

    def outcome(self) -> Outcome:
        points = {number: [point] for number, (_, point) in enumerate(self._full)}
        best = standings(points, self._problem.spec.objective).best
        return self._problem.outcome(None if best is None else self._full[best][0])


def _study(problem: Problem, sampler: str) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=getattr(optuna.samplers, sampler)(seed=problem.replay))
    study.enqueue_trial(problem.spec.search_space.point(problem.spec.params.get))
    return study


def _optuna(sampler: str, problem: Problem) -> Iterator[Outcome]:
    study, runs = _study(problem, sampler), _Runs(problem)
    while True:
        trial = study.ask()
        study.tell(trial, runs.loss(problem.spec.search_space.suggest(trial)))
        yield runs.outcome()


def _asha(problem: Problem) -> Iterator[Outcome]:
    """Ray's, over stream lengths. A stream cannot be extended, so each rung is a run of its own."""
    from ray.tune.schedulers import ASHAScheduler

    study, runs, rungs = _study(problem, "RandomSampler"), _Runs(problem), _rungs(problem)
    limits = {"grace_period": rungs[0], "max_t": FULL_LENGTH, "reduction_factor": 3}
    scheduler = ASHAScheduler("images", "loss", "min", **limits)
    for number in count():
        params, trial = problem.spec.search_space.suggest(study.ask()), SimpleNamespace(trial_id=number)
        scheduler.on_trial_add(None, trial)
        for images in rungs:
            result = {"images": images, "loss": runs.loss(params, images)}
            yield runs.outcome()
            if scheduler.on_trial_result(None, trial, result) == scheduler.STOP:
                break


def _asha_with_quantile_regression(problem: Problem) -> Iterator[Outcome]:
    from syne_tune.backend.trial_status import Trial
    from syne_tune.optimizer.baselines import ASHACQR

    np.random.seed(problem.replay)  # Syne Tune draws from it
    logging.getLogger("syne_tune").setLevel(logging.ERROR)
    runs, rungs, space = _Runs(problem), _rungs(problem), problem.spec.search_space
    scheduler = ASHACQR(
        {name: _domain(entry) for name, entry in space.items()},
        metric="loss",
        time_attr="images",
        max_t=FULL_LENGTH,
        grace_period=rungs[0],
        random_seed=problem.replay,
        points_to_evaluate=[{name: problem.spec.params[name] for name in space}],
    )
    for number in count():
        trial = Trial(number, scheduler.suggest().config, datetime.min)
        scheduler.on_trial_add(trial)
        for images in rungs:
            result = {"images": images, "loss": runs.loss(space.point(trial.config.get), images)}
            yield runs.outcome()
            if scheduler.on_trial_result(trial, result) == "STOP":
                break


def _domain(entry: Entry) -> Any:
    from syne_tune import config_space

    if isinstance(entry, Choice):
        return config_space.choice(list(entry.choices))
    kind = (
        config_space.randint if entry.size else config_space.loguniform if entry.log else config_space.uniform
    )
    return kind(entry.low, entry.high)


def _rungs(problem: Problem) -> tuple[int, ...]:
    return _RUNGS if problem.has_short_runs else _RUNGS[-1:]


PEERS: dict[str, Callable[[Problem], Iterator[Outcome]]] = {
    "random": partial(_optuna, "RandomSampler"),
    "TPE": partial(_optuna, "TPESampler"),
    "GPSampler": partial(_optuna, "GPSampler"),
    "ASHA": _asha,
    "ASHA with CQR": _asha_with_quantile_regression,
}


def outcomes_of(peer: str, most: float, case: Case) -> list[Outcome]:
    outcomes, search = [], PEERS[peer](case.problem())
    while not outcomes or outcomes[-1].cost < most:
        outcomes.append(next(search))
    return outcomes
