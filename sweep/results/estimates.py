"""Means over fresh seeds, and their intervals."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean, stdev, variance
from typing import Literal

from sweep.messages import MISSING
from sweep.results.image_noise import margin_on_test
from sweep.results.objective import student
from sweep.results.outcomes import ConfirmedTrial, Estimate, Estimates
from sweep.results.quantities import (
    ACCURACY,
    METRICS,
    Quantity,
    goal_of,
    has_unequal_tasks,
    shown_for,
    with_goal,
)
from sweep.results.repeats import measured_once
from sweep.spec import Objective
from sweep.store.records import ConfirmationRecord, Contender, FreshSeedsRecord

Spread = Literal["ci", "std"]
_Runs = Sequence[Mapping[str, float] | None]
_FEWEST_SEEDS = 3
_WIDEST_MARGIN = 0.1
AS_ACCURATE = 0.01


def estimate(
    quantity: Quantity, values: Sequence[float], comparisons: int = 1, image_margin: float = 0.0
) -> Estimate:
    """With several `comparisons`, the interval is widened by Bonferroni's correction.

    The seeds and the held-out images are drawn independently, so their margins add in quadrature.
    """
    std = stdev(values)
    margin = student(len(values) - 1, comparisons) * std / math.sqrt(len(values))
    return around(quantity, fmean(values), std, math.hypot(margin, image_margin))


def around(quantity: Quantity, mean: float, std: float, margin: float) -> Estimate:
    """The interval is cut to what the quantity can be."""
    least, most = quantity.bounds
    return Estimate(mean=mean, std=std, low=max(mean - margin, least), high=min(mean + margin, most))


def gain(quantity: Quantity, difference: Estimate) -> int:
    """1 for better, -1 for worse, 0 if the interval holds zero."""
    sign = int(quantity.rounded(difference.low) > 0) - int(quantity.rounded(difference.high) < 0)
    return sign if quantity.higher_is_better else -sign


def is_nil(quantity: Quantity, found: Estimate) -> bool:
    """Whether it was zero on every seed."""
    return not quantity.rounded(found.mean) and not quantity.rounded(found.std)


def keeps_accuracy(difference: Estimate) -> bool:
    """Whether a lead in forgetting counts: accuracy is not shown to be worse, nor over a point lower."""
    return gain(ACCURACY, difference) >= 0 and ACCURACY.rounded(difference.mean) >= -AS_ACCURATE


def has_no_width(quantity: Quantity, found: Estimate) -> bool:
    """Seeds that agree give no interval. To print one of no width would claim that the mean is exact."""
    return not quantity.rounded(found.high - found.low)


def interval(quantity: Quantity, found: Estimate, *, sign: bool = False, unit: bool = False) -> str:
    """The mean and its interval."""
    mean, low, high = (quantity.show(end, sign=sign) for end in (found.mean, found.low, found.high))
    written = quantity.with_unit if unit else str
    if has_no_width(quantity, found):
        return f"{written(mean)} on every seed"
    return written(f"{mean} [{low}, {high}]")


def column(quantity: Quantity, estimates: Sequence[Estimate | None], spread: Spread) -> list[str]:
    """In one notation: each mean ± its spread or, if any interval was cut to what is possible, all ends."""
    is_cut = any(not math.isclose(e.high - e.mean, e.mean - e.low, abs_tol=1e-12) for e in estimates if e)

    def text(found: Estimate) -> str:
        mean, low, high = map(quantity.show, (found.mean, found.low, found.high))
        if spread == "ci" and has_no_width(quantity, found):
            return mean
        if spread == "ci" and is_cut:
            return f"{mean} [{low}, {high}]"
        width = found.std if spread == "std" else found.high - found.mean
        least = 0.0001 if quantity.is_fraction and quantity.rounded(width) else 0  # or it would read as 0
        return f"{mean} ± {quantity.show(max(width, least))}"

    return [text(found) if found else MISSING for found in estimates]


def spread_words(spread: Spread, columns: Iterable[Sequence[str]]) -> str:
    """What a caption says of columns that `column` has written."""
    texts = [text for own in columns for text in own]
    forms = ["± the standard deviation" if spread == "std" else "± half of its 95% interval"]
    if any("[" in text for text in texts):
        forms = [*forms[: any("±" in text for text in texts)], "with its 95% interval in brackets"]
    agreeing = spread == "ci" and any(re.fullmatch(r"-?[\d.,e+-]+", text) for text in texts)
    return f"the mean {', or '.join(forms)}" + " (there is none where all seeds agree)" * agreeing


def too_few_seeds(seeds: int, estimates: Iterable[tuple[Quantity, Estimate | None]]) -> str | None:
    """Says so when the seeds alone make the intervals too wide to be of use."""
    stds = [found.std for quantity, found in estimates if found and quantity.is_fraction]
    if not stds:
        return None
    if seeds >= _FEWEST_SEEDS and student(seeds - 1) * max(stds) / math.sqrt(seeds) <= _WIDEST_MARGIN:
        return None
    return f"{seeds} seeds are too few to tell any but large gaps from noise here. --seeds adds more."


def confirmed_quantities(record: FreshSeedsRecord) -> list[Quantity]:
    """What a table of fresh seeds shows."""
    spec, runs = record.settings, [run for contender in record.contenders for run in contender.runs]
    tasks = next((len(run.validation.accuracy_matrix) for run in runs if run.validation), spec.data.tasks)
    unequal = has_unequal_tasks(scores for run in runs for scores in (run.validation, run.test))
    return shown_for(spec.objective, tasks + 1 - spec.protocol.first_scored_task, unequal_tasks=unequal)


def confirmed_trials(record: ConfirmationRecord) -> list[ConfirmedTrial]:
    objective = record.settings.objective
    start = next((contender for contender in record.contenders if contender.trial == record.start), None)

    def confirmed(own: Contender) -> ConfirmedTrial:
        minus = None if own is start else start
        on_test = _differences(METRICS, own, minus)
        return ConfirmedTrial(
            number=own.trial,
            validation=estimates_of(own, "validation", objective),
            test=estimates_of(own, "test", objective),
            test_minus_trial_0=Estimates(**on_test) if on_test else None,
            training=training_estimates(own, objective),
            training_minus_trial_0=_differences(_of_training(objective), own, minus),
            error=own.error,
            cpu_seconds=fmean(run.cpu_seconds for run in own.runs),
        )

    return [*map(confirmed, record.contenders)]


def values_by_seed(contender: Contender, split: str) -> _Runs:
    """Each run's metrics on that split, with its costs and logged values. None if it has no scores there."""
    return [
        scores and run.other_values | {name: value for name, value in scores if isinstance(value, float)}
        for run in contender.runs
        for scores in [getattr(run, split)]
    ]


