"""Training's passes in bfloat16."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

_NEVER_IN_BFLOAT16 = (F.conv3d, F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d, torch.convolution)


@contextmanager
def in_bfloat16(device: torch.device) -> Iterator[None]:
    guard = _FaultyConvolutionsInFloat32() if device.type == "cpu" else nullcontext()
    # On torch 2.9 the cache also keeps a weight's cast from a pass without gradients. A later pass in the
    # same region would use that cast, and give the weight no gradient.
    with torch.autocast(device.type, torch.bfloat16, cache_enabled=False), guard:
        yield


class _FaultyConvolutionsInFloat32(TorchFunctionMode):
    """Keeps out of bfloat16 the convolutions whose kernel oneDNN may give a wrong gradient, or NaN.

    It does so on processors that have instructions for bfloat16, where a map is narrower than the stride.
    Small images come to such maps in a network's last stage, whoever wrote the network. Transposed and 3D
    convolutions go wrong on more shapes, such as a 3×3×3 kernel on a 2×2×2 map, so all of them are kept out.
    """

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if func in _NEVER_IN_BFLOAT16:
            return _in_float32(func, args, kwargs or {})
        if func in (F.conv1d, F.conv2d):
            given = dict(zip(("input", "weight", "bias", "stride"), args, strict=False), **kwargs or {})
            stride = given.get("stride", 1)
            if given["input"].shape[-1] < (stride[-1] if isinstance(stride, Sequence) else stride):
                return _in_float32(func, args, kwargs or {})
        return func(*args, **kwargs or {})


def _in_float32(convolution: Callable[..., Tensor], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Tensor:
    """Convolves in float32, and casts the output to the type that autocast would have given it."""

    def widened(value: Any) -> Any:
        return value.float() if isinstance(value, Tensor) else value

    with torch.autocast("cpu", enabled=False):
        output = convolution(*map(widened, args), **{name: widened(value) for name, value in kwargs.items()})
    return output.bfloat16() if torch.is_autocast_enabled("cpu") else output
