"""What a reader must know before quoting a sweep's scores, and what it shows to be wrong with its space.

A warning that often proves false is soon ignored, so those about the space keep silent on thin evidence.
They use only complete trials, since a race's short runs can favour other values than full ones.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from instaparam_core.methods import BUILT_IN
from instaparam_core.metrics import Matrix
from search_spaces import Range
from sweep.messages import counted
from sweep.reports.importance import Importance, leader_count
from sweep.reports.searched import Searched, searched_parameters
from sweep.results import Results
from sweep.results.wording import extent, stream_keys, value_text

_EDGE = 0.1  # of a range, on its own scale
_TRIALS_FOR_AN_EDGE = 6
_TRIALS_FOR_NO_EFFECT = 40
_ALIKE = 0.01  # the most by which the best trials' scores may differ
_NEGLIGIBLE = 0.1  # of the importance of the strongest parameter
_WIDE_SPREAD = 0.5  # of a range, or of the choices


def caveats(results: Results) -> Iterator[str]:
    if results.unfinished:
        yield (
            f"The sweep is {'still running' if results.live else 'interrupted'}, with "
            f"{counted(results.unfinished, 'trial')} unfinished. Its scores may change."
        )
    if failed := results.states["failed"]:
        yield f"{failed:,} of {counted(len(results.trials), 'trial')} failed. See Trials for why."
    if revised := results.revision_warning():
        yield revised[0].upper() + revised[1:]
    if results.task_count < results.spec.data.tasks:
        yield (
            f"The sweep saw only the first {results.task_count} of {results.spec.data.tasks} tasks "
            "(protocol.tune_tasks), and its scores are of those. `confirm` runs all tasks."
        )
    if results.confirmation is None:
        if warning := results.threshold_warning():
            yield warning[0].upper() + warning[1:]
        return

    if note := results.confirmation_note():
        yield note[0].upper() + note[1:]
    best = results.standings.best
    ran = [contender.trial for contender in results.confirmation.contenders]
    if best not in (None, results.confirmation.sweep_best, *ran):
        yield f"Trial {best} has taken the lead since `confirm` ran without it. Run `confirm` again."
    searched, confirmed = stream_keys(results.spec), stream_keys(results.confirmation.settings)
    changes = [
        f"{key} {value_text(confirmed[key])} in place of {value_text(searched[key])}"
        for key in searched
        if searched[key] != confirmed[key] and key != "protocol.tune_tasks"
    ]
    if changes:
        yield f"`confirm` ran under other conditions than the sweep: {'; '.join(changes)}."


def space_warnings(results: Results, importance: Importance) -> Iterator[str]:
    for parameter in searched_parameters(results):
        warning = (
            _changes_nothing(results, parameter)
            or _seems_unimportant(results, parameter, importance)
            or _at_an_edge(results, parameter)
        )
        if warning:
            yield warning


def _changes_nothing(results: Results, parameter: Searched) -> str | None:
    """A run repeats exactly, so trials that differ in one parameter only show its whole effect."""
    alike: defaultdict[str, dict[str, Matrix]] = defaultdict(dict)
    for number in parameter.ranked:
        trial = results.trials[number]
        others = repr(sorted((name, v) for name, v in trial.params.items() if name != parameter.name))
        alike[others][repr(parameter.values[number])] = trial.measurements.validation
    same = [matrix == first for first, *rest in map(dict.values, alike.values()) for matrix in rest]
    compared = {value for group in alike.values() if len(group) > 1 for value in group}
    if len(same) < 2 or not all(same) or compared != set().union(*alike.values()):
        return None
    return (
        f"{parameter.name} did nothing: trials that differ only in it have the same accuracy matrix. "
        "Check that the method uses it with these settings, or take it out of the space."
    )


def _seems_unimportant(results: Results, parameter: Searched, importance: Importance) -> str | None:
    """Low importance is not enough: a parameter also gets that once the search has settled on a value."""
    by_metric = [shares for shares in importance.shares.values() if shares]
    if len(parameter.ranked) < _TRIALS_FOR_NO_EFFECT or not by_metric:
        return None
    if len(parameter.ranked) < len(results.standings.order):
        return None  # a conditional entry's importance also shrinks when its condition does badly
    if any(shares.get(parameter.name, 1) >= _NEGLIGIBLE * max(shares.values()) for shares in by_metric):
        return None
    leaders = parameter.ranked[: leader_count(len(parameter.ranked))]
    # Importance is relative, so beside a learning rate that ruins runs, a gain of many points has little.
    for quantity in results.shown:
        scores = [quantity.of(results.trials[number].means) for number in leaders]
        if quantity.is_fraction and max(scores) - min(scores) > _ALIKE:
            return None
    strays = len(leaders) // 20  # at each end
    positions = set(sorted(_positions(parameter, leaders))[strays : -strays or None])
    if len(positions) < 2:
        return None
    choices = len(parameter.choices)
    if (len(positions) / choices if choices else max(positions) - min(positions)) <= _WIDE_SPREAD:
        return None
    return (
        f"{parameter.name} seems to do nothing: its importance is negligible, and the best {len(leaders)} "
        "trials score within a point of each other over most of its values. Fixing it would leave more "
        "trials for the others."
    )


def _at_an_edge(results: Results, parameter: Searched) -> str | None:
    winner, ends, entry = results.winner, parameter.ends, parameter.entry
    if winner is None or winner not in parameter.values or ends is None:
        return None
    if len(parameter.ranked) < _TRIALS_FOR_AN_EDGE:
        return None
    subject = f"{parameter.name}: the chosen {value_text(parameter.values[winner])}"
    position = parameter.position(winner)
    if position is None:
        return f"{subject} is not among the searched values ({extent(entry)}). Search around it too."
    if entry.size == 2 or _EDGE < position < 1 - _EDGE:  # of two values, both are edges
        return None
    upper = position > 0.5
    runners_up = _positions(parameter, [number for number in parameter.ranked if number != winner][:2])
    from_the_edge = [abs(runner_up - upper) for runner_up in runners_up]
    if min(from_the_edge) > 1 / 3 or max(from_the_edge) > 1 / 2:
        return None
    if not _has_a_trend(results, parameter, upper=upper):
        return None
    if _is_natural_limit(results.spec.method, parameter, ends[upper], upper=upper):
        return None
    return (
        f"{subject} is at the {'upper' if upper else 'lower'} edge of what was searched ({extent(entry)}), "
        f"and the complete trials rank higher toward it. Better values may lie "
        f"{'above' if upper else 'below'}: widen it, and run the sweep again with more trials."
    )


def _has_a_trend(results: Results, parameter: Searched, *, upper: bool) -> bool:
    """Whether trials rank higher toward that end, by Kendall's test at 95% for all parameters together."""
    from scipy.stats import kendalltau  # here, since it is slow to import

    first_with: dict[tuple[float, ...], int] = {}
    positions, ranks = [], []
    for rank, number in enumerate(parameter.ranked):
        if (position := parameter.position(number)) is not None:
            # Equal scores share a rank, or a grid's own order would pass for a trend.
            means = results.trials[number].means
            scores = tuple(quantity.rounded(quantity.of(means)) for quantity in results.shown)
            positions.append(position)
            ranks.append(first_with.setdefault(scores, rank))
    found = kendalltau(positions, ranks, alternative="less" if upper else "greater")
    return bool(found.pvalue < 0.025 / len(results.spec.space))


def _is_natural_limit(method: str, parameter: Searched, end: float, *, upper: bool) -> bool:
    if method in BUILT_IN:
        from instaparam_core.training.loading import load_method  # here, since it imports torch

        bounds = load_method(method).Params.model_json_schema()["properties"][parameter.name]
        return bool(end == bounds.get("maximum" if upper else "minimum"))
    # A report never runs a user's code, so the usual limits are assumed: 0 for a weight, 1 for a count,
    # and 1 for a fraction.
    is_count = isinstance(end, int)
    if upper:
        return end == 1 and not is_count and not (isinstance(parameter.entry, Range) and parameter.entry.log)
    return end == 0 or (end == 1 and is_count)


def _positions(parameter: Searched, trials: Sequence[int]) -> list[float]:
    return [position for position in map(parameter.position, trials) if position is not None]
