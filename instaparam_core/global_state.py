"""Makes a stretch of work repeat exactly, and keeps it from changing the process that it runs in."""

import gc
import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any

import numpy as np
import torch


@contextmanager
def seeded(device: torch.device, *key: int) -> Iterator[None]:
    """Seeds the global generators of torch, numpy and Python from `key`, and restores them afterwards."""
    seed = int(np.random.SeedSequence([len(key), *key]).generate_state(1)[0])
    python_state, numpy_state = random.getstate(), np.random.get_state()
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus), exact_cudnn() if gpus else nullcontext():
        # torch.manual_seed also formats the whole stack for each kind of accelerator that has not started.
        (torch.default_generator.manual_seed if device.type == "cpu" else torch.manual_seed)(seed)
        random.seed(seed)
        np.random.seed(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


@contextmanager
def without_garbage_collection() -> Iterator[None]:
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


@contextmanager
def exact_cudnn() -> Iterator[None]:
    """A search for the fastest algorithm would make results vary. TF32, torch's default, does not."""
    cudnn = torch.backends.cudnn
    with _backend_flags_restored():
        cudnn.deterministic, cudnn.benchmark, cudnn.allow_tf32 = True, False, True
        yield


@contextmanager
def torch_settings_restored() -> Iterator[None]:
    """For a method that runs in its caller's process, and may change them."""
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        stack.callback(torch.set_grad_enabled, torch.is_grad_enabled())
        stack.callback(torch.set_anomaly_enabled, torch.is_anomaly_enabled())
        stack.callback(_set_determinism, _determinism())
        stack.enter_context(_backend_flags_restored())
        yield


def _determinism() -> tuple[bool, bool]:
    return torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()


def _set_determinism(wanted: tuple[bool, bool]) -> None:
    if wanted != _determinism():  # torch's setter imports its compiler, which takes over a second
        torch.use_deterministic_algorithms(wanted[0], warn_only=wanted[1])


@contextmanager
def _backend_flags_restored() -> Iterator[None]:
    """torch has two kinds of flag for precision. Writing an older one writes newer ones, so it goes first."""
    backends: Any = torch.backends
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    operators = (cudnn.conv, cudnn.rnn, backends.cuda.matmul, mkldnn.conv, mkldnn.matmul, mkldnn.rnn)
    flags = [(cudnn, "deterministic"), (cudnn, "benchmark"), (cudnn, "enabled"), (mkldnn, "enabled")]
    flags += [(owner, "fp32_precision") for owner in (backends, cudnn, *operators)]
    undo = [partial(setattr, owner, name, getattr(owner, name)) for owner, name in flags]
    with suppress(RuntimeError):  # an older flag cannot be read while the newer ones differ from it
        undo.insert(0, partial(setattr, cudnn, "allow_tf32", cudnn.allow_tf32))
    with suppress(RuntimeError):
        undo.insert(0, partial(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision()))
    try:
        yield
    finally:
        for restore in undo:
            restore()
