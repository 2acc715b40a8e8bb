"""Pictures of one run. They are Figures of their own, not pyplot's, so any thread may draw them."""

import numpy as np
from matplotlib.figure import Figure

from instaparam_core.measurements import Routes
from instaparam_core.metrics import Matrix


def accuracy_matrix(matrix: Matrix, split: str) -> Figure:
    tasks = len(matrix)
    cells = 100 * np.array([row + [np.nan] * (tasks - len(row)) for row in matrix])
    figure = Figure(figsize=(5, 4))
    axes = figure.subplots()
    figure.colorbar(axes.imshow(cells, vmin=0, vmax=100, extent=(0.5, tasks + 0.5, tasks + 0.5, 0.5)))
    axes.set(title=f"{split} accuracy (%)", xlabel="on task", ylabel="after task")
    return figure


def architectures(routes: list[Routes]) -> Figure:
    figure = Figure(figsize=(2 * len(routes), 2))
    for axes, task in zip(figure.subplots(1, len(routes), squeeze=False)[0], routes, strict=True):
        axes.imshow(task.mean_probability)
    return figure
