"""The time of one training step on one core."""

import time
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from statistics import median
from unittest import mock

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.dense import DenseGraph, plain_copy
from instaparam_core.data.dataset import Dataset
from instaparam_core.data.sources import load_dataset
from instaparam_core.learner import Learner
from instaparam_core.methods.instaparam import InstAParam, routing
from sweep.runner.training import build_trainer
from sweep.spec import load_spec

SHARE_PICKED = 0.4
ROUNDS = 7
_PRODUCTS = ("conv", "linear", "mm")
"""In the names of the operations that convolve. Small maps do so as a product of matrices."""


def measure(data: list[str], folder: Path) -> Iterator[str]:
    torch.set_num_threads(1)
    dataset = load_dataset(load_spec("cifar10", data, searching=False).data)
    for model in ("paper", "single"):
        yield _against_dense(model, data, dataset)
    yield from _against_finetune(data, dataset)
    for width in (32, 96):
        yield _against_float32(width, data, dataset)


def _seconds(work: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def _profile(learner: Learner, batches: Iterable[tuple[Tensor, Tensor]]) -> str:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        seconds = [_seconds(learner.observe, x, y) for x, y in batches]
    events = profile.key_averages()
    products = sum(e.self_cpu_time_total for e in events if any(word in e.key for word in _PRODUCTS))
    calls = sum(e.count for e in events if "::" in e.key) / len(seconds)
    return f"{products / 1e6 / sum(seconds):.0%} of it in products, among {calls:.0f} calls into torch"


def random_architecture(p: Tensor, *_: object) -> Tensor:
    """Exactly the share of each image's modules, with at least one in each layer, so that none is forced."""
    draws = torch.rand(p.shape)
    draws[draws == draws.amax(dim=2, keepdim=True)] = 2
    count = round(SHARE_PICKED * p[0].numel())
    return draws >= draws.flatten(1).topk(count).values[:, -1, None, None]


def _against_dense(model: str, data: list[str], dataset: Dataset) -> str:
    """Sampled and greedy architectures are drawn apart for each image, the worst case for routing."""
    params = f"params={{model: {model}, iterations: 1, flip: true}}"
    spec = load_spec("cifar10_paper", [*data, params], searching=False)
    trainer = build_trainer(spec.run(), dataset)
    learner = trainer.learner
    assert isinstance(learner, InstAParam)
    learner.begin_task(0)
    graph, controller = DenseGraph(learner.backbone, learner.heads), plain_copy(learner.controller)
    optimizers = [torch.optim.SGD(graph.parameters(), 5e-4), torch.optim.Adam(controller.parameters(), 5e-4)]

    def dense_step(x: Tensor, y: Tensor) -> None:
        x = learner.augment(x).contiguous()
        q = routing.explore(controller(x), learner.controller.penalty, learner.params.alpha)
        sampled, greedy = random_architecture(q), random_architecture(q)
        with torch.no_grad():
            rewards = [
                routing.reward(graph(x, picked, 0).argmax(dim=1) == y, picked, learner.params)
                for picked in (sampled, greedy)
            ]
        for optimizer in optimizers:
            optimizer.zero_grad()
        routing.policy_loss(q, sampled, rewards[0] - rewards[1], learner.params.beta).backward()
        F.cross_entropy(graph(x, sampled, 0), y).backward()
        for optimizer in optimizers:
            optimizer.step()

    batches = trainer.stream.batches(0)
    with mock.patch.multiple(routing, draw=random_architecture, greedy=random_architecture):
        # oneDNN builds a kernel for each number of images that a module gets, which a real run soon has.
        for _ in range(10):
            learner.observe(*next(batches))
        dense_step(*next(batches))
        pairs = [
            (_seconds(dense_step, x, y), _seconds(learner.observe, x, y))
            for (x, y), _ in zip(batches, range(ROUNDS), strict=False)
        ]
        profile = _profile(learner, islice(batches, 3))
    dense, routed = map(median, zip(*pairs, strict=True))
    return (
        f"{model}: {1e3 * routed:.0f} ms, dense loop {1e3 * dense:.0f} ms: "
        f"{dense / routed:.2f} times as fast; {profile}"
    )


def _against_finetune(data: list[str], dataset: Dataset) -> Iterator[str]:
    """Both learn the whole stream, taking turns, since routes and with them the cost change as they learn."""
    settings = ["params={width: 32, iterations: 1, flip: true}"]
    ours, plain = (
        build_trainer(
            load_spec("cifar10", [*data, f"method={method}", *settings], searching=False).run(), dataset
        )
        for method in ("instaparam", "finetune")
    )
    seconds = np.zeros((2, ours.stream.info.num_tasks))
    operations = 0.0
    for task in range(ours.stream.info.num_tasks):
        batches = list(ours.stream.batches(task))
        for trainer in (ours, plain):
            trainer.learner.begin_task(task)
        plain.learner.backbone.stem.requires_grad_(task == 0)  # as InstAParam does
        for start in range(0, len(batches), 50):
            for row, trainer in enumerate((ours, plain)):
                seconds[row, task] += sum(
                    _seconds(trainer.learner.observe, *b) for b in batches[start : start + 49]
                )
            operations += 49 * _module_operations(ours.learner, *batches[start : start + 50][-1])
        for trainer in (ours, plain):
            trainer.learner.end_task(task)

    steps = 49 / 50 * sum(ours.stream.info.batches_per_task)
    total, baseline = seconds.sum(axis=1)
    yield (
        f"compact: {1e3 * total / steps:.1f} ms, finetune {1e3 * baseline / steps:.1f} ms: "
        f"{total / baseline:.2f} times its time; by task {np.round(seconds[0] / seconds[1], 2)}; "
        f"in the last task, {_profile(ours.learner, batches[:50])}"
    )
    left, right = torch.randn(2, 1024, 1024)
    rate = 2 * 1024**3 / min(_seconds(torch.mm, left, right) for _ in range(20))
    yield (
        f"compact: {operations / total / 1e9:.1f} GFLOP/s in picked modules: "
        f"{operations / total / rate:.0%} of torch.mm's {rate / 1e9:.0f}"
    )


def _against_float32(width: int, data: list[str], dataset: Dataset) -> str:
    """Both take turns on the first batches of the stream, of which the first ten warm up."""
    full, half = (
        build_trainer(load_spec("cifar10", [*data, params], searching=False).run(), dataset)
        for params in (f"params={{width: {width}, precision: {own}}}" for own in ("float32", "bfloat16"))
    )
    for trainer in (full, half):
        trainer.learner.begin_task(0)
    seconds = [
        [_seconds(trainer.learner.observe, x, y) for trainer in (full, half)]
        for x, y in islice(full.stream.batches(0), 200)
    ]
    full_ms, half_ms = 1e3 * np.mean(seconds[10:], axis=0)
    return f"compact at width {width}: {half_ms:.1f} ms in bfloat16, and {full_ms:.1f} ms in float32"


def _module_operations(learner: InstAParam, x: Tensor, y: Tensor) -> float:
    """Takes one step, untimed, and counts the picked modules' convolutions, forward and backward."""
    counts = []

    def count(module: nn.Conv2d, inputs: tuple[Tensor], output: Tensor) -> None:
        counts.append(2 * output.numel() * module.weight[0].numel() * (2 + inputs[0].requires_grad))

    modules = [m for m in learner.backbone.layers.modules() if isinstance(m, nn.Conv2d)]
    hooks = [module.register_forward_hook(count) for module in modules]
    learner.observe(x, y)
    for hook in hooks:
        hook.remove()
    return sum(counts)
