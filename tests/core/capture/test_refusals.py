"""A card that refuses a new process is told from one that has failed, and from a run that is too large."""

import pytest
import torch

from instaparam_core import gpu
from tests.stand_in_gpu import EXCLUSIVE, FULL, stand_in_gpu


@pytest.fixture
def card():
    with stand_in_gpu() as state:
        yield state


@pytest.mark.parametrize("refusal", [EXCLUSIVE, FULL])
def test_a_card_that_refuses_a_context_is_unavailable(refusal, card):
    card.refusal = f"{refusal}\nCUDA kernel errors might be asynchronously reported"
    with pytest.raises(gpu.UnavailableError, match=r"exclusive to another process \(CUDA error: .*\)$"):
        gpu.in_use().__enter__()
    with pytest.raises(gpu.UnavailableError):
        gpu.free_bytes()


def test_a_card_that_has_failed_is_neither_unavailable_nor_out_of_memory(card):
    card.failed = True
    with pytest.raises(RuntimeError, match="illegal memory access") as raised:
        gpu.in_use().__enter__()
    assert not isinstance(raised.value, gpu.UnavailableError)
    assert gpu.has_failed()
    assert not gpu.ran_out_of_memory(raised.value)


@pytest.mark.parametrize(
    ("error", "free_bytes", "expected"),
    [
        (torch.OutOfMemoryError("CUDA out of memory"), 2**34, True),
        (gpu.BrokenCaptureError(f"capturing a step failed. {FULL}"), 2**34, True),
        (RuntimeError("CUDNN_STATUS_INTERNAL_ERROR"), 2**20, True),
        (RuntimeError("CUDNN_STATUS_INTERNAL_ERROR"), 2**34, False),
        (ValueError("a mistake of the method"), 2**20, False),
    ],
)
def test_running_out_of_memory_is_told_from_other_errors(error, free_bytes, expected, card):
    card.free_bytes = free_bytes
    assert gpu.ran_out_of_memory(error) is expected
