"""The objective as the model expects it anywhere in the space: one loss, from one or two quantities."""

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from functools import cache, cached_property, partial
from itertools import compress
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.stats import qmc
from threadpoolctl import ThreadpoolController

from sweep.model.coordinates import Cube, Floats
from sweep.model.gaussian import GaussianProcess
from sweep.model.response import Observed, Response
from sweep.results.history import History
from sweep.results.quantities import ACCURACY, goal_of
from sweep.spec import Spec

_MEMBERS, _MEMBERS_FOR_A_REPORT = 4, 12
_TOWARD_THE_START = 0.6
"""Where a search expects the best before any run: so far from the middle of the space to trial 0."""
_HEADROOM, _HEADROOM_UNDER_A_THRESHOLD = 1.0, 3.0
"""A goal under a threshold is hardly warped, since its best values are those of runs that learn little."""
_FOR_A_TIE = 0.05
"""The weight of accuracy above the threshold. It breaks ties, and the best accuracy sets the threshold."""
_FOR_A_FIXED_THRESHOLD, _MARGIN = 4.0, 0.005
"""A sweep that misses `min_accuracy` has no winner. So that costs so many times more, from a little above."""
_SPREAD_OF_ANOTHER_GOAL = 0.03
"""A goal that is not in points, such as a time, counts as if its runs lay so far apart."""
_POINTS_A_LOOK = 200

Accepts = Callable[[Sequence[dict[str, Any]]], Sequence[bool]]
"""For each of some trials' searched values, whether the method takes them."""


@cache
def normal_draws(outputs: int) -> Floats:
    """A few standard normal vectors, spread evenly, with a row for each output."""
    half = qmc.MultivariateNormalQMC(np.zeros(outputs), rng=0).random(16).T
    return np.hstack([half, -half])


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def on_one_thread() -> AbstractContextManager[Any]:
    """The last bits of a fit then do not depend on the machine's cores, and the runs keep those."""
    limit: AbstractContextManager[Any] = _thread_pools().limit(limits=1, user_api="blas")
    return limit


