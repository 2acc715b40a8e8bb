"""The steps of one run on a GPU, routed and replayed, and a whole run."""

import time
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import torch

import sweep
from instaparam_core import gpu
from instaparam_core.data.dataset import Dataset
from instaparam_core.data.sources import load_dataset
from instaparam_core.global_state import seeded, torch_settings_restored
from instaparam_core.training.capture.replayer import Replayer
from instaparam_core.training.flops import TaskFlops
from sweep.runner.machine import on_this_machine
from sweep.runner.training import build_trainer, stream_of
from sweep.spec import RunSpec, load_spec

NO_GPU = "left out, since torch sees no CUDA device"
GENERATED = "on generated images of CIFAR-10's shape, since no --set names data"
WORK = {
    "compact": ["params={flip: true}"],
    "er_ace on slim_resnet18": [
        "method=er_ace",
        "params={backbone: slim_resnet18, optimizer: sgd, lr: 0.1, buffer_size: 1000}",
        "protocol.task_known=false",
    ],
    "paper": ["params={model: paper, flip: true, iterations: 1}"],
}
WHOLE_RUNS = ("compact", "er_ace on slim_resnet18")
STEPS = {
    "routed steps": ["resources.capture=false"],
    "replays": [],
    "replays in bfloat16": ["params.precision=bfloat16"],
}
_TIMED_TASK, _BATCHES, _SECONDS = 2, 12, 2.0


def measure(data: list[str], folder: Path) -> Iterator[str]:
    if not torch.cuda.device_count():
        yield NO_GPU
        return
    peak = _rate_of_products()
    yield f"{torch.cuda.get_device_name()}, which multiplies matrices at {peak / 1e12:.0f} TFLOP/s in TF32"
    if not data:
        yield GENERATED
        data = generated_data(folder)
    dataset = load_dataset(_run(data).data)
    for name, own in WORK.items():
        run = _run(settings := [*data, "space=null", *own])
        operations = _operations(run, dataset)
        for kind, more in STEPS.items():
            rate = _steps_a_second(_run([*settings, *more]), dataset)
            yield f"{name}, {kind}: {rate:.0f} steps/s, {rate * operations / peak:.2%} of that rate"
        if name in WHOLE_RUNS:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
            started = time.perf_counter()
            result = sweep.train("cifar10", overrides=settings, quiet=True)
            rate = sum(stream_of(run, dataset).info.batches_per_task) / (time.perf_counter() - started)
            yield (
                f"{name}, a whole run: {rate:.0f} steps/s, accuracy {result.test.average_accuracy:.2%}, "
                f"in {result.gpu_memory_bytes:,} bytes"
            )


def generated_data(folder: Path, images: int = 50_000) -> list[str]:
    """Settings for data of CIFAR-10's shape, which need no download. Each class is a pattern under noise."""
    generator = np.random.default_rng(0)
    y = np.arange(images + images // 5) % 10
    x = generator.integers(0, 224, (len(y), 32, 32, 3), np.uint8)
    x += generator.integers(0, 32, (10, 4, 4, 3), np.uint8).repeat(8, axis=1).repeat(8, axis=2)[y]
    path = folder / "generated.npz"
    np.savez(path, x_train=x[:images], y_train=y[:images], x_test=x[images:], y_test=y[images:])
    return ["data.source=npz", f"data.path={path}"]


def _run(settings: list[str]) -> RunSpec:
    return load_spec("cifar10", settings, searching=False).run().on_whole_stream()


def _steps_a_second(run: RunSpec, dataset: Dataset) -> float:
    """On a few batches of the third task, since many methods do more once they have learned a task."""
    with on_this_machine(run) as device, seeded(device, run.seed):
        trainer = build_trainer(run, dataset, device=device)
        learner, size = trainer.learner, run.protocol.batch_size
        for task in range(_TIMED_TASK):
            learner.begin_task(task)
            for x, y in islice(trainer.stream.batches(task, device), 3):
                learner.observe(x, y)
            learner.end_task(task)
        learner.begin_task(_TIMED_TASK)
        first = islice(trainer.stream.batches(_TIMED_TASK, device), _BATCHES)
        batches = cycle([(x, y) for x, y in first if len(x) == size])
        replayer = Replayer(learner, size)

        def take_steps() -> None:
            for x, y in islice(batches, _BATCHES):
                (replayer if run.resources.capture else learner).observe(x, y)
            torch.cuda.synchronize()

        take_steps()
        if run.resources.capture and replayer.next_step(next(batches)[0]) != "replayed":
            raise RuntimeError(f"the step of {run.method} was not captured: {replayer.obstacle}")
        steps, started = 0, time.perf_counter()
        while (seconds := time.perf_counter() - started) < _SECONDS:
            take_steps()
            steps += _BATCHES
        return steps / seconds


def _operations(run: RunSpec, dataset: Dataset) -> float:
    """Of a step as a CPU takes it, without the modules that no image picked."""
    trainer = build_trainer(run, dataset)
    trainer.learner.begin_task(0)
    for _, (x, y) in zip(range(2), trainer.stream.batches(0), strict=False):
        with (flops := TaskFlops(1)).counted():
            trainer.learner.observe(x, y)
    return flops.total


def _rate_of_products() -> float:
    side, seconds = 8192, []
    left, right = torch.randn(2, side, side, device=gpu.DEVICE)
    with torch_settings_restored():
        torch.backends.cuda.matmul.fp32_precision = "tf32"
        for _ in range(5):
            torch.cuda.synchronize()
            started = time.perf_counter()
            torch.mm(left, right)
            torch.cuda.synchronize()
            seconds.append(time.perf_counter() - started)
    return 2 * side**3 / min(seconds)
