"""A finished run, ready to classify images without its data set."""

from collections.abc import Mapping
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from instaparam_core.data.stream import Normaliser
from instaparam_core.errors import InputError
from instaparam_core.evaluation import classify
from instaparam_core.learner import Learner, StreamInfo
from instaparam_core.randomness import seeded

_BATCH = 100


class TrainedModel:
    learner: Learner
    tasks: list[list[str]]
    """The names of each task's classes."""

    def __init__(
        self,
        method: type[Learner],
        params: Mapping[str, Any],
        seed: int,
        state: Mapping[str, Any],
        device: str,
    ) -> None:
        """`state` is that of a Trainer that has finished."""
        info = StreamInfo(**state["stream_info"])
        with seeded(torch.device(device), seed):
            self.learner = method(
                method.Params.model_validate(dict(params)), info, seed, torch.device(device)
            )
        self.learner.load_state_dict(state["learner"])
        self.learner.task = info.num_tasks - 1
        self._normalise = Normaliser(**state["normaliser"])
        self._names = list(state["class_names"])
        self.tasks = [self._names[a:b] for a, b in pairwise(accumulate(info.classes_per_task, initial=0))]

    def predict(self, images: ArrayLike, task: int | None = None) -> list[str]:
        """The class names of images of shape (count, height, width, channels), on the scale of the data set.

        `task` indexes `tasks`. Without it, all classes compete.
        """
        channels, height, width = self.learner.stream_info.image_shape
        pixels = np.asarray(images, dtype=np.float32)
        if pixels.ndim == 3 and channels == 1:
            pixels = pixels[..., None]
        if pixels.shape[1:] != (height, width, channels):
            raise InputError(
                f"images must have shape (count, {height}, {width}, {channels}), not {pixels.shape}."
            )
        if task is not None and not 0 <= task < len(self.tasks):
            raise InputError(f"task must be from 0 to {len(self.tasks) - 1}, not {task}.")
        return [
            self._names[label]
            for start in range(0, len(pixels), _BATCH)
            for label in classify(
                self.learner, self._normalise(pixels[start : start + _BATCH]), task, len(self.tasks)
            )
        ]
