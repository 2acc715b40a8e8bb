"""A finished run, ready to classify images without its data set."""

from collections.abc import Mapping
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from instaparam_core.errors import InputError
from instaparam_core.learner import Learner, StreamInfo
from instaparam_core.scenarios.stream import Normaliser
from instaparam_core.training.evaluation import classify
from instaparam_core.training.randomness import seeded

_BATCH = 100


class TrainedModel:
    """What `sweep.load_model` returns: the restored `learner`, and in `tasks` each task's class names."""

    def __init__(self, method: type[Learner], weights: Mapping[str, Any], device: torch.device) -> None:
        """`weights` holds a run's `params` and `seed`, and as `state` that of its finished Trainer."""
        state, params = weights["state"], method.Params.model_validate(weights["params"])
        info = StreamInfo(**state["stream_info"])
        with seeded(device, weights["seed"]):
            self.learner = method(params, info, weights["seed"], device)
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
        batches = (self._normalise(pixels[start : start + _BATCH]) for start in range(0, len(pixels), _BATCH))
        return [
            self._names[label] for x in batches for label in classify(self.learner, x, task, len(self.tasks))
        ]
