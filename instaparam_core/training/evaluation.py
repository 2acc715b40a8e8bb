"""Asks a learner about held-out images."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from instaparam_core.data.dataset import Labels
from instaparam_core.errors import DivergedError
from instaparam_core.learner import Learner
from instaparam_core.measurements import SAMPLES_PER_TASK, Measurements, Routes, Split
from instaparam_core.metrics import Look, Looks
from instaparam_core.scenarios.stream import TaskStream

Kind = Look | Literal["row"]


class Prediction(NamedTuple):
    """The labels predicted for one task's held-out images, for a row of the matrix or for another look."""

    kind: Kind
    task: int
    labels: Labels


def classify(learner: Learner, x: Tensor, task: int | None, tasks_seen: int) -> Labels:
    """The most likely label among the classes of `task`, or of all tasks seen when it is None."""
    return _most_likely(learner, _logits(learner, x, task), task, tasks_seen)


def predictions(
    learner: Learner, stream: TaskStream, split: Split, kind: Kind, tasks: range, tasks_seen: int
) -> list[Prediction]:
    """No true label is read. The last row of a class-incremental run is also read with the task known."""
    info, found = stream.info, []
    told = info.task_known or kind in ("untrained", "ahead")  # an unseen class could not win among all
    for task in tasks:
        known = task if told else None
        batches = [_logits(learner, stream.normalise(x), known) for x in stream.held_out_images(split, task)]
        readings: dict[Kind, int | None] = {kind: known}
        if kind == "row" and not told and len(tasks) == info.num_tasks:
            readings["task_known"] = task
        logits = torch.cat(batches)
        for reading, among in readings.items():
            labels = _most_likely(learner, logits, among, tasks_seen, checked=reading in ("row", "within"))
            found.append(Prediction(reading, task, labels.astype(np.min_scalar_type(-info.num_classes))))
    return found


def add_accuracies(
    measured: Measurements, stream: TaskStream, split: Split, predicted: Iterable[Prediction]
) -> None:
    """Compares predictions with the true labels, in the order in which they were made."""
    matrix, looks = getattr(measured, split), measured.looks.setdefault(split, Looks())
    for kind, task, labels in predicted:
        accuracy = float(np.mean(labels == stream.held_out_labels(split, task)))
        if kind != "row":
            looks.add(kind, task, accuracy)
        elif task:
            matrix[-1].append(accuracy)
        else:
            matrix.append([accuracy])


@torch.no_grad()
def _logits(learner: Learner, x: Tensor, task: int | None) -> Tensor:
    logits, shape = learner.predict(x.to(learner.device), task), (len(x), learner.stream_info.num_classes)
    if logits.shape != shape:
        raise ValueError(
            f"{type(learner).__name__}.predict must give logits over all classes, of shape "
            f"{shape}, but gave {tuple(logits.shape)}"
        )
    return logits.detach().clone()  # a learner may write its next answer into the same tensor


def _most_likely(
    learner: Learner, logits: Tensor, task: int | None, tasks_seen: int, *, checked: bool = True
) -> Labels:
    sizes = learner.stream_info.classes_per_task
    first, last = (
        (0, sum(sizes[:tasks_seen])) if task is None else (sum(sizes[:task]), sum(sizes[: task + 1]))
    )
    highest, labels = logits[:, first:last].max(dim=1)
    if checked and not highest.isfinite().all():
        raise DivergedError(f"the predictions are not finite in task {tasks_seen}")
    return (labels + first).cpu().numpy()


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
