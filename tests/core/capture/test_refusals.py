"""A card that refuses a new process is told from one that has failed, and from a run that is too large."""

from unittest import mock

import pytest
import torch

import sweep
from instaparam_core import gpu
from instaparam_core.training.contract import Fault
from sweep.commands import checking
from sweep.messages import SweepError
from tests.commands import instaparam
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


SMALL = [
    "method=finetune",
    "params={backbone: mlp, width: 8}",
    "space=null",
    "data={source: digits, tasks: 2, samples_per_task: 20}",
]


def test_train_says_in_one_line_that_the_card_is_taken(card):
    card.refusal = EXCLUSIVE
    done = instaparam("train", "digits", *(f"--set={setting}" for setting in SMALL), expect=1)
    assert done.stderr.endswith(f"Error: the GPU is full, or exclusive to another process ({EXCLUSIVE})\n")


def test_a_method_is_checked_on_the_cpu_while_the_card_is_taken(card):
    """A sweep makes this check before its runs, which would wait for the card."""
    card.refusal = EXCLUSIVE
    with (
        mock.patch.object(checking, "contract_faults", return_value=[Fault("it fails", fatal=True)]) as tried,
        pytest.raises(SweepError, match="On this machine's CPU: it fails"),
    ):
        sweep.check("digits", overrides=SMALL)
    [build, *_], *_ = tried.call_args.args
    assert build.keywords["device"] == torch.device("cpu")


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
