"""Random laws that give accuracy and forgetting for any configuration. Each number is another law.

A method learns most at one point, and less with the distance from it. The parameters differ in weight,
interact, and do more harm on one side. It forgets a share of what it has learned. That share rises with x0,
which acts as a learning rate, and falls with x1, which acts as a penalty.
"""

import math
import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit

from benchmarks.tuning.problem import Params, Problem, Scores, usual_cost

_KINDS = ("a", "b", "c", "d")
_CHANCE = 0.2


@dataclass(frozen=True)
class Family:
    noise: float = 0.01
    """Of a full run's accuracy."""
    drift: float = 0.05
    """How much higher a short run likes x0, as a share of its range."""
    cliff: bool = False
    """Whether runs diverge a little above the best x0."""
    idle: int = 0
    """Parameters that do nothing."""
    kinds: bool = False
    """Whether a choice moves the best x0, and has a parameter that only one of its values uses."""
    tops: tuple[float, float] = (0.65, 0.95)
    """Between these lies the most that a method can learn."""
    steepness: float = 1.0


FAMILIES = {
    "smooth": Family(),
    "noisy": Family(noise=0.03),
    "slow learners": Family(drift=0.3),
    "cliffs": Family(cliff=True),
    "choices": Family(idle=2, kinds=True),
    "20 parameters": Family(idle=20),
}
PLATEAUS = {"plateaus": Family(tops=(0.93, 0.99), steepness=0.15)}
"""Easy data, on which most configurations do well. It tests what a report says, and not the search."""


