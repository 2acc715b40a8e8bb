"""Each task's accuracy in the course of one run."""

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from instaparam_core.measurements import Measurements
from sweep.pictures import blank_figure, place

_LEGEND_COLUMNS = 5


def accuracy_during_training(measured: Measurements) -> Figure:
    """By batch under `evaluate_every`. Otherwise the matrix's rows are all there is."""
    points = [(point.batch, point.accuracies) for point in measured.curve]
    points = points or list(enumerate(measured.validation, start=1))
    tasks = len(points[-1][1])
    legend = 0.2 * np.ceil(tasks / _LEGEND_COLUMNS)
    figure = blank_figure(4.8, 3.8 + legend)
    axes = place(figure, 0.7, 0.75 + legend, 3.95, 2.9)

    colours = (
        colormaps["tab10"](range(tasks)) if tasks <= 10 else colormaps["turbo"](np.linspace(0, 1, tasks))
    )
    for task, colour in enumerate(colours):
        line = [(at, 100 * row[task]) for at, row in points if task < len(row)]
        # A mark on each point shows that nothing was measured in between.
        marker = "o" if len(line) == 1 or not measured.curve else ""
        axes.plot(
            *zip(*line, strict=True), color=colour, lw=1.4, marker=marker, ms=4, label=f"task {task + 1}"
        )
    if measured.curve:
        ends = {len(row): at for at, row in points}
        for end in list(ends.values())[:-1]:
            axes.axvline(end, color="#98a2ad", lw=0.8, ls=":")

    axes.xaxis.set_major_locator(MaxNLocator(6 if measured.curve else 10, integer=True, steps=[1, 2, 5, 10]))
    axes.set(
        xlabel="batches seen" if measured.curve else "after learning task", ylabel="validation accuracy (%)"
    )
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=9)
    axes.ticklabel_format(useOffset=False)
    axes.grid(axis="y", color="#eceff2")
    figure.legend(
        loc="lower center",
        ncols=_LEGEND_COLUMNS,
        frameon=False,
        fontsize=8.5,
        columnspacing=1,
        handlelength=1.2,
    )
    return figure
