"""What a run asks of its GPU. Ray, Slurm or CUDA_VISIBLE_DEVICES decide which card that is."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch
from torch import Tensor

from instaparam_core.global_state import OwnGenerators, exact_cudnn, without_garbage_collection

DEVICE = torch.device("cuda")
Result = TypeVar("Result")

_NEARLY_FULL = 2**28


def is_gpu(device: torch.device) -> bool:
    """Whether training there takes static steps: of fixed shapes, and reading nothing back to the host."""
    return device == DEVICE


class BrokenCaptureError(RuntimeError):
    """CUDA has given up a capture. torch's generator and allocator may then take it to be still going on."""


class Seat:
    """A run's place on the GPU. With a stream and generators of its own, it is unaffected by other runs."""

    def __init__(self) -> None:
        self._stream = torch.cuda.Stream()
        self._generator = torch.Generator(DEVICE)
        self._on_the_host = OwnGenerators()

    @contextmanager
    def taken(self) -> Iterator[None]:
        """Meanwhile all work goes to its stream, and the global generators are its own."""
        # A graph keeps drawing from the state that the default generator had while it was captured.
        card = torch.cuda.current_device()  # which starts CUDA, and so fills the list of generators
        default = torch.cuda.default_generators[card]
        others = default.graphsafe_get_state()
        default.graphsafe_set_state(self._generator)
        try:
            with torch.cuda.stream(self._stream), self._on_the_host.in_use():
                yield
        finally:
            default.graphsafe_set_state(others)


@contextmanager
def in_use() -> Iterator[None]:
    """Holds the settings that all runs of a process share, so that one that ends does not undo them."""
    with exact_cudnn(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
        warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype")
        yield


@without_garbage_collection()  # collecting another run's graph would invalidate the capture
def capture(work: Callable[[], Result], graphs: list[torch.cuda.CUDAGraph]) -> Result:
    """Records what `work` launches, runs none of it, and adds the graph to the run's `graphs`.

    It reuses their memory, so they cannot be replayed again. They must be kept all the same: destroying one
    frees the stream's cuBLAS workspace, which the latest one uses too.
    """
    # Not torch.cuda.graph, which would first wait for every run on the card, and empty their caches.
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin(pool=graphs[-1].pool() if graphs else None, capture_error_mode="thread_local")
    graphs.append(graph)
    try:
        # A call that waits for the GPU would do so too. In this mode torch refuses it first.
        torch.cuda.set_sync_debug_mode("error")
        return work()
    finally:
        torch.cuda.set_sync_debug_mode("default")
        try:
            graph.capture_end()
        except RuntimeError as error:
            raise BrokenCaptureError(
                f"capturing a step failed. Set resources.capture: false. {error}"
            ) from error


def send(values: Tensor, device: torch.device) -> Tensor:
    """From pinned memory, the copy joins the stream's queue. Otherwise the host would wait for that queue."""
    return (values.pin_memory() if device.type == "cuda" else values).to(device, non_blocking=True)


def is_busy() -> bool:
    """Whether the present stream has work left, so that reading a result would wait."""
    return not torch.cuda.current_stream().query()


def memory_bytes() -> int:
    """What torch has reserved for the present stream. It keeps what it frees, so that is a run's peak."""
    stream = torch.cuda.current_stream().cuda_stream
    return sum(each["total_size"] for each in torch.cuda.memory_snapshot() if each["stream"] == stream)


def free_bytes() -> int:
    return torch.cuda.mem_get_info()[0]


def ran_out_of_memory(error: BaseException) -> bool:
    """cuBLAS and cuDNN allocate for themselves, and fail with a plain RuntimeError when the card is full."""
    return isinstance(error, torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError) and free_bytes() < _NEARLY_FULL
    )


def has_failed() -> bool:
    """After most CUDA errors, every later call in the process fails too, whichever run makes it."""
    try:
        torch.cuda.synchronize()
    except RuntimeError:
        return True
    return False
