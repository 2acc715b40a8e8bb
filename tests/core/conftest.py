import pytest
import torch

from instaparam_core import gpu

_NEEDS_A_CARD = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
CUDA = pytest.param("cuda", marks=[pytest.mark.gpu, _NEEDS_A_CARD])


@pytest.fixture(params=["cpu", CUDA])
def device(request):
    if request.param == "cpu":
        yield "cpu"
        return
    with gpu.in_use():
        yield "cuda"
