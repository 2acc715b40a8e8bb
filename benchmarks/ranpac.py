"""`ranpac` beside its authors' code, on the same features, in ten tasks with an evaluation after each.

python -m benchmarks.ranpac CHECKOUT [--data FEATURES.npz] [--random-features 10000] [--their-tasks 10]

CHECKOUT is a copy of github.com/RanPAC/RanPAC. Their code runs twice: whole, and with one fixed ridge weight
in place of its search among 17 in each task. Each run has a process of its own, on the CPU.
"""

import argparse
import resource
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch.utils.data import TensorDataset

from instaparam_core.config import DataConfig, Protocol
from instaparam_core.data.dataset import Dataset
from instaparam_core.data.sources import load_dataset
from instaparam_core.scenarios.stream import TaskStream
from instaparam_core.training.loading import load_method
from instaparam_core.training.trainer import Trainer

TASKS = 10
BATCH_SIZE = 128
"""The authors' own."""
ONE_WEIGHT = 1e5
"""One of their 17. Its value has no effect on the time."""

Run = Callable[[TaskStream, int], Iterator[float]]
"""Given the number of random features, it yields the mean accuracy after each task."""


def stream_of(file: Path | None) -> TaskStream:
    """Without a file, Gaussian classes in the sizes of CIFAR-100 under a ViT-B/16."""
    data = DataConfig(source="npz", path=str(file), tasks=TASKS, validation=0)
    if file:
        dataset = load_dataset(data)
    else:
        random, y = np.random.default_rng(0), np.arange(60_000) % 100
        means, noise = (random.standard_normal((rows, 768), np.float32) for rows in (100, len(y)))
        (x_train, x_test), (y_train, y_test) = (np.split(a, [50_000]) for a in (noise + means[y] / 6, y))
        splits = {"x_train": x_train, "y_train": y_train, "x_test": x_test, "y_test": y_test}
        dataset = Dataset(**splits, class_names=tuple(map(str, range(100))), kind="features")
    return TaskStream(dataset, data, Protocol(setting="class_incremental", batch_size=BATCH_SIZE), 0)


def ours(stream: TaskStream, random_features: int) -> Iterator[float]:
    params = {"random_features": random_features}
    trainer = Trainer(stream, load_method("ranpac"), params, seed=0, splits=("test",))
    while not trainer.finished:
        trainer.step()
        yield float(np.mean(trainer.measurements.test[-1]))


def theirs(checkout: Path, stream: TaskStream, random_features: int, *, search: bool) -> Iterator[float]:
    learner, tasks = their_learner(checkout, stream, random_features), TheirData(stream)
    if not search:
        learner.optimise_ridge_parameter = lambda *_: ONE_WEIGHT
    for _ in range(TASKS):
        learner.incremental_train(tasks)
        yield learner.eval_task()[0] / 100
        learner.after_task()


def their_learner(checkout: Path, stream: TaskStream, random_features: int) -> Any:
    """With no backbone and no loading processes. Their code names CUDA, which this process then ignores."""
    sys.path.insert(0, str(checkout))
    backbone, move = torch.nn.Identity(), torch.Tensor.to
    vars(backbone).update(out_dim=stream.info.image_shape[0])

    def to(tensor: torch.Tensor, *arguments: Any, **options: Any) -> Any:
        return tensor if options.get("device") == "cuda" else move(tensor, *arguments, **options)

    patch.multiple(torch.Tensor, to=to, cuda=lambda tensor, *_: tensor).start()
    patch("inc_net.get_convnet", lambda *_: backbone).start()
    patch("RanPAC.num_workers", 0).start()
    options = {"model_name": "ncm", "convnet_type": "vit", "device": ["cpu"], "batch_size": BATCH_SIZE}
    learner = import_module("RanPAC").Learner(options | {"use_RP": True, "M": random_features})
    learner.is_dil = learner.dil_init = False
    return learner


class TheirData:
    """The stream's examples, as their `DataManager` hands them out."""

    def __init__(self, stream: TaskStream) -> None:
        self._stream = stream
        self._labels = np.empty(stream.info.num_classes, np.int64)
        for task, labels in zip(stream.tasks, stream.task_labels, strict=True):
            self._labels[task.classes] = labels

    def get_total_classnum(self) -> int:
        return self._stream.info.num_classes

    def get_task_size(self, task: int) -> int:
        return self._stream.info.classes_per_task[task]

    def get_dataset(self, labels: Any, source: str, mode: str) -> TensorDataset:
        x, classes = (getattr(self._stream.dataset, f"{part}_{source}") for part in "xy")
        rows = np.flatnonzero(np.isin(self._labels[classes], labels))
        return TensorDataset(*map(torch.from_numpy, (rows, x[rows], self._labels[classes[rows]])))


def timed(run: Run, tasks: int, arguments: argparse.Namespace) -> tuple[float, str]:
    """The seconds of so many tasks, and a line on them. Importing their code is not timed."""
    torch.set_num_threads(arguments.threads)
    torch.manual_seed(0)
    stream = stream_of(arguments.data)
    if run is not ours:
        import_module("timm")
    started, cpu_before = time.perf_counter(), time.process_time()
    accuracies = run(stream, arguments.random_features)
    accuracy = [next(accuracies) for _ in range(tasks)][-1]
    seconds, cpu_seconds = time.perf_counter() - started, time.process_time() - cpu_before
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return seconds, f"{seconds:.1f} s ({cpu_seconds:.1f} s of CPU), {peak / 1e9:.1f} GB, {accuracy:.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.ranpac", description="Run it on an idle machine."
    )
    parser.add_argument("checkout", type=Path, help="the folder with the authors' RanPAC.py")
    parser.add_argument("--data", type=Path, help="an npz file of features; by default, random ones")
    parser.add_argument("--random-features", type=int, default=10_000)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument(
        "--their-tasks",
        type=int,
        default=TASKS,
        choices=range(TASKS + 1),
        help="stop their whole procedure after so many tasks, which gives a lower bound of its time",
    )
    parser.add_argument("--skip-one-weight", action="store_true", help="leave out their run with one weight")
    arguments = parser.parse_args()
    if not (arguments.checkout / "RanPAC.py").is_file():
        parser.error(f"{arguments.checkout} has no RanPAC.py")

    def measured(run: Run, tasks: int) -> tuple[float, str]:
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            return process.submit(timed, run, tasks, arguments).result()

    own_seconds, line = measured(ours, TASKS)
    print(f"ours, {TASKS} tasks: {line}", flush=True)
    for search, tasks in ((False, 0 if arguments.skip_one_weight else TASKS), (True, arguments.their_tasks)):
        if tasks:
            seconds, line = measured(partial(theirs, arguments.checkout, search=search), tasks)
            name = f"theirs, {'whole' if search else 'with one weight'}, {tasks} of {TASKS} tasks"
            print(f"{name}: {line}; our {TASKS} take {own_seconds / seconds:.2f} of that time", flush=True)


if __name__ == "__main__":
    main()
