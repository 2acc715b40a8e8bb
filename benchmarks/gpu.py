"""On a GPU, a pass that masks the modules' outputs against one that gathers each module's images."""

import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from unittest import mock

import torch
import torch.nn.functional as F

from benchmarks.steps import random_architecture
from instaparam_core.global_state import seeded
from instaparam_core.methods.instaparam.params import InstAParamParams
from instaparam_core.models import MODELS, meta_graph

BATCH, WARM_UP, ROUNDS = 10, 10, 20
SHAPE = (3, 32, 32)


def measure(data: list[str], folder: Path) -> Iterator[str]:
    if not torch.cuda.is_available():
        yield "left out, since torch sees no CUDA device"
        return
    with seeded(torch.device("cuda"), 0):
        yield from map(_compare, MODELS)


def _compare(model: str) -> str:
    params = InstAParamParams(model=model)
    graph, features = MODELS[model].meta_graph(SHAPE, params.width, params.modules)
    graph, head = graph.cuda(), torch.nn.Linear(features, 2).cuda()
    x, y = torch.randn(BATCH, *SHAPE).cuda(), torch.randint(2, (BATCH,)).cuda()
    ways = [meta_graph._sum_masked, meta_graph._sum_gathered]

    def seconds(way: object, picked: meta_graph.Architecture) -> float:
        graph.zero_grad()
        with mock.patch.object(meta_graph, "_sum_masked", way):
            started = time.perf_counter()
            F.cross_entropy(head(graph(x, picked)), y).backward()
            torch.cuda.synchronize()
            return time.perf_counter() - started

    drawn = [random_architecture(torch.empty(BATCH, *graph.shape)) for _ in range(WARM_UP + ROUNDS)]
    pairs = [[seconds(way, picked) for way in ways] for picked in drawn][WARM_UP:]
    masked, gathered = map(median, zip(*pairs, strict=True))
    return (
        f"{model} on {torch.cuda.get_device_name()}: masked {1e3 * masked:.1f} ms, "
        f"gathered {1e3 * gathered:.1f} ms: {gathered / masked:.2f} times as fast"
    )