def estimates_of(contender: Contender, split: str, objective: Objective) -> Estimates | None:
    """None unless every seed has scores. Those on test data are of metrics alone."""
    found = _estimates(METRICS if split == "test" else with_goal(METRICS, objective), contender, split)
    return Estimates(**found) if found else None


def training_estimates(contender: Contender, objective: Objective) -> dict[str, Estimate]:
    """Of the objective, if it is a cost or a logged value."""
    return _estimates(_of_training(objective), contender, "validation")


def estimate_in_training(quantity: Quantity, contender: Contender) -> Estimate | None:
    """Of a cost or a logged value, which need not be its sweep's objective."""
    return _estimates([quantity], contender, "validation").get(quantity.name)


def _of_training(objective: Objective) -> list[Quantity]:
    return [goal for goal in [goal_of(objective)] if not goal.is_fraction]


def _estimates(quantities: Iterable[Quantity], contender: Contender, split: str) -> dict[str, Estimate]:
    """Of those that every seed has: a mean of the runs that survived would flatter."""
    runs = values_by_seed(contender, split)
    values = {quantity: [*map(quantity.of, runs)] for quantity in quantities}
    return {quantity.name: estimate(quantity, own) for quantity, own in values.items() if None not in own}


def _differences(
    quantities: Iterable[Quantity], ours: Contender, theirs: Contender | None
) -> dict[str, Estimate]:
    if theirs is None:
        return {}
    known = (q for q in quantities if tested_values(q, ours) and tested_values(q, theirs))
    return {quantity.name: difference(quantity, ours, theirs)[0] for quantity in known}


def tested_values(quantity: Quantity, contender: Contender) -> dict[tuple[int, int | None], float]:
    """By a run's seed and that of its class order. Empty unless every run is tested, and has the quantity."""
    values = [quantity.of(run) for run in values_by_seed(contender, "test")]
    seeds = [(run.seed, run.class_order_seed) for run in contender.runs]
    return {} if None in values else dict(zip(seeds, values, strict=True))


def difference(
    quantity: Quantity, ours: Contender, theirs: Contender, comparisons: int = 1
) -> tuple[Estimate, int]:
    """Our mean minus theirs, and the number of seeds that it is paired over. Both must have the quantity.

    If they share too few seeds, that number is 0, and the interval is Welch's.
    """
    first, second = (tested_values(quantity, side) for side in (ours, theirs))
    paired = [first[seed] - second[seed] for seed in first if seed in second]
    values, pairs = ([*first.values()], [*second.values()]), len(paired) if len(paired) > 1 else 0
    if quantity.is_fraction and (measured_once(ours) or measured_once(theirs)):
        return _with_one_measurement(quantity, *values, comparisons), pairs
    images = margin_on_test(quantity, ours, theirs, comparisons)
    if pairs:
        return estimate(quantity.of_differences, paired, comparisons, images), pairs
    return _welch(quantity, *values, comparisons, images), pairs


def _with_one_measurement(
    quantity: Quantity, ours: Sequence[float], theirs: Sequence[float], comparisons: int
) -> Estimate:
    """One measurement says nothing of its own noise, so no interval bounds a lead that it has.

    It can lose to a rival that varies, by lying below all that one more run of that rival might give.
    """
    gap = fmean(ours) - fmean(theirs)
    better = ours if (gap > 0) == quantity.higher_is_better else theirs
    margin = math.inf
    if quantity.rounded(std := stdev(better)):
        margin = student(len(better) - 1, comparisons) * std * math.sqrt(1 + 1 / len(better))
    return around(quantity.of_differences, gap, max(stdev(ours), stdev(theirs)), margin)


def _welch(
    quantity: Quantity, ours: Sequence[float], theirs: Sequence[float], comparisons: int, image_margin: float
) -> Estimate:
    squares = [(variance(values) / len(values), len(values) - 1) for values in (ours, theirs)]
    square = sum(own for own, _ in squares)
    freedom = square**2 / sum(own**2 / count for own, count in squares) if square else 1
    std, margin = (
        math.sqrt(variance(ours) + variance(theirs)),
        math.hypot(student(freedom, comparisons) * math.sqrt(square), image_margin),
    )
    return around(quantity.of_differences, fmean(ours) - fmean(theirs), std, margin)
