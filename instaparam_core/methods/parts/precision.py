"""Training's passes in bfloat16."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode


@contextmanager
def in_bfloat16(device: torch.device) -> Iterator[None]:
    guard = _NarrowMapsInFloat32() if device.type == "cpu" else nullcontext()
    with torch.autocast(device.type, torch.bfloat16), guard:
        yield


class _NarrowMapsInFloat32(TorchFunctionMode):
    """Keeps a convolution out of bfloat16 if its map is narrower than its stride.

    There oneDNN gives the kernel a wrong gradient, or NaN, on processors that have instructions for
    bfloat16. Small images come to such maps in a network's last stage, whoever wrote the network.
    """

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if func in (F.conv1d, F.conv2d, F.conv3d):
            given = dict(zip(("input", "weight", "bias", "stride"), args, strict=False), **kwargs or {})
            stride = given.get("stride", 1)
            if given["input"].shape[-1] < (stride[-1] if isinstance(stride, Sequence) else stride):
                return _in_float32(func, args, kwargs or {})
        return func(*args, **kwargs or {})


def _in_float32(convolution: Callable[..., Tensor], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Tensor:
    """The output has the type that the convolution would have given."""

    def widened(value: Any) -> Any:
        return value.float() if isinstance(value, Tensor) else value

    with torch.autocast("cpu", enabled=False):
        output = convolution(*map(widened, args), **{name: widened(value) for name, value in kwargs.items()})
    return output.bfloat16() if torch.is_autocast_enabled("cpu") else output
