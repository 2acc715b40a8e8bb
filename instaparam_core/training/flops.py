"""Counts the arithmetic of training: two FLOPs for each product in a matrix product or a convolution."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from statistics import fmean
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode  # the import that torch's manual gives

from instaparam_core.training.capture.replayer import Step

_SHARE = 1 / 32
"""Counting makes a step several times slower, so it is done on a sample of each task's batches."""
_GOLDEN = (math.sqrt(5) - 1) / 2
"""Its multiples keep step with no period, such as that of a method which does more on every tenth batch."""


class TaskFlops:
    """The work of one task. Its first and last batch differ from the others, and stand for themselves."""

    def __init__(self, batches: int) -> None:
        self._batches, self._begun = batches, 0
        self._exact: list[int] = []
        self._sampled: list[int] = []
        self._skipped = 0

    @property
    def total(self) -> float:
        usual = fmean(self._sampled or [max(self._exact, default=0)])
        return sum(self._exact) + sum(self._sampled) + self._skipped * usual

    def counted(self) -> AbstractContextManager[None]:
        """For work outside the batches."""
        return _counting(self._exact)

    def batch(self, step: Step) -> AbstractContextManager[None]:
        """For the next batch. A replay launches nothing to count, but repeats the step that was watched."""
        self._begun += 1
        if step == "replayed":
            self._exact.append(self._exact[-1])
        elif step == "watched" or self._begun in (1, self._batches):
            return _counting(self._exact)
        elif self._begun == self._batches // 2 + 1 or self._begun * _GOLDEN % 1 < _SHARE:
            return _counting(self._sampled)
        else:
            self._skipped += 1
        return nullcontext()


@contextmanager
def _counting(counts: list[int]) -> Iterator[None]:
    # Compiled code hides its operations, so it runs as it is written while they are counted.
    with torch.compiler.set_stance("force_eager"), _Counter() as counter:
        yield
    counts.append(counter.flops)


class _Counter(TorchDispatchMode):
    """torch's FlopCounterMode misses products in place, and overcounts a grouped convolution's gradient."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self.flops = 0

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.is_inference_mode_enabled() and hasattr(function, "decompose"):
            with self:  # only there do operations such as `linear` arrive whole
                if (result := function.decompose(*args, **kwargs or {})) is not NotImplemented:
                    return result
        result = function(*args, **kwargs or {})
        if products := _PRODUCTS.get(getattr(function, "overloadpacket", None)):
            self.flops += 2 * products(args, result)
        return result


def _of_a_matrix_product(left: Tensor, result: Tensor) -> int:
    return result.numel() * left.shape[-1]


def _of_a_convolution(x: Tensor, kernel: Tensor, output: Tensor, transposed: bool) -> int:
    return (x if transposed else output).numel() * math.prod(kernel.shape[1:])


def _of_attention(query: Tensor, key: Tensor, value: Tensor) -> int:
    return math.prod(query.shape[:-1]) * key.shape[-2] * (key.shape[-1] + value.shape[-1])


_ATTENTION = ("flash_attention_for_cpu", "flash_attention", "efficient_attention", "cudnn_attention")
_BY_NAMES: dict[tuple[str, ...], Callable[[Any, Any], int]] = {
    ("mm", "bmm", "mv", "dot"): lambda a, result: _of_a_matrix_product(a[0], result),
    ("addmm", "addmm_", "baddbmm", "baddbmm_", "addmv"): lambda a, result: _of_a_matrix_product(a[1], result),
    ("mkldnn_linear",): lambda a, result: _of_a_matrix_product(a[0], result),
    # The input and the weights get a gradient, as the first two flags of the last argument say.
    ("mkldnn_linear_backward",): lambda a, _: _of_a_matrix_product(a[0], a[1]) * sum(a[-1][:2]),
    ("convolution",): lambda a, result: _of_a_convolution(a[0], a[1], result, a[6]),
    # The last argument says whether the input and the kernel get a gradient.
    ("convolution_backward",): lambda a, _: _of_a_convolution(a[1], a[2], a[0], a[7]) * sum(a[-1][:2]),
    tuple(f"_scaled_dot_product_{kind}" for kind in _ATTENTION): lambda a, _: _of_attention(*a[:3]),
    tuple(f"_scaled_dot_product_{kind}_backward" for kind in _ATTENTION): lambda a, _: (
        2 * _of_attention(*a[1:4])
    ),
}
_PRODUCTS = {getattr(torch.ops.aten, name): count for names, count in _BY_NAMES.items() for name in names}
