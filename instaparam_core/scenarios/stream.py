"""Serves a data set to a learner: task after task, batch after batch, each image once."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from instaparam_core.config import DataConfig, Protocol
from instaparam_core.data.dataset import Dataset, Images, Labels
from instaparam_core.errors import InputError
from instaparam_core.learner import Batches
from instaparam_core.measurements import Split
from instaparam_core.scenarios.splits import Indices, shuffle_and_blur, split_into_tasks
from instaparam_core.stream_info import StreamInfo

_NORMALISER_IMAGES = 1000
_EVALUATION_PIXELS = 50 * 32 * 32  # a larger batch is hardly faster, and sets the peak of a trial's memory


@dataclass(frozen=True)
class Normaliser:
    """Turns stored images (count, height, width, channels) into a learner's input."""

    mean: Tensor
    std: Tensor

    @classmethod
    def fit(cls, images: Images) -> Self:
        pixels = images.reshape(-1, images.shape[-1])
        mean, std = (statistic(pixels, axis=0, dtype=np.float64) for statistic in (np.mean, np.std))
        std = np.where(std == 0, 1.0, std)
        return cls(*(torch.tensor(values, dtype=torch.float32).view(-1, 1, 1) for values in (mean, std)))

    def __call__(self, images: Images) -> Tensor:
        channels_first = np.array(images.transpose(0, 3, 1, 2), dtype=np.float32, order="C")
        return torch.from_numpy(channels_first).sub_(self.mean).div_(self.std)


def _black_and_white(images: Images) -> tuple[float, float]:
    """Floats may be on any scale. Unless they fit into 0 to 1, it is taken from the images."""
    if images.dtype == np.uint8:
        return 0.0, 255.0
    return min(float(images.min()), 0.0), max(float(images.max()), 1.0)


class TaskStream:
    """The tasks of one run. Labels are renumbered in the order in which their classes arrive.

    `limit` keeps only the first tasks; nothing of the others is read. No image is copied until
    its batch is served, so any number of streams can share one data set.
    """

    def __init__(
        self, dataset: Dataset, config: DataConfig, protocol: Protocol, seed: int, limit: int | None = None
    ) -> None:
        self.dataset = dataset
        self.protocol = protocol
        self.tasks = split_into_tasks(dataset, config)[:limit]
        if protocol.pretrain_epochs and len(self.tasks) < 2:
            raise InputError(
                "protocol.pretrain_epochs: pre-training takes task 1, so data.tasks must be 2 or more."
            )

        order = np.concatenate([task.classes for task in self.tasks])
        self.class_names = tuple(dataset.class_names[label] for label in order)
        self._renumber = np.full(len(dataset.class_names), -1)
        self._renumber[order] = np.arange(len(order))

        streams = [task.train for task in self.tasks]
        offline = protocol.first_scored_task - 1
        self._streams = streams[:offline] + shuffle_and_blur(streams[offline:], config.blur, seed)
        # Statistics of the first task alone: an online learner cannot know those of the others.
        first = dataset.x_train[self.tasks[0].train[:_NORMALISER_IMAGES]]
        self.normalise = Normaliser.fit(first)
        black, white = _black_and_white(first)

        height, width, channels = dataset.x_train.shape[1:]
        self.info = StreamInfo(
            image_shape=(channels, height, width),
            classes_per_task=tuple(len(task.classes) for task in self.tasks),
            batches_per_task=tuple(math.ceil(len(s) / protocol.batch_size) for s in self._streams),
            task_known=protocol.task_known,
            pixel_mean=tuple(((self.normalise.mean.flatten() - black) / (white - black)).tolist()),
            pixel_std=tuple((self.normalise.std.flatten() / (white - black)).tolist()),
        )

    def batches(self, task: int) -> Batches:
        """The one pass over a task."""
        return self._serve(self._streams[task], self.protocol.batch_size)

    def all_batches(self) -> Batches:
        """One pass over all tasks at once, shuffled by torch's global generator."""
        images = np.concatenate(self._streams)
        return self._serve(images[torch.randperm(len(images)).numpy()], self.protocol.batch_size)

    def pretraining_epoch(self, batch_size: int) -> Batches:
        """A pass over the first task, shuffled by torch's global generator."""
        images = self.tasks[0].train
        return self._serve(images[torch.randperm(len(images)).numpy()], batch_size)

    def held_out_images(self, split: Split, task: int) -> list[Images]:
        """A task's validation or test images, in batches of a size that suits evaluation."""
        images = self.dataset.x_test if split == "test" else self.dataset.x_train
        indices: Indices = getattr(self.tasks[task], split)
        size = max(1, _EVALUATION_PIXELS // math.prod(images.shape[1:3]))
        return [images[indices[start : start + size]] for start in range(0, len(indices), size)]

    def held_out_labels(self, split: Split, task: int) -> Labels:
        labels = self.dataset.y_test if split == "test" else self.dataset.y_train
        indices: Indices = getattr(self.tasks[task], split)
        return self._renumber[labels[indices]]

    def samples(self, task: int, count: int) -> Images:
        """A few of a task's validation images, to be shown in pictures."""
        return self.dataset.x_train[self.tasks[task].validation[:count]]

    def _serve(self, indices: Indices, batch_size: int) -> Batches:
        for start in range(0, len(indices), batch_size):
            batch = indices[start : start + batch_size]
            labels = self._renumber[self.dataset.y_train[batch]]
            yield self.normalise(self.dataset.x_train[batch]), torch.from_numpy(labels)
