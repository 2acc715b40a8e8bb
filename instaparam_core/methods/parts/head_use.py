"""Notes which heads a static step's loss depends on, so that the optimiser leaves the others alone.

A static step runs every head, so all have gradients, and those cannot tell the optimiser which to skip.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor

from instaparam_core import gpu
from instaparam_core.methods.parts.optimizers import Idle
from instaparam_core.models.blocks import Heads


class HeadUse:
    """`used`, of shape (tasks,), marks the heads that would have a gradient on a CPU."""

    def __init__(self, heads: Heads, device: torch.device) -> None:
        self._heads = heads
        self.used = torch.zeros(len(heads), dtype=torch.bool, device=device)
        # A loss may also reach a head's weights directly, as a penalty on all weights does.
        for task, head in enumerate(heads if gpu.is_gpu(device) else ()):
            for weights in head.parameters():
                weights.register_post_accumulate_grad_hook(partial(_mark_if_reached, self.used[task]))

    def mark(self, tasks: Tensor | None = None) -> None:
        """Marks as used the heads of the tasks in a mask or, without one, all."""
        if not (gpu.step_is_static() and torch.is_grad_enabled()):
            return
        if tasks is None:
            self.used.fill_(True)
        else:
            self.used.logical_or_(tasks)

    @contextmanager
    def aside(self) -> Iterator[Tensor]:
        """Keeps a pass's marks out of `used`. Afterwards the yielded tensor holds them, with those before."""
        before, own = self.used.clone(), torch.empty_like(self.used)
        yield own
        own.copy_(self.used)
        self.used.copy_(before)

    def take_idle(self) -> Idle:
        idle = (~self.used).float()
        self.used.zero_()
        return dict(zip(self._heads, idle, strict=True))


def _mark_if_reached(used: Tensor, weights: Tensor) -> None:
    if gpu.step_is_static() and weights.grad is not None:
        used.logical_or_(weights.grad.any())
