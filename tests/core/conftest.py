import pytest
import torch

from instaparam_core import gpu

CUDA = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device"))


@pytest.fixture(params=["cpu", CUDA])
def device(request):
    """On a GPU the test has a seat, as each run does. CUDA cannot capture the default stream."""
    if request.param == "cpu":
        yield "cpu"
        return
    with gpu.in_use(), gpu.Seat().taken():
        yield "cuda"