class Surrogate:
    """`responses` has the goal's, and then accuracy's if the objective has a threshold.

    One that is `neutral` expects the best in no particular place, so that what it says rests on the runs.
    """

    def __init__(self, spec: Spec, cube: Cube, observed: Observed, *, neutral: bool) -> None:
        self.cube, self.observed, self._objective = cube, observed, spec.objective
        self.random = np.random.default_rng([spec.search.seed, len(observed.trials)])
        self._known = observed.points[~observed.failed]
        quantities = [goal_of(spec.objective), ACCURACY][: 1 + spec.objective.has_threshold]
        if np.isnan(observed.values(quantities[0])).all():  # as when a method logs it only late in a full run
            quantities = [ACCURACY]
        start = np.nan_to_num(cube.point_of(spec.params), nan=0.5).clip(0, 1)
        peak = None if neutral else 0.5 + _TOWARD_THE_START * (start - 0.5)
        members = _MEMBERS_FOR_A_REPORT if neutral else _MEMBERS
        fit = partial(GaussianProcess, is_ordered=cube.is_ordered, members=members, random=self.random)
        shapes = [(_HEADROOM_UNDER_A_THRESHOLD, None), (_HEADROOM, peak)][-len(quantities) :]
        self.responses = [
            Response(quantity, observed, headroom, partial(fit, peak=own), self.random)
            for quantity, (headroom, own) in zip(quantities, shapes, strict=True)
        ]
        goal = self.responses[0]
        self._weight = 1.0 if goal.quantity.is_fraction else _SPREAD_OF_ANOTHER_GOAL / goal.spread

    @classmethod
    def fitted(
        cls, history: History, leaving_out: Collection[str] = (), *, neutral: bool = False
    ) -> Self | None:
        """To the runs that have ended, but for those of these names. None if none is complete."""
        cube = Cube(history.spec.search_space)
        observed = Observed.of(history, cube, leaving_out) if cube.axes else None
        return None if observed is None else cls(history.spec, cube, observed, neutral=neutral)

    def loss(self, warped: Sequence[Floats], rivals: int | None = None) -> Floats:
        """Of each response's values: the goal, and a charge for any accuracy short of the threshold.

        Values along the axis `rivals` hold together, so the most accurate of them sets `accuracy_within`'s.
        """
        loss = -self._weight * self.responses[0].merit(warped[0])
        if len(self.responses) == 1:
            return loss
        accuracy, within = self.responses[1].merit(warped[1]), self._objective.accuracy_within
        if rivals is None or within is None:
            shortfall = self._threshold - accuracy
        else:
            shortfall = accuracy.max(axis=rivals, keepdims=True) - within - accuracy
        return np.asarray(loss + np.maximum(self._charge * shortfall, _FOR_A_TIE * shortfall))

    def losses(self, points: Floats) -> Floats:
        """Likely losses on the whole stream, with a row for each point."""
        marginals = (response.marginal(points) for response in self.responses)
        draws = zip(marginals, normal_draws(len(self.responses)), strict=True)
        return self.loss(
            [means[:, None] + np.sqrt(variances)[:, None] * z for (means, variances), z in draws]
        )

    def promising(self, count: int, accepts: Accepts = lambda values: [True] * len(values)) -> Floats:
        """Points of the space that may be the best, whether the model is sure of them or in doubt."""
        cube, random, looks = self.cube, self.random, max(_POINTS_A_LOOK, 2 * count)
        leaders = self._known[np.argsort(self.losses(self._known).mean(axis=1), kind="stable")[:5]]
        points = np.r_[
            cube.spread(random.random((looks, len(cube.axes)))), cube.around(leaders, looks, random)
        ]
        losses = self.losses(points)
        closer = cube.around(self._best(points, losses, 9, accepts), looks, random)
        points, losses = np.r_[points, closer], np.r_[losses, self.losses(closer)]
        return self._best(points, losses, count, accepts)

    def _best(self, points: Floats, losses: Floats, count: int, accepts: Accepts) -> Floats:
        """So many that are accepted. Asking takes time, so no more are asked about than it needs."""
        ordered, kept = points[_best_first(points, losses)], list[Floats]()
        for start in range(0, len(ordered), count):
            some = ordered[start : start + count]
            kept += compress(some, accepts([self.cube.values_at(point) for point in some]))
            if len(kept) >= count:
                break
        return np.array(kept[:count]) if kept else self._known[:1]

    @cached_property
    def _threshold(self) -> float:
        if self._objective.min_accuracy is not None:
            return self._objective.min_accuracy + _MARGIN
        accuracy = self.responses[1]
        means, _ = accuracy.marginal(self._known)
        leaders = self._known[np.argsort(-means, kind="stable")[:3]]
        nearby, _ = accuracy.marginal(self.cube.around(leaders, _POINTS_A_LOOK, self.random))
        return float(accuracy.merit(np.r_[means, nearby]).max()) - (self._objective.accuracy_within or 0.0)

    @cached_property
    def _charge(self) -> float:
        """More than learning less would gain. Fine-tuning forgets all that it learns, and more."""
        both = np.array([-self._weight * self.responses[0].merits, self.responses[1].merits])
        losses, accuracies = both[:, ~np.isnan(both).any(axis=0)]
        gain = (
            np.cov(losses, accuracies, bias=True)[0, 1] / accuracies.var() if np.ptp(accuracies) > 1e-9 else 0
        )
        return (1 + max(0.0, float(gain))) * (
            1 if self._objective.min_accuracy is None else _FOR_A_FIXED_THRESHOLD
        )


def _best_first(points: Floats, losses: Floats) -> NDArray[np.intp]:
    """The rows of different points, in turns by their expected loss and by two more hopeful ones."""
    _, distinct = np.unique(np.nan_to_num(points, nan=-9), axis=0, return_index=True)
    losses = losses[distinct]
    measures = (losses.mean(axis=1), np.quantile(losses, 0.2, axis=1), losses.min(axis=1))
    in_turns = np.array([np.argsort(measure, kind="stable") for measure in measures]).T.ravel()
    return distinct[list(dict.fromkeys(in_turns.tolist()))]
