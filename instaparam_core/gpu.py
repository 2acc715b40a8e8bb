"""All that a run asks of CUDA. Ray, Slurm or CUDA_VISIBLE_DEVICES decide which card that is."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import torch
from torch import Tensor

from instaparam_core.global_state import exact_cudnn, without_garbage_collection

DEVICE = torch.device("cuda")
Result = TypeVar("Result")

_NEARLY_FULL_BYTES = 2**28
_WAIT_WARNING = "called a synchronizing CUDA operation"
_static = False  # not a thread's own, since the hooks of a backward pass run in another thread on a GPU


class UnavailableError(RuntimeError, OSError):
    """The card is exclusive to another process, or too full for a new one. A later try may succeed.

    As an OSError, a command reports it in one line, like any other fault of the machine.
    """


class BrokenCaptureError(RuntimeError):
    """CUDA has given up a capture. torch's generator and allocator may then take it to be still going on."""


def is_gpu(device: torch.device) -> bool:
    return device == DEVICE


@contextmanager
def in_use() -> Iterator[None]:
    """The context of all work on the GPU. It may be nested. Raises UnavailableError.

    CUDA cannot capture the default stream, and torch wants the steps before a capture on a side stream too.
    Autograd remembers a weight's stream from earlier steps, so the whole run takes that side stream.
    """
    _connect()
    with exact_cudnn(), torch.cuda.stream(_side_stream()), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
        warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype")
        yield
    torch.cuda.synchronize()  # the caller's stream would not wait for the side stream's results


def _connect() -> None:
    """Waits for the card. A process's first such call creates its context, which the card may refuse."""
    try:
        torch.cuda.synchronize()
    except RuntimeError as error:
        reason = str(error).partition("\n")[0]
        if "busy or unavailable" in reason or "out of memory" in reason:
            raise UnavailableError(f"the GPU is full, or exclusive to another process ({reason})") from error
        raise


@cache
def _side_stream() -> torch.cuda.Stream:
    """One for the process, since torch keeps freed memory apart for each stream."""
    return torch.cuda.Stream()


@contextmanager
def static_step() -> Iterator[None]:
    """Marks a step that is being captured, or that prepares or checks a capture."""
    global _static
    before, _static = _static, True
    try:
        yield
    finally:
        _static = before


def step_is_static() -> bool:
    """Whether the present step must have fixed shapes, and read nothing back to the host.

    It then runs every module on every image, which pays only in a graph. Other steps run as on a CPU.
    """
    return _static


@contextmanager
def reporting_waits(report: Callable[[], None]) -> Iterator[None]:
    """Calls `report` whenever torch makes the host wait for the GPU, which would break a capture.

    It is for the steps before a capture. Within one, torch 2.14 itself waits to set up the first random
    draw, which is harmless but would be reported.
    """
    mode, show = torch.cuda.get_sync_debug_mode(), warnings.showwarning

    def divert(message: Warning | str, *where: Any, **options: Any) -> None:
        if _WAIT_WARNING in str(message):
            report()
        else:
            show(message, *where, **options)

    with warnings.catch_warnings():
        warnings.filterwarnings("always", f".*{_WAIT_WARNING}")
        warnings.showwarning = divert
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode(mode)


@without_garbage_collection()  # destroying an old graph during a capture would invalidate the capture
def capture(work: Callable[[], Result], graphs: list[torch.cuda.CUDAGraph]) -> Result:
    """Records what `work` launches, runs none of it, and adds the graph to the run's `graphs`.

    It reuses their memory, so they cannot be replayed again. They must be kept all the same: destroying one
    frees the stream's cuBLAS workspace, which the latest one uses too.
    """
    pool, graph = graphs[-1].pool() if graphs else None, torch.cuda.CUDAGraph()
    # Other threads, such as a data loader's, may go on calling CUDA.
    recording = torch.cuda.graph(graph, pool, torch.cuda.current_stream(), capture_error_mode="thread_local")
    recording.__enter__()  # not by `with`, so that an error of `work` can be told from one of the ending
    graphs.append(graph)
    try:
        return work()
    finally:
        try:
            recording.__exit__(None, None, None)
        except RuntimeError as error:
            raise BrokenCaptureError(
                f"capturing a step failed. Set resources.capture: false. {error}"
            ) from error


def send(values: Tensor, device: torch.device) -> Tensor:
    """From pinned memory, the copy joins the stream's queue. Otherwise the host would wait for that queue."""
    return (values.pin_memory() if device.type == "cuda" else values).to(device, non_blocking=True)


def memory_bytes() -> int:
    """The most that torch has reserved in this process. CUDA's own context comes on top of that."""
    return torch.cuda.max_memory_reserved()


def free_bytes() -> int:
    """What no process on the card has taken. Raises UnavailableError."""
    _connect()
    return torch.cuda.mem_get_info()[0]


def total_bytes() -> int:
    return torch.cuda.mem_get_info()[1]


def ran_out_of_memory(error: BaseException) -> bool:
    """cuBLAS and cuDNN allocate for themselves, and fail with a plain RuntimeError when the card is full."""
    if isinstance(error, torch.OutOfMemoryError) or "CUDA error: out of memory" in str(error):
        return True
    return isinstance(error, RuntimeError) and not has_failed() and free_bytes() < _NEARLY_FULL_BYTES


def has_failed() -> bool:
    """After most CUDA errors, every later call in the process fails too."""
    try:
        torch.cuda.synchronize()
    except RuntimeError:
        return True
    return False
