"""How many products each of torch's operations makes: matrix products, convolutions, attention and RNNs."""

import math
import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

_Rule = Callable[[Any, Any], int]
"""From an operation's arguments and its result."""


def products(operation: Any, arguments: Sequence[Any], result: Any) -> int | None:
    """None if it may multiply matrices, and there is no rule for it or for such tensors."""
    namespace, name = getattr(operation, "namespace", ""), operation.__name__.partition(".")[0]
    if namespace != "aten" or name not in _RULES:
        return None if _may_multiply(namespace, name) else 0
    tensors = [each for each in arguments if isinstance(each, Tensor)]
    if any(each.layout != torch.strided and not each.is_mkldnn for each in tensors):
        return None
    if any(each.is_nested for each in tensors) and name not in _TAKE_NESTED_TENSORS:
        return None
    return _RULES[name](arguments, result)


_KNOWN_NAMESPACES = ("aten", "prim", "prims", "profiler", "c10d", "_c10d_functional", "torchvision", "image")
_MULTIPLYING = re.compile(
    r"[a-z0-9]*(mm|mv)|v?dot|matmul|conv(\dd|olution)?|(tri)?linear|attention|transformer|rnn|lstm|gru|pdist"
)
_ONLY_NAMED_SO = re.compile(r"upsample_|_thnn_fused_|_flatten_weight|_reorder_")


@cache
def _may_multiply(namespace: str, name: str) -> bool:
    """Another library's kernel may do anything, and so may an operation that runs a function."""
    named_so = any(map(_MULTIPLYING.fullmatch, name.split("_"))) and not _ONLY_NAMED_SO.search(name)
    return named_so or namespace not in _KNOWN_NAMESPACES


def _of_a_matrix_product(left: Tensor, result: Tensor) -> int:
    return result.numel() * left.shape[-1]


def _of_a_convolution(x: Tensor, kernel: Tensor, output: Tensor, transposed: bool) -> int:
    return (x if transposed else output).numel() * math.prod(kernel.shape[1:])


def _of_attention(query: Tensor, key: Tensor, value: Tensor) -> int:
    return math.prod(query.shape[:-1]) * key.shape[-2] * (key.shape[-1] + value.shape[-1])


def _of_a_transformer(queries: Tensor, keys: Tensor, width: int, others: int = 0) -> int:
    """Attention with its four projections. `others` counts further weights that each query meets."""
    lengths = [[len(sequence) for sequence in batch.unbind()] for batch in (queries, keys)]
    return sum(2 * (q + k) * width**2 + 2 * q * k * width + q * others for q, k in zip(*lengths, strict=True))


def _of_an_rnn(x: Tensor, weights: Sequence[Tensor]) -> int:
    """Each step of each sequence meets each matrix once."""
    return math.prod(x.shape[:-1]) * sum(each.numel() for each in weights if each.ndim == 2)


def _of_an_rnns_gradient(x: Tensor, layers: Sequence[Sequence[Tensor]], first: int, hidden: Tensor) -> int:
    """As autograd would do it step by step. A layer has a matrix for its input, then one for its state.

    The `first` of them take `x`, and all begin with `hidden`. Either may need no gradient.
    """
    weights = [each for layer in layers for each in layer]
    count = _of_an_rnn(x, weights) + _of_an_rnn(x, [each for each in weights if each.requires_grad])
    if not x.requires_grad:
        count -= _of_an_rnn(x, [layer[0] for layer in layers[:first]])
    if not hidden.requires_grad:
        count -= hidden.shape[-2] * sum(layer[1].numel() for layer in layers)
    return count


def _of_cudnns_gradient(a: Sequence[Any], _: Any) -> int:
    x, weights, each_layer, hidden, both_ways = a[0], a[1], a[2], a[4], a[17]
    layers = [weights[start : start + each_layer] for start in range(0, len(weights), each_layer)]
    return _of_an_rnns_gradient(x, layers, 1 + both_ways, hidden)


_ATTENTION = ("flash_attention_for_cpu", "flash_attention", "efficient_attention", "cudnn_attention")
_TAKE_NESTED_TENSORS = ("_native_multi_head_attention", "_transformer_encoder_layer_fwd")
_BY_NAMES: dict[tuple[str, ...], _Rule] = {
    ("mm", "bmm", "mv", "dot", "vdot", "_int_mm", "_scaled_mm", "mkldnn_linear"): lambda a, result: (
        _of_a_matrix_product(a[0], result)
    ),
    ("addmm", "addmm_", "_addmm_activation", "baddbmm", "baddbmm_", "addmv", "addmv_"): lambda a, result: (
        _of_a_matrix_product(a[1], result)
    ),
    ("addbmm", "addbmm_"): lambda a, result: len(a[1]) * _of_a_matrix_product(a[1], result),
    ("linalg_cholesky_ex",): lambda a, _: _of_a_matrix_product(a[0], a[0]) // 6,
    ("linalg_solve_triangular",): lambda a, result: _of_a_matrix_product(a[0], result) // 2,
    ("addr", "addr_"): lambda _, result: result.numel(),
    ("_euclidean_dist", "_cdist_forward"): lambda a, result: _of_a_matrix_product(a[0], result),
    ("_cdist_backward",): lambda a, _: _of_a_matrix_product(a[1], a[0]),
    # The input and the weights get a gradient, as the first two flags of the last argument say.
    ("mkldnn_linear_backward",): lambda a, _: _of_a_matrix_product(a[0], a[1]) * sum(a[-1][:2]),
    # A network that TorchScript has traced calls the second.
    ("convolution", "_convolution"): lambda a, result: _of_a_convolution(a[0], a[1], result, a[6]),
    ("mkldnn_convolution", "cudnn_convolution"): lambda a, result: _of_a_convolution(
        a[0], a[1], result, False
    ),
    # The last argument says whether the input and the kernel get a gradient.
    ("convolution_backward",): lambda a, _: _of_a_convolution(a[1], a[2], a[0], a[7]) * sum(a[-1][:2]),
    tuple(f"_scaled_dot_product_{kind}" for kind in _ATTENTION): lambda a, _: _of_attention(*a[:3]),
    tuple(f"_scaled_dot_product_{kind}_backward" for kind in _ATTENTION): lambda a, _: (
        2 * _of_attention(*a[1:4])
    ),
    # torch's own layers take these two paths in eval mode, without gradients.
    ("_native_multi_head_attention",): lambda a, _: _of_a_transformer(a[0], a[1], a[3]),
    ("_transformer_encoder_layer_fwd",): lambda a, _: _of_a_transformer(
        a[0], a[0], a[1], a[14].numel() + a[16].numel()
    ),
    # One direction of one layer. Without biases, the places of those hold matrices of zeros.
    ("mkldnn_rnn_layer",): lambda a, _: _of_an_rnn(a[0], a[1:3]),
    ("mkldnn_rnn_layer_backward",): lambda a, _: _of_an_rnns_gradient(a[0], [a[1:3]], 1, a[5]),
    ("_cudnn_rnn",): lambda a, _: _of_an_rnn(a[0], a[1]),
    ("_cudnn_rnn_backward",): _of_cudnns_gradient,
}
_RULES = {name: rule for names, rule in _BY_NAMES.items() for name in names}
