"""Hands a learner its batches, counts its work, and notices when its loss is no longer finite."""

import math
from collections.abc import Generator
from contextlib import nullcontext

from torch import Tensor

from instaparam_core import gpu
from instaparam_core.errors import DivergedError
from instaparam_core.learner import Learner
from instaparam_core.training.capture.replayer import Loss, Replayer
from instaparam_core.training.flops import TaskFlops
from instaparam_core.training.modes import held_by
from instaparam_core.training.scratch import Scratch
from instaparam_core.training.stored_bytes import constants_of, is_measured, stored_bytes

Turns = Generator[bool, None, None]
"""Work that pauses now and then. It gives True if it only waits for the GPU, and False if it could go on."""

_UNREAD_ON_A_GPU = 32
"""Losses are read once in so many batches, which is also how far the host may run ahead of the GPU."""
_MASKED_LOGITS = (
    ". If the loss smooths labels or distils on masked logits, that is the cause: `mask_logits` gives -inf. "
    "Use cross_entropy(…, label_smoothing=0.1), or distil on the unmasked logits of the classes that you mean"
)


class SmallerBatchNote(str):
    """Added to an error that a learner raised on a task's last batch, which was smaller than the others."""


class Observer:
    def __init__(self, learner: Learner, batch_size: int, *, capture: bool) -> None:
        self._learner, self._batch_size = learner, batch_size
        self._on_gpu = gpu.is_gpu(learner.device)
        self._replayer = Replayer(learner, batch_size) if self._on_gpu and capture else None
        self._unread: list[tuple[Loss, str]] = []
        self._scratch: Scratch | None = None
        self._constants = constants_of(learner)
        self.flops, self.images = TaskFlops(0), 0
        """Of the latest task."""

    @property
    def obstacle(self) -> str | None:
        """Why the steps of the latest task were not replayed, though that was asked for."""
        return self._replayer.obstacle if self._replayer else None

    def stored_bytes(self) -> dict[str, int]:
        """What the learner keeps after its latest task."""
        return stored_bytes(self._learner, self._scratch.tensors() if self._scratch else [], self._constants)

    def begin_task(self, task: int) -> None:
        self._learner.task = task  # also for a learner whose begin_task does not call the base class's
        self.flops, self.images = TaskFlops(self._learner.stream_info.batches_per_task[task]), 0
        self._scratch = Scratch(self._learner) if is_measured(self._learner) else None
        with self.flops.counted():
            self._learner.begin_task(task)
        if self._replayer:
            self._replayer.begin_task()

    def observe(self, x: Tensor, y: Tensor, where: str) -> Turns:
        self.images += len(x)
        try:
            step = self._replayer.next_step(x) if self._replayer else "plain"
            scratch = self._scratch if step == "plain" and self.flops.next_is_at_an_end else None
            with self.flops.batch(step), scratch.watching(a_step=True) if scratch else nullcontext():
                loss = (self._replayer or self._learner).observe(x, y)
        except Exception as error:
            if len(x) < self._batch_size:
                note = SmallerBatchNote(
                    "The last batch of a task may have fewer images than protocol.batch_size: "
                    f"this one had {len(x)}. Have observe handle that, or skip it."
                )
                error.add_note(note)
            raise
        # A copy, since a replay writes its next loss into the same tensor.
        self._unread.append((loss.detach().clone() if isinstance(loss, Tensor) else loss, where))
        if not self._on_gpu or len(self._unread) == _UNREAD_ON_A_GPU:
            yield from self.read_losses()
        yield False

    def end_task(self, task: int) -> Turns:
        yield from self.read_losses()
        with self.flops.counted(), self._scratch.watching(a_step=False) if self._scratch else nullcontext():
            self._learner.end_task(task)
        self.flops.check_networks(held_by(self._learner))

    def read_losses(self) -> Turns:
        while self._on_gpu and gpu.is_busy():
            yield True
        unread, self._unread = self._unread, []
        for loss, where in unread:
            value = loss.item() if isinstance(loss, Tensor) else loss
            if value is not None and not math.isfinite(value):
                is_users = not type(self._learner).__module__.startswith("instaparam_core.")
                advice = _MASKED_LOGITS if is_users and self._learner.parameter_count() else ""
                raise DivergedError(f"the loss became {value} in {where}{advice}")
