"""Makes a stretch of work repeat exactly, without disturbing the caller's random numbers."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


@contextmanager
def seeded(device: torch.device, *key: int) -> Iterator[None]:
    """Seeds the global generators of torch, numpy and Python from `key`, and restores them afterwards."""
    seed = int(np.random.SeedSequence([len(key), *key]).generate_state(1)[0])
    python_state, numpy_state = random.getstate(), np.random.get_state()
    # TF32 and cuDNN's search for the fastest algorithm would both make results vary on a GPU.
    cudnn = torch.backends.cudnn.flags(enabled=True, deterministic=True, benchmark=False, allow_tf32=False)
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []), cudnn:
        torch.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
