"""Which trials deserve more compute, judged by one noisy run of each."""

from collections.abc import Mapping
from itertools import cycle

from sweep.results.objective import Point, standings
from sweep.results.quantities import goal_of
from sweep.spec import Objective

_NEAR_MISS = 0.03  # of accuracy on the whole stream, which another seed may well make up


def promising(
    runs: Mapping[int, Mapping[str, float]], objective: Objective, *, on_short_stream: bool
) -> list[int]:
    """From the most promising to the least, given each trial's values.

    A short run may lack the objective, as when a method logs it every hundred batches. It then ranks by
    accuracy, after those that have it. A whole run without it is left out, since its trial cannot win.
    """
    points = {number: Point.of(values, objective) for number, values in runs.items()}
    by_accuracy = sorted(points, key=lambda number: -points[number].accuracy)
    ranks = standings({number: [point] for number, point in points.items()}, objective)
    order = ranks.order
    if (threshold := ranks.threshold) is not None and order:
        if goal_of(objective).is_fraction:
            # A trial that misses the threshold is charged for that, and not ruled out. But one that learns
            # little forgets still less, so it must be near. A slow learner is far behind on a short stream.
            lower_quartile = points[by_accuracy[len(points) * 3 // 4]].accuracy
            floor = min(lower_quartile, threshold) if on_short_stream else threshold - _NEAR_MISS
            near = [number for number in order if points[number].accuracy >= floor]
            near.sort(key=lambda n: points[n].loss + max(0.0, threshold - points[n].accuracy))
            order = list(dict.fromkeys([*near, *order]))
        # The most accurate trials set the threshold, or are the likeliest to reach it.
        order = _in_turns(order, sorted(order, key=lambda number: -points[number].accuracy))
    return list(dict.fromkeys([*order, *by_accuracy])) if on_short_stream else order


def _in_turns(first: list[int], second: list[int]) -> list[int]:
    """Merges two orders of the same trials. The second has every third turn, beginning with the second."""
    merged: dict[int, None] = {}
    ours, theirs = iter(first), iter(second)
    for source in cycle((ours, theirs, ours)):
        if len(merged) == len(first):
            break
        merged[next(source, first[0])] = None
    return list(merged)
