"""Decides which training images are held out for validation. Copies of an image stay on one side."""

import numpy as np
from numpy.typing import NDArray

from instaparam_core.data.dataset import Dataset, Labels
from instaparam_core.errors import InputError

Indices = NDArray[np.int64]


class Holdout:
    """Holds out `fraction` of the distinct images of each class in each task.

    `tasks` has each image's task, or is None if all images of a class are split together. Images with equal
    pixels are copies, whatever their labels and tasks are. Every class takes part in the decision, also
    one that the stream does not reach, so that the split does not depend on the stream's order or length.
    """

    def __init__(self, dataset: Dataset, fraction: float, tasks: Labels | None) -> None:
        self._names, self._fraction = dataset.class_names, fraction
        _, self._image_of, counts = np.unique(dataset.train_digests, return_inverse=True, return_counts=True)
        self._rows = _shuffled_classes(dataset.y_train, tasks)
        self._held = np.zeros(len(counts), dtype=bool)
        decided = np.zeros(len(counts), dtype=bool)
        for rows in self._rows.values() if fraction else ():
            images = self._image_of[self._without_repeats(rows)]
            wanted = self._share_of(len(rows))
            if (counts[self._image_of[rows[:wanted]]] > 1).any():  # otherwise the copies are all trained on
                wanted = self._share_of(len(images))
            # An image that an earlier class or task also has stays on the side that it was given there.
            lacking = max(0, wanted - int(self._held[images].sum()))
            self._held[images[~decided[images]][:lacking]] = True
            if len(images) > 1 and not self._held[images].any():
                self._held[images[0]] = True
            decided[images] = True

    def split(self, label: int, task: int = 0) -> tuple[Indices, Indices]:
        """A class's training and validation images. Copies of a held-out image count as one."""
        rows = self._rows.get((task, label), np.zeros(0, dtype=np.int64))
        held = self._held[self._image_of[rows]]
        if held.all() or (self._fraction and not held.any()):
            distinct = len(self._without_repeats(rows))
            copies = f", which are copies of {distinct:,}," if distinct < len(rows) else ""
            raise InputError(
                f"data.validation: holding out {self._fraction:g} of class {self._names[label]!r} leaves "
                f"none of its {len(rows)} image(s){copies} to train on. "
                "Add other images, or lower data.validation."
            )
        return rows[~held], self._without_repeats(rows[held])

    def _share_of(self, count: int) -> int:
        return max(1, round(self._fraction * count))

    def _without_repeats(self, rows: Indices) -> Indices:
        """Keeps each image's lowest row, since its first place in a shuffle would favour repeated images."""
        ascending = np.argsort(rows)
        _, first = np.unique(self._image_of[rows[ascending]], return_index=True)
        return rows[np.sort(ascending[first])]


def _shuffled_classes(labels: Labels, tasks: Labels | None) -> dict[tuple[int, int], Indices]:
    """The rows of each task and label, in an order that depends on nothing else."""
    tasks = np.zeros_like(labels) if tasks is None else tasks
    order = np.lexsort((labels, tasks))
    starts = np.flatnonzero(np.diff(labels[order]) | np.diff(tasks[order])) + 1
    return {
        (int(tasks[rows[0]]), int(labels[rows[0]])): np.random.RandomState(labels[rows[0]]).permutation(rows)
        for rows in np.split(order, starts)
    }
