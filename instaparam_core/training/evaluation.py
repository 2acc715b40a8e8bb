"""Asks a learner about held-out images."""

import numpy as np
import torch
from torch import Tensor

from instaparam_core.data.dataset import Labels
from instaparam_core.errors import DivergedError
from instaparam_core.learner import Learner
from instaparam_core.measurements import SAMPLES_PER_TASK, Routes
from instaparam_core.scenarios.stream import Split, TaskStream


@torch.no_grad()
def classify(learner: Learner, x: Tensor, task: int | None, tasks_seen: int) -> Labels:
    """The most likely label among the classes of `task`, or of all tasks seen when it is None."""
    info = learner.stream_info
    logits = learner.predict(x.to(learner.device), task)
    if logits.shape != (len(x), info.num_classes):
        raise ValueError(
            f"{type(learner).__name__}.predict must give logits over all classes, of shape "
            f"{(len(x), info.num_classes)}, but gave {tuple(logits.shape)}"
        )
    first = 0 if task is None else sum(info.classes_per_task[:task])
    last = sum(info.classes_per_task[: tasks_seen if task is None else task + 1])
    highest, labels = logits[:, first:last].max(dim=1)
    if not highest.isfinite().all():
        raise DivergedError(f"the predictions are not finite in task {tasks_seen}")
    return (labels + first).cpu().numpy()


def predictions(learner: Learner, stream: TaskStream, split: Split, tasks_seen: int) -> list[Labels]:
    """For each task seen, the predicted labels of its held-out images. No true label is read."""

    def of_task(task: int) -> Labels:
        known = task if stream.info.task_known else None
        batches = map(stream.normalise, stream.held_out_images(split, task))
        return np.concatenate([classify(learner, x, known, tasks_seen) for x in batches])

    return [of_task(task) for task in range(tasks_seen)]


def accuracies(stream: TaskStream, split: Split, predicted: list[Labels]) -> list[float]:
    """A row of the accuracy matrix."""
    return [float(np.mean(labels == stream.held_out_labels(split, t))) for t, labels in enumerate(predicted)]


@torch.no_grad()
def routes(learner: Learner, stream: TaskStream) -> list[Routes]:
    """How each task's sample images are routed. Empty for a learner that does not route."""
    found = []
    for task in range(stream.info.num_tasks):
        x = stream.normalise(stream.samples(task, SAMPLES_PER_TASK)).to(learner.device)
        if not len(x) or (routed := learner.architectures(x, task)) is None:
            return []
        probabilities, picked = (tensor.cpu().double().numpy() for tensor in routed)
        mean, share = (values.mean(axis=0).round(5).tolist() for values in (probabilities, picked))
        texts = [" ".join("".join(str(int(bit)) for bit in layer) for layer in image) for image in picked]
        found.append(Routes(mean_probability=mean, share_picked=share, architectures=texts))
    return found
