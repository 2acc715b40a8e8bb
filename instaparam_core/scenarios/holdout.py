"""Decides which training images are held out for validation. Copies and groups stay on one side."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from instaparam_core.data.dataset import Dataset, Labels
from instaparam_core.errors import InputError
from instaparam_core.scenarios.groups import held_groups

Indices = NDArray[np.int64]


class Holdout:
    """Holds out the data's own validation split, or else `fraction` of each class in each task.

    `tasks` has each image's task, or is None if all images of a class are split together. Images with equal
    pixels are copies, whatever their labels and tasks are. Every class takes part in the decision, also
    one that the stream does not reach, so that the split does not depend on the stream's order or length.
    """

    def __init__(self, dataset: Dataset, fraction: float | Literal["given"], tasks: Labels | None) -> None:
        if fraction == "given" and not dataset.own_validation:
            raise InputError(
                "data.validation: given needs a validation split beside the test data, such as a folder val "
                "or the arrays x_val and y_val. Add one, or set a fraction such as 0.1."
            )
        self._dataset = dataset
        self._fraction = 0.0 if fraction == "given" else fraction
        self._image_of = np.unique(dataset.train_digests, return_inverse=True)[1]
        self._rows = _shuffled_classes(dataset.y_train, tasks)
        if dataset.own_validation or not self._fraction:
            self._held = np.arange(len(dataset.y_train)) >= dataset.training_rows
        elif dataset.g_train is None:
            self._held = self._held_images()[self._image_of]
        else:
            self._held = held_groups(dataset.g_train, self._image_of, [*self._rows.values()], self._fraction)

    def split(self, label: int, task: int = 0) -> tuple[Indices, Indices]:
        """A class's training and validation images. Copies of an image that we hold out count as one."""
        rows = self._rows.get((task, label), np.zeros(0, dtype=np.int64))
        held = self._held[rows]
        if self._dataset.own_validation:
            return rows[~held], rows[held]
        if held.all() or (self._fraction and not held.any()):
            raise InputError(f"data.validation: {self._why_not(rows, self._dataset.class_names[label])}")
        return rows[~held], self._without_repeats(rows[held])

    def _why_not(self, rows: Indices, name: str) -> str:
        if self._dataset.g_train is not None:
            groups = len(np.unique(self._dataset.g_train[rows]))
            return (
                f"class {name!r} lies in {groups:,} group(s), and none can be held out so that each class "
                "keeps one to train on. Add groups, or give a validation split of your own. If g_train or "
                "the column `group` means something else, rename it."
            )
        distinct = len(self._without_repeats(rows))
        noun = self._dataset.noun
        copies = f", which are copies of {distinct:,}," if distinct < len(rows) else ""
        return (
            f"holding out {self._fraction:g} of class {name!r} leaves none of its {len(rows)} {noun}(s)"
            f"{copies} to train on. Add other {noun}s, or lower data.validation."
        )

    def _held_images(self) -> NDArray[np.bool_]:
        """A mark for each distinct image."""
        counts = np.bincount(self._image_of)
        held, decided = np.zeros((2, len(counts)), dtype=bool)
        for rows in self._rows.values():
            images = self._image_of[self._without_repeats(rows)]
            wanted = self._share_of(len(rows))
            if (counts[self._image_of[rows[:wanted]]] > 1).any():  # otherwise the copies are all trained on
                wanted = self._share_of(len(images))
            # An image that an earlier class or task also has stays on the side that it was given there.
            lacking = max(0, wanted - int(held[images].sum()))
            held[images[~decided[images]][:lacking]] = True
            if len(images) > 1 and not held[images].any():
                held[images[0]] = True
            decided[images] = True
        return np.asarray(held)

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
