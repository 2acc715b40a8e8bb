"""One run on a GPU, and a card full of them, against the last release on the same card."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

import sweep
from benchmarks.release import RELEASE
from benchmarks.release_on_a_gpu import release_on_a_gpu
from instaparam_core.data.dataset import Dataset
from instaparam_core.data.sources import load_dataset
from instaparam_core.global_state import seeded, torch_settings_restored
from instaparam_core.training.flops import TaskFlops
from sweep.commands.timing import seconds_a_replay
from sweep.runner.machine import on_this_machine
from sweep.runner.training import build_trainer, stream_of
from sweep.spec import RunSpec, load_spec

NO_GPU = "left out, since torch sees no CUDA device"
WORK = {
    "compact": ["params={flip: true}"],
    "er_ace on slim_resnet18": [
        "method=er_ace",
        "params={backbone: slim_resnet18, optimizer: sgd, lr: 0.1, buffer_size: 1000}",
        "protocol.task_known=false",
    ],
    "paper": ["params={model: paper, flip: true, iterations: 1}"],
}
STEPS = {
    "plain steps": (["resources.capture=false"], 1),
    "replays": ([], 1),
    "replays in bfloat16": (["params.precision=bfloat16"], 1),
    "replays of 8 runs": ([], 8),
}
"""Further settings, and how many runs share the card."""


def measure(data: list[str], folder: Path) -> Iterator[str]:
    if not torch.cuda.is_available():
        yield NO_GPU
        return
    peak = _rate_of_products()
    yield f"{torch.cuda.get_device_name()}, which multiplies matrices at {peak / 1e12:.0f} TFLOP/s in TF32"
    dataset = load_dataset(_run(data).data)
    for name, own in WORK.items():
        settings = [*data, "space=null", *own]
        with release_on_a_gpu(settings, folder) as release:
            before = release(1)
        rates = {RELEASE: before}
        for kind, (more, runs) in STEPS.items():
            rates[kind] = _steps_a_second(_run([*settings, *more]), dataset, runs)
        run, started = _run(settings), time.perf_counter()
        result = sweep.train("cifar10", overrides=settings, quiet=True)
        rates["a whole run"] = steps_of(run, dataset) / (time.perf_counter() - started)
        operations = _operations(run, dataset)
        for kind, rate in rates.items():
            yield (
                f"{name}, {kind}: {rate:.0f} steps/s, {rate / before:.1f} times the release, "
                f"{rate * operations / peak:.2%} of that rate"
            )
        yield f"{name}: accuracy {result.test.average_accuracy:.2%}, in {result.gpu_memory_bytes:,} bytes"


def steps_of(run: RunSpec, dataset: Dataset) -> int:
    """At one step a batch."""
    return sum(stream_of(run, dataset).info.batches_per_task)


def _run(settings: list[str]) -> RunSpec:
    return load_spec("cifar10", settings, searching=False).run().on_whole_stream()


def _steps_a_second(run: RunSpec, dataset: Dataset, runs: int) -> float:
    with on_this_machine(run) as device, seeded(device, run.seed):
        build = partial(build_trainer, run, dataset, device=device)
        return 1 / seconds_a_replay(build, stream_of(run, dataset), run, runs)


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
    left, right = torch.randn(2, side, side, device="cuda")
    with torch_settings_restored():
        torch.backends.cuda.matmul.fp32_precision = "tf32"
        for _ in range(5):
            torch.cuda.synchronize()
            started = time.perf_counter()
            torch.mm(left, right)
            torch.cuda.synchronize()
            seconds.append(time.perf_counter() - started)
    return 2 * side**3 / min(seconds)
