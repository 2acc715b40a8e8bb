"""The HTML report: gathers what each sweep's section shows, and fills the templates."""

from collections import defaultdict
from collections.abc import Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from sweep.messages import MISSING, MOST_TASKS, counted, percent, size
from sweep.reports import search_plots
from sweep.reports.caveats import caveats, space_warnings
from sweep.reports.curves import accuracy_curves
from sweep.reports.first_round import first_round
from sweep.reports.images import of_figure
from sweep.reports.importance import importance
from sweep.reports.searched import searched_parameters
from sweep.reports.side_by_side import labelled, side_by_side
from sweep.reports.winner import Winner
from sweep.results import Results, confirmation_of, confirmed_quantities, interval, verdict_of
from sweep.results.compared import Compared
from sweep.results.estimates import has_no_width
from sweep.results.paper import paper_tables, warnings_of
from sweep.results.quantities import HEADLINE, METRICS, defined_in, with_goal
from sweep.results.table import Bold
from sweep.results.trials import TrialResult
from sweep.results.wording import cpu_time, data_name, extent, setting, stream_settings

_LISTED_TRIALS = 15
_TEMPLATES = Environment(
    loader=PackageLoader("sweep.reports"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {
    write.__name__: write for write in (counted, cpu_time, data_name, extent, percent, setting, size)
}
_TEMPLATES.tests["bold"] = lambda cell: isinstance(cell, Bold)
_TEMPLATES.globals.update(
    MISSING=MISSING,
    MOST_TASKS=MOST_TASKS,
    HEADLINE=HEADLINE,
    has_no_width=has_no_width,
    interval=interval,
    stream_settings=stream_settings,
)


def report_html(sweeps: Sequence[Results]) -> str:
    """A page with no scripts and no outside requests. Several sweeps are compared, then shown one by one."""
    by_label = labelled(sweeps)
    return _TEMPLATES.get_template("page.html.jinja").render(
        several=side_by_side(by_label) if len(by_label) > 1 else None,
        comparison=None,
        sections=[_Section(label, results) for label, results in by_label.items()],
    )


def comparison_html(compared: Compared) -> str:
    """The tables of a comparison, and then its sweeps one by one."""
    comparison = {
        "name": compared.record.name,
        "tables": paper_tables(compared),
        "warnings": [f"Warning: {warning}" for warning in warnings_of(compared)],
        "curves": of_figure(accuracy_curves(compared)) if any(cell.test for cell in compared.cells) else None,
    }
    sections = [_Section(label, results) for label, results in labelled(compared.sweeps).items()]
    return _TEMPLATES.get_template("page.html.jinja").render(
        several=None, comparison=comparison, sections=sections
    )


class _Section:
    """All that the templates show of one sweep."""

    def __init__(self, label: str, results: Results) -> None:
        order = results.standings.order
        self.label, self.results = label, results
        self.verdict, self.confirmation = verdict_of(results), confirmation_of(results)
        self.confirmed_quantities = confirmed_quantities(results.confirmation) if results.confirmation else []
        means = [trial.means for trial in results.complete.values()]
        self.quantities = defined_in(with_goal(METRICS, results.spec.objective), means)
        self.beside_accuracy = search_plots.beside_accuracy(results)
        self.first_round = first_round(results)
        compared = self.first_round or results
        self.parameters, self.importance = searched_parameters(results), importance(results)
        self.warnings = [*caveats(results), *space_warnings(results, self.importance)]
        self.listed, self.errors = _listed(results), _errors(results)
        shown = results.winner if results.winner is not None else next(iter(order), None)
        self.winner = None if shown is None else Winner(results, shown)

        is_a_search, leaders = bool(order) and len(results.trials) > 1, search_plots.close_up(results)
        self.trade_off = of_figure(search_plots.trade_off(results, order)) if is_a_search else None
        self.close_up = of_figure(search_plots.trade_off(results, leaders)) if leaders else None
        self.progress = of_figure(search_plots.progress(results)) if is_a_search else None
        self.effects = [
            (p, of_figure(search_plots.against_parameter(compared, p)), search_plots.choice_key(p))
            for p in searched_parameters(compared)
            if is_a_search and p.ranked
        ]


def _listed(results: Results) -> list[TrialResult]:
    """The first in rank, and the winner and trial 0 wherever they stand."""
    ranked = dict.fromkeys([*results.ranking, *results.trials])
    return [
        results.trials[number]
        for rank, number in enumerate(ranked)
        if rank < _LISTED_TRIALS or number in (results.winner, 0)
    ]


def _errors(results: Results) -> list[tuple[str, list[int]]]:
    """Each error with the trials that it ended, the commonest first."""
    trials = defaultdict(list)
    for number, trial in results.trials.items():
        if trial.state == "failed":
            trials[trial.error or "No error was recorded."].append(number)
    return sorted(trials.items(), key=lambda item: -len(item[1]))
