"""A comparison's plot: each method's test accuracy on the tasks so far, with a panel for each setting."""

import math
from statistics import fmean

from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from sweep.messages import shown_tasks
from sweep.reports.pictures import LEGEND, blank_figure, place, plain
from sweep.results.compared import Cell, ComparedSweeps
from sweep.results.comparison import estimate
from sweep.results.quantities import ACCURACY

_PANELS_A_ROW, _WIDTH, _HEIGHT = 3, 3.4, 3.0  # inches
_MARKERS = "osD^vPX"


def accuracy_curves(compared: ComparedSweeps) -> Figure:
    methods, settings = compared.methods, compared.settings
    across, down = min(len(settings), _PANELS_A_ROW), math.ceil(len(settings) / _PANELS_A_ROW)
    width, columns = max(_WIDTH, 5 / across), 3 if across == 1 else 5
    below = 0.2 + 0.2 * math.ceil(len(methods) / columns)
    figure = blank_figure(across * width + 0.1, down * _HEIGHT + below)
    lines: dict[str, Line2D] = {}
    for index, setting in enumerate(settings):
        row, column = divmod(index, across)
        corner = (column * width + 0.65, below + (down - 1 - row) * _HEIGHT + 0.45)
        axes = plain(place(figure, *corner, width - 0.75, _HEIGHT - 0.8))
        axes.set(xlabel="tasks learned", ylabel="test accuracy so far (%)")
        axes.set_title(setting or "", loc="left", fontsize=10, parse_math=False)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        for cell in compared.cells:
            if cell.record.setting == setting and cell.test:
                lines[cell.record.method] = _draw(axes, cell, methods.index(cell.record.method))
    if lines:
        for text in figure.legend(list(lines.values()), list(lines), ncols=columns, **LEGEND).get_texts():
            text.set_parse_math(False)
    return figure


def _draw(axes: Axes, cell: Cell, place_in_table: int) -> Line2D:
    """The mean over seeds, in its 95% band. An upper bound has only its final accuracy."""
    assert cell.contender is not None
    assert cell.test is not None
    if cell.is_upper_bound:
        return axes.axhline(
            100 * cell.test.average_accuracy.mean, color="#586472", linestyle="--", linewidth=1
        )
    runs, colour = (
        [run.test for run in cell.contender.runs if run.test],
        colormaps["tab10"](place_in_table % 10),
    )
    first = runs[0].first_scored_task
    tasks = range(first, len(runs[0].accuracy_matrix) + 1)
    found = [estimate(ACCURACY, [fmean(r.accuracy_matrix[t - 1][first - 1 :]) for r in runs]) for t in tasks]
    mean, low, high = ([100 * getattr(point, part) for point in found] for part in ("mean", "low", "high"))
    axes.fill_between(tasks, low, high, color=colour, alpha=0.15, linewidth=0)
    marker = _MARKERS[place_in_table % len(_MARKERS)]
    marked = [task - 1 for task in shown_tasks(len(tasks))]
    return axes.plot(tasks, mean, color=colour, marker=marker, markevery=marked, markersize=4, linewidth=1.3)[
        0
    ]
