"""Gives a data set the tasks that its examples are numbered with."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from instaparam_core.data.dataset import Dataset, Labels
from instaparam_core.data.sources.checks import listing
from instaparam_core.data.sources.labels import as_text
from instaparam_core.errors import InputError


def in_counting_order(name: str) -> list[int | str]:
    """A key under which task2 comes before task10."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


def with_tasks(dataset: Dataset, t_train: NDArray[Any], t_test: NDArray[Any] | None) -> Dataset:
    """One number for all examples, as some libraries give by default, says nothing about tasks."""
    written = _one_each("t_train", t_train, len(dataset.y_train))
    names = sorted(sorted(set(written)), key=in_counting_order)
    if len(names) == 1:
        return dataset
    number = {name: place for place, name in enumerate(names)}
    train = np.array([number[name] for name in written], dtype=np.int64)
    if t_test is None:
        return replace(dataset, t_train=train, t_test=_by_class(dataset, train))
    written = _one_each("t_test", t_test, len(dataset.y_test))
    if unmatched := set(written) ^ set(names):
        raise InputError(f"task {listing(sorted(unmatched))} has examples in one split only. Add some.")
    test = np.array([number[name] for name in written], dtype=np.int64)
    pairs = [
        set(zip(t.tolist(), y.tolist(), strict=True))
        for t, y in ((test, dataset.y_test), (train, dataset.y_train))
    ]
    if unlearned := sorted(pairs[0] - pairs[1]):
        task, label = unlearned[0]
        raise InputError(
            f"task {names[task]} has test examples of class {dataset.class_names[label]}, but no others."
        )
    return replace(dataset, t_train=train, t_test=test)


def _one_each(name: str, tasks: NDArray[Any], count: int) -> list[str]:
    if tasks.size != count:
        raise InputError(f"{name} has shape {tasks.shape}. Give one task for each of the {count:,} examples.")
    return as_text(name, tasks, "task")


def _by_class(dataset: Dataset, t_train: Labels) -> Labels:
    task_of_class = np.zeros(len(dataset.class_names), dtype=np.int64)
    task_of_class[dataset.y_train] = t_train
    if (task_of_class[dataset.y_train] != t_train).any():
        raise InputError("its tasks share classes, so the test examples need theirs too. Add t_test.")
    return task_of_class[dataset.y_test]
