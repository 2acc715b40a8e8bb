"""Which trials deserve more compute, judged by one noisy run of each."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from statistics import StatisticsError, linear_regression

from sweep.results.objective import Point, standings
from sweep.results.quantities import goal_of
from sweep.spec import Objective


def promotion_order(
    runs: Mapping[int, Mapping[str, float]], objective: Objective, *, short: bool
) -> list[int]:
    """From the most promising to the least, given each trial's values.

    A short run may lack the objective, as when a method logs it every hundred batches. It then ranks by
    accuracy, after those that have it. A full run without it is left out, since its trial cannot win.
    """
    points = {number: Point.of(values, objective) for number, values in runs.items()}
    by_accuracy = sorted(points, key=lambda number: -points[number].accuracy)
    ranks = standings({number: [point] for number, point in points.items()}, objective)
    order = ranks.order
    if (threshold := ranks.threshold) is not None and order:
        if objective.accuracy_within is not None and goal_of(objective).is_fraction:
            # This threshold is set by the luckiest run, so a trial that misses it is charged, not ruled out.
            charge = 1 + _gained_by_learning_less([points[number] for number in order])
            order = sorted(
                order, key=lambda n: points[n].loss + charge * max(0.0, threshold - points[n].accuracy)
            )
        # The most accurate trials set the threshold, or are the likeliest to reach it.
        order = _in_turns(order, sorted(order, key=lambda number: -points[number].accuracy))
    return list(dict.fromkeys([*order, *by_accuracy])) if short else order


def _gained_by_learning_less(points: Sequence[Point]) -> float:
    """The loss that a point of accuracy brings with it. Fine-tuning forgets all that it learns, and more."""
    try:
        return max(0.0, linear_regression([p.accuracy for p in points], [p.loss for p in points]).slope)
    except StatisticsError:  # fewer than two different accuracies
        return 0.0


def _in_turns(first: list[int], second: list[int]) -> list[int]:
    """Merges two orders of the same trials. The second has every third turn, beginning with the second."""
    merged: dict[int, None] = {}
    ours, theirs = iter(first), iter(second)
    for source in cycle((ours, theirs, ours)):
        if len(merged) == len(first):
            break
        merged[next(source, first[0])] = None
    return list(merged)