class Law(Problem):
    def __init__(self, family: str, number: int) -> None:
        self._family, self._key = (FAMILIES | PLATEAUS)[family], zlib.crc32(f"{family} {number}".encode())
        random = np.random.default_rng(self._key)
        count = int(random.integers(3, 8))
        self._centre = random.uniform(-0.05, 1.05, count)
        self._centre[0] = random.uniform(0.25, 0.7)
        self._mixing = np.eye(count) + random.normal(0, 0.15, (count, count))
        weights = random.lognormal(0, 0.8, count) * np.r_[3.0, np.ones(count - 1)]
        self._weights = 5 * weights / weights.sum() * random.lognormal(0, 0.5, (2, count))  # below and above
        self._weights *= self._family.steepness
        self._power, self._top = random.uniform(1.5, 2.5), random.uniform(*self._family.tops)
        self._most_forgotten = random.uniform(0.05, 0.4) * self._family.steepness
        self._forgetting = np.r_[random.uniform(1, 4), -random.uniform(1, 5), random.normal(0, 1, count - 2)]
        self._drift = np.r_[self._family.drift, np.zeros(count - 1)] + random.normal(0, 0.05, count)
        self._cliff = self._centre[0] + random.uniform(0.05, 0.2) if self._family.cliff else math.inf
        self._kind_costs = random.permutation(np.r_[0, random.exponential(0.12, len(_KINDS) - 1)])
        self._kind_shifts, self._best_extra = random.normal(0, 0.1, len(_KINDS)), random.uniform(0.1, 0.9)

        self.active = [f"x{index}" for index in range(count)]
        self.idle = [f"idle{index}" for index in range(min(self._family.idle, 20 - count))]
        values = np.r_[self._centre + random.normal(0, 0.3, count), random.random(len(self.idle))].clip(0, 1)
        values[0] = np.clip(values[0], 0, self._cliff - 0.1)  # a method's defaults do not diverge
        start: dict[str, Any] = dict(zip(self.active + self.idle, values.tolist(), strict=True))
        space: dict[str, Any] = {
            str(name): {"low": 0.0, "high": 1.0} for name in random.permutation([*start])
        }
        if self._family.kinds:
            start |= {"kind": _KINDS[0], "extra": 0.5}
            space |= {"kind": list(_KINDS), "extra": {"low": 0.0, "high": 1.0, "when": {"kind": _KINDS[1]}}}
        super().__init__(space, start, {}, number)

    def expected(self, params: Params) -> Scores:
        """Of a full run, without noise. A run that diverges counts as one at chance."""
        return Scores(*(float(each[0]) for each in self._expected(*self._arrays(params))))

    def regret(self, params: Params) -> float:
        accuracy, forgetting = self.expected(params)
        threshold, least = self._optimum
        return forgetting + max(0.0, threshold - accuracy) - least

    def _run(self, params: Params, seed: int, share: float) -> tuple[Scores | None, float]:
        x, kind, extra = self._arrays(params)
        named = repr((sorted(self.spec.search_space.point(params.get).items()), seed, round(share, 3)))
        random = np.random.default_rng([self._key, zlib.crc32(named.encode())])
        if random.random() < self._divergence(x, share)[0]:
            return None, usual_cost(share) / 2
        accuracy, forgetting = (float(each[0]) for each in self._scores(x, kind, extra, share))
        in_learning, in_forgetting = random.normal(0, self._family.noise * share**-0.2 * 0.78, 2)
        scores = Scores(accuracy + in_learning - 0.8 * in_forgetting, forgetting + in_forgetting)
        return scores, usual_cost(share)

    def _arrays(self, params: Params) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        kind, extra = _KINDS.index(params.get("kind", _KINDS[0])), params.get("extra", 0.5)
        return np.array([[params[name] for name in self.active]]), np.array([kind]), np.array([extra])

    def _scores(
        self, x: np.ndarray, kind: np.ndarray, extra: np.ndarray, share: float
    ) -> tuple[np.ndarray, np.ndarray]:
        shortness = math.log(share, 1 / 9)
        away, cost = x - self._centre - shortness * self._drift, np.zeros(len(x))
        if self._family.kinds:
            away[:, 0] -= self._kind_shifts[kind]
            cost = self._kind_costs[kind] + (kind == 1) * (extra - self._best_extra) ** 2
        away = away @ self._mixing
        distance = (np.where(away < 0, *self._weights) * np.abs(away) ** self._power).sum(axis=1)
        learned = (self._top - _CHANCE) * np.exp(-distance - cost) * (1 - 0.25 * shortness)
        forgetting = learned * self._most_forgotten * expit((x - self._centre) @ self._forgetting - 1)
        forgetting *= 1 - 0.5 * shortness
        return _CHANCE + learned - 0.8 * forgetting, forgetting

    def _divergence(self, x: np.ndarray, share: float) -> np.ndarray:
        return expit((x[:, 0] - self._cliff - 0.08 * math.log(share, 1 / 9)) / 0.01)

    def _expected(self, x: np.ndarray, kind: np.ndarray, extra: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        (accuracy, forgetting), survival = self._scores(x, kind, extra, 1), 1 - self._divergence(x, 1)
        return _CHANCE + survival * (accuracy - _CHANCE), survival * forgetting

    @cached_property
    def _optimum(self) -> tuple[float, float]:
        """The accuracy threshold, and the least loss under it."""
        threshold = -self._least(lambda accuracy, _: -accuracy) - self.spec.objective.accuracy_within
        return threshold, self._least(lambda a, forgetting: forgetting + np.maximum(0, threshold - a))

    def _least(self, loss: Any) -> float:
        """By ever narrower clouds of points around the best so far."""
        random, found = np.random.default_rng(0), []
        for kind in range(len(_KINDS) if self._family.kinds else 1):
            best = self._centre.clip(0, 1)
            for width in np.geomspace(0.3, 0.003, 20):
                x = np.r_[[best], (best + random.normal(0, width, (300, len(best)))).clip(0, 1)]
                losses = loss(*self._expected(x, np.full(len(x), kind), np.full(len(x), self._best_extra)))
                best = x[losses.argmin()]
            found.append(losses.min())
        return float(min(found))
