from contextlib import nullcontext

import pytest
import torch

from instaparam_core import gpu
from tests.core.conftest import CUDA
from tests.stand_in_gpu import Graph, stand_in_gpu


@pytest.fixture(params=["stand-in", CUDA])
def replays(request, monkeypatch):
    """The test runs on `gpu.DEVICE`. Gives a list that grows with each replay."""
    made, real = [], request.param == "cuda"
    graph = torch.cuda.CUDAGraph if real else Graph
    replay = graph.replay
    monkeypatch.setattr(graph, "replay", lambda self: made.append(None) or replay(self))
    with nullcontext() if real else stand_in_gpu(), gpu.in_use():
        yield made
