"""Gives a data set the tasks that its examples are numbered with."""

import re
from collections.abc import Mapping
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


def with_tasks(dataset: Dataset, given: Mapping[str, NDArray[Any]]) -> Dataset:
    """`given` has them by split. One number for all examples, as some libraries give, says nothing."""
    y_train, y_val = np.split(dataset.y_train, [dataset.training_rows])
    written = _one_each("t_train", given["train"], len(y_train))
    names = sorted(sorted(set(written)), key=in_counting_order)
    if len(names) == 1:
        return dataset
    number = {name: place for place, name in enumerate(names)}
    train = np.array([number[name] for name in written], dtype=np.int64)
    learned = set(zip(train.tolist(), y_train.tolist(), strict=True))

    def held_out(split: str, examples: str, labels: Labels) -> Labels:
        if split not in given:
            task_of_class = np.zeros(len(dataset.class_names), dtype=np.int64)
            task_of_class[y_train] = train
            if (task_of_class[y_train] != train).any():
                raise InputError(
                    f"its tasks share classes, so the {examples} need theirs too. Add t_{split}."
                )
            return task_of_class[labels]
        written = _one_each(f"t_{split}", given[split], len(labels))
        if unmatched := set(written) ^ set(names):
            raise InputError(
                f"task {listing(sorted(unmatched))} has examples in one split only, of train and {split}. "
                "Add some."
            )
        tasks = [number[name] for name in written]
        if unlearned := sorted(set(zip(tasks, labels.tolist(), strict=True)) - learned):
            task, label = unlearned[0]
            raise InputError(
                f"task {names[task]} has {examples} of class {dataset.class_names[label]}, but no others."
            )
        return np.array(tasks, dtype=np.int64)

    test = held_out("test", "test examples", dataset.y_test)
    validation = held_out("val", "validation examples", y_val) if len(y_val) else train[:0]
    return replace(dataset, t_train=np.concatenate([train, validation]), t_test=test)


def _one_each(name: str, tasks: NDArray[Any], count: int) -> list[str]:
    if tasks.size != count:
        raise InputError(f"{name} has shape {tasks.shape}. Give one task for each of the {count:,} examples.")
    return as_text(name, tasks, "task")
