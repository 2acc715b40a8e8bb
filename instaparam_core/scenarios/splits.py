"""Decides which images belong to which task and split. Works on indices, and needs no torch.

numpy's RandomState is used throughout because its stream, unlike Generator's, is the same in every release.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from instaparam_core.config import DataConfig
from instaparam_core.data.dataset import Dataset
from instaparam_core.errors import InputError

Indices = NDArray[np.int64]


@dataclass(frozen=True, kw_only=True)
class Task:
    """One task. `train` and `validation` index the training images, and `test` the test images."""

    classes: Indices
    train: Indices
    validation: Indices
    test: Indices


def split_into_tasks(dataset: Dataset, config: DataConfig) -> list[Task]:
    """The same for every seed. Earlier tasks take one class more when the classes do not divide evenly."""
    count = len(dataset.class_names)
    if config.tasks > count // 2:
        raise InputError(
            f"data.tasks: {count} classes do not fill {config.tasks} tasks, since a task needs two to tell "
            f"apart. Set data.tasks to {max(count // 2, 1)} or less."
        )
    order = np.arange(count)
    if config.class_order_seed is not None:
        np.random.RandomState(config.class_order_seed).shuffle(order)

    tasks = []
    for classes in np.array_split(order, config.tasks):
        train, validation = zip(*(_hold_out(dataset, c, config.validation) for c in classes), strict=True)
        stream = _interleave(train)[: config.samples_per_task]
        test = np.flatnonzero(np.isin(dataset.y_test, classes))
        tasks.append(Task(classes=classes, train=stream, validation=_interleave(validation), test=test))
    return tasks


def shuffle_and_blur(streams: list[Indices], blur: float, seed: int) -> list[Indices]:
    """Shuffles each task's stream, after pooling `blur` of each and splitting the pool among them again."""
    generators = [np.random.RandomState([seed, 0, task]) for task in range(len(streams))]
    streams = [generator.permutation(s) for generator, s in zip(generators, streams, strict=True)]
    if not blur or not streams:
        return streams
    shares = [round(blur * len(stream)) for stream in streams]
    pool = np.concatenate([stream[:share] for stream, share in zip(streams, shares, strict=True)])
    mixed = np.split(np.random.RandomState([seed, 1]).permutation(pool), np.cumsum(shares)[:-1])
    return [
        generator.permutation(np.concatenate([part, stream[len(part) :]]))
        for generator, part, stream in zip(generators, mixed, streams, strict=True)
    ]


def _hold_out(dataset: Dataset, label: int, fraction: float) -> tuple[Indices, Indices]:
    images = np.random.RandomState(label).permutation(np.flatnonzero(dataset.y_train == label))
    held = max(1, round(fraction * len(images))) if fraction else 0
    if held >= len(images):
        raise InputError(
            f"data.validation: holding out {fraction:g} of class {dataset.class_names[label]!r} leaves none "
            f"of its {len(images)} image(s) to train on. Add images, or lower data.validation."
        )
    return images[held:], images[:held]


def _interleave(classes: tuple[Indices, ...]) -> Indices:
    """Merges the classes so that every prefix holds them in proportion."""
    position = np.concatenate([(np.arange(len(images)) + 0.5) / max(len(images), 1) for images in classes])
    return np.concatenate(classes)[np.argsort(position, kind="stable")]
