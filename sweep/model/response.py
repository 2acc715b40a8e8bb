"""How one quantity responds to the parameters, on the whole stream and in a short run."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from sweep.model.coordinates import Cube, Flags, Floats
from sweep.model.gaussian import GaussianProcess, Runs
from sweep.results.history import History
from sweep.results.quantities import Quantity

_MOST_RUNS = 300  # it keeps the time of a fit from growing with the sweep


class Observed(NamedTuple):
    """A sweep's runs, a row each. A failed trial counts as a failed run of each length."""

    trials: NDArray[np.intp]
    points: Floats
    short: Flags
    found: Sequence[dict[str, float] | None]
    """Each one's values, or None if it failed."""

    @classmethod
    def of(cls, history: History, cube: Cube, leaving_out: Collection[str]) -> Self | None:
        """Without the runs of these names. None if no other is complete."""
        rows = list(_rows(history, leaving_out))
        if all(values is None for _, _, values in rows):
            return None
        trials, short, found = zip(*rows, strict=True)
        points = {number: cube.point_of(history.trials[number].params) for number in set(trials)}
        return cls(np.array(trials), np.array([points[number] for number in trials]), np.array(short), found)

    @property
    def failed(self) -> Flags:
        return np.array([values is None for values in self.found])

    def values(self, quantity: Quantity) -> Floats:
        """NaN for a run that failed or lacks it."""
        return np.array([(values or {}).get(quantity.name, math.nan) for values in self.found])


class Response:
    """A quantity's *merit* is its value, or the logarithm of a cost, with the sign that makes more better.

    The process is of the *warped* merit, -log(ceiling - merit), on which a poor run does not flatten the
    differences between good ones. The ceiling lies `headroom` times the runs' spread above the best.
    """

    def __init__(
        self,
        quantity: Quantity,
        observed: Observed,
        headroom: float,
        fit: Callable[[Runs], GaussianProcess],
        random: np.random.Generator,
    ) -> None:
        """Some run must have the quantity."""
        values = observed.values(quantity)
        self.quantity, self._sign, known = quantity, 1 if quantity.higher_is_better else -1, ~np.isnan(values)
        self._in_logs = not quantity.is_fraction and bool((values[known] > 0).all())
        self.merits = self._sign * (np.log(values) if self._in_logs else values)
        """Of the runs."""
        merits = self.merits + observed.short * _lost_in_short_runs(observed, self.merits)
        best, poor, worst = np.quantile(merits[known], [1, 0.1, 0]).tolist()
        # Runs that are all alike may still differ in their last bits.
        self.spread: float = next((s for s in (best - poor, best - worst) if s > 1e-9 * abs(best)), 1e-3)
        self._ceiling: float = best + headroom * self.spread
        warped = -np.log(self._ceiling - np.where(observed.failed, min(worst, best - self.spread), merits))
        rows = _most_telling(warped, random)
        self._mean, self._scale = warped[rows].mean(), max(warped[rows].std(), 1e-2 / headroom)
        self.process = fit(
            Runs(observed.points[rows], observed.short[rows], (warped[rows] - self._mean) / self._scale)
        )

    @property
    def noises(self) -> Floats:
        """On the warped scale, as are the next two."""
        return np.asarray(self.process.noises * self._scale**2)

    def marginal(self, points: Floats) -> tuple[Floats, Floats]:
        means, variances = self.process.marginal(points)
        return self._mean + self._scale * means, self._scale**2 * variances

    def joint(self, points: Floats, lengths: Sequence[bool] = (False,)) -> tuple[Floats, Floats]:
        means, covariance = self.process.joint(points, lengths)
        return self._mean + self._scale * means, self._scale**2 * covariance

    def merit(self, warped: Floats) -> Floats:
        return self._ceiling - np.exp(-warped)

    def value(self, warped: Floats) -> Floats:
        signed = self._sign * self.merit(warped)
        return (np.exp(signed.clip(max=500)) if self._in_logs else signed).clip(*self.quantity.bounds)


def _rows(
    history: History, leaving_out: Collection[str]
) -> Iterator[tuple[int, bool, dict[str, float] | None]]:
    """Which runs of a failed trial had ended is a matter of chance, so none of them counts."""
    for number, trial in history.trials.items():
        if number in history.outdated:
            continue
        if trial.record.error or (trial.failed_run and trial.failed_run.name not in leaving_out):
            yield from [(number, False, None), (number, True, None)]
            continue
        for run in trial.runs:
            if run.state == "complete" and run.name not in leaving_out:
                yield number, bool(run.short_length), run.values


def _lost_in_short_runs(observed: Observed, merits: Floats) -> float:
    """By the trials that have both. It only brings both lengths to one scale: the process fits the rest."""
    short, full = observed.short & ~np.isnan(merits), ~observed.short & ~np.isnan(merits)
    of_short = dict(zip(observed.trials[short], merits[short], strict=True))
    of_full = zip(observed.trials[full], merits[full], strict=True)
    losses = [merit - of_short[trial] for trial, merit in of_full if trial in of_short]
    return float(np.median(losses)) if losses else 0.0


def _most_telling(warped: Floats, random: np.random.Generator) -> NDArray[np.intp]:
    """The rows with a value, mixed. Of very many, half are the best and half are drawn at random."""
    rows = np.flatnonzero(~np.isnan(warped))
    best, others = np.split(rows[np.argsort(-warped[rows], kind="stable")], [_MOST_RUNS // 2])
    return random.permutation(np.r_[best, random.permutation(others)[: _MOST_RUNS // 2]])
