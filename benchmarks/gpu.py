"""One run on a GPU against the last release on the same card, in steps a second, evaluations included."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.release import RELEASE, ROOT, checkout_of_the_release
from instaparam_core.data.sources import load_dataset
from sweep.runner.training import build_trainer
from sweep.spec import load_spec

NO_GPU = "left out, since torch sees no CUDA device"
WORK = {
    "compact": ["params={flip: true}", "data.samples_per_task=3000"],
    "er_ace on slim_resnet18": [
        "method=er_ace",
        "params={backbone: slim_resnet18, optimizer: sgd, lr: 0.1, buffer_size: 1000}",
        "protocol.setting=class_incremental",
        "data.samples_per_task=3000",
    ],
    "paper": ["params={model: paper, flip: true}", "data.samples_per_task=200"],
}

# Only what both versions have. A first, short run starts CUDA and loads its kernels.
_TRAINING = """
import json, sys, time
import sweep

settings = json.loads(sys.argv[1])
sweep.train("cifar10", overrides=[*settings, "data.samples_per_task=10"], quiet=True)
started = time.perf_counter()
run = sweep.train("cifar10", overrides=settings, quiet=True)
print(json.dumps([time.perf_counter() - started, run.test.average_accuracy]))
"""


def measure(data: list[str], folder: Path) -> Iterator[str]:
    if not torch.cuda.is_available():
        yield NO_GPU
        return
    release, rate = checkout_of_the_release(folder), _rate_of_products()
    yield f"{torch.cuda.get_device_name()}, which multiplies matrices at {rate / 1e12:.0f} TFLOP/s in float32"
    for name, own in WORK.items():
        settings = [*data, "space=null", *own, "resources.gpus=1"]
        steps, operations = _steps_and_operations(settings)
        versions = {
            RELEASE: (release, []),
            "plain steps": (ROOT, ["resources.capture=false"]),
            "replayed": (ROOT, []),
            "replayed in bfloat16": (ROOT, ["params.precision=bfloat16"]),
        }
        times = {}
        for version, (code, more) in versions.items():
            command = [sys.executable, "-c", _TRAINING, json.dumps([*settings, *more])]
            times[version], accuracy = json.loads(subprocess.check_output(command, cwd=code))
            yield (
                f"{name}, {version}: {steps / times[version]:.0f} steps/s, "
                f"{times[RELEASE] / times[version]:.1f} times the release; "
                f"{steps * operations / times[version] / rate:.1%} of that rate; accuracy {accuracy:.1%}"
            )


def _steps_and_operations(settings: list[str]) -> tuple[int, float]:
    """Of a whole run, and of one step as a CPU takes it, without the modules that no image picked."""
    run = load_spec("cifar10", settings, searching=False).run().on_whole_stream()
    trainer = build_trainer(run, load_dataset(run.data))
    trainer.learner.begin_task(0)
    for _, (x, y) in zip(range(3), trainer.stream.batches(0), strict=False):
        with FlopCounterMode(display=False) as counter:
            trainer.learner.observe(x, y)
    iterations = trainer.learner.params.iterations
    return iterations * sum(trainer.stream.info.batches_per_task), counter.get_total_flops() / iterations


def _rate_of_products() -> float:
    side, seconds = 8192, []
    left, right = torch.randn(2, side, side, device="cuda")
    for _ in range(5):
        torch.cuda.synchronize()
        started = time.perf_counter()
        torch.mm(left, right)
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - started)
    return 2 * side**3 / min(seconds)
