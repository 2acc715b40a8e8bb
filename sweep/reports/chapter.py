"""All that a report shows of one sweep."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from sweep.confirmation.estimates import summarise
from sweep.outcomes import Confirmation, State
from sweep.reports import search_plots
from sweep.reports.caveats import caveats
from sweep.reports.images import Picture, of_figure
from sweep.reports.importance import Importance, importance
from sweep.reports.portrait import Portrait, portrait
from sweep.reports.searched import Searched, searched_parameters
from sweep.reports.space_warnings import space_warnings
from sweep.reports.verdict import Verdict, verdict
from sweep.results import Results
from sweep.search.sampling import ranking
from sweep.store.records import TrialRecord

_LISTED_TRIALS = 15


@dataclass(frozen=True)
class Effect:
    parameter: Searched
    plot: Picture
    key: list[str]


@dataclass(frozen=True, kw_only=True)
class Chapter:
    label: str
    results: Results
    verdict: Verdict
    warnings: list[str]
    confirmation: Confirmation | None
    trade_off: Picture | None
    close_up: Picture | None
    progress: Picture | None
    parameters: list[Searched]
    importance: Importance
    effects: list[Effect]
    portrait: Portrait | None
    """Of the winner or, without one, of the sweep's first in rank."""
    states: list[tuple[State, int]]
    listed: list[TrialRecord]
    errors: list[tuple[str, list[int]]]
    """Each error with the trials that it ended, the commonest first."""


def chapter(label: str, results: Results) -> Chapter:
    order = results.standings.order
    parameters, shares = searched_parameters(results), importance(results)
    portrayed = results.winner if results.winner is not None else next(iter(order), None)
    leaders = search_plots.close_up(results)
    is_a_search = bool(order) and len(results.trials) > 1
    return Chapter(
        label=label,
        results=results,
        verdict=verdict(results),
        warnings=[*caveats(results), *space_warnings(results, parameters, shares)],
        confirmation=summarise(results.confirmation) if results.confirmation else None,
        trade_off=of_figure(search_plots.trade_off(results, order)) if is_a_search else None,
        close_up=of_figure(search_plots.trade_off(results, leaders)) if leaders else None,
        progress=of_figure(search_plots.progress(results)) if is_a_search else None,
        parameters=parameters,
        importance=shares,
        effects=[
            Effect(p, of_figure(search_plots.against_parameter(results, p)), search_plots.choice_key(p))
            for p in parameters
            if is_a_search and p.ranked
        ],
        portrait=None if portrayed is None else portrait(results, portrayed),
        states=Counter(trial.state for trial in results.trials.values()).most_common(),
        listed=_listed(results),
        errors=_errors(results),
    )


def _listed(results: Results) -> list[TrialRecord]:
    """The first in rank, and the winner and trial 0 wherever they stand."""
    ranked = dict.fromkeys([*ranking(results), *results.trials])
    return [
        results.trials[number]
        for rank, number in enumerate(ranked)
        if rank < _LISTED_TRIALS or number in (results.winner, 0)
    ]


def _errors(results: Results) -> list[tuple[str, list[int]]]:
    trials = defaultdict(list)
    for number, trial in results.trials.items():
        if trial.state == "failed":
            trials[trial.error or "No error was recorded."].append(number)
    return sorted(trials.items(), key=lambda item: -len(item[1]))
