"""The maps inside any convolutional backbone, for methods that also learn from its earlier layers."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from instaparam_core.models.blocks import BatchNorm, ImageShape, conv_norm, evaluating


def earlier_stages(backbone: nn.Module, shape: ImageShape, most: int) -> dict[str, int]:
    """For each stage before the last, in order: the name of the module that ends it, and its channels.

    A stage is where the maps have one size. A backbone without maps has none.
    """
    if len(shape) != 3:  # features, which may be whole numbers
        return {}
    names = [name for name, _ in backbone.named_modules() if name]
    with torch.no_grad(), evaluating(backbone), outputs_of(backbone, names) as outputs:
        backbone(torch.zeros(2, *shape))
    maps = {name: out for name, out in outputs.items() if isinstance(out, Tensor) and out.ndim == 4}
    # The outputs are in the order in which they were ready, so the last of each size stays.
    ends = {out.shape[2:]: name for name, out in maps.items() if out.shape[2:].numel() > 1}
    return {name: maps[name].shape[1] for name in list(ends.values())[:-1][-most:]}


@contextmanager
def outputs_of(backbone: nn.Module, names: Iterable[str]) -> Iterator[dict[str, Any]]:
    """Yields a dict, which each forward pass fills with the outputs of the named modules."""
    outputs: dict[str, Any] = {}

    def keep(name: str, _module: nn.Module, _inputs: Any, output: Any) -> None:
        outputs[name] = output

    with ExitStack() as hooks:
        for name in names:
            hooks.enter_context(backbone.get_submodule(name).register_forward_hook(partial(keep, name)))
        yield outputs


class Aligned(nn.Module):
    """Makes features of an earlier stage's map: it gates that, and halves it once for each stage to come."""

    def __init__(self, channels: int, stages: int, features: int) -> None:
        super().__init__()
        widths = [*(channels << stage for stage in range(stages)), features]
        self.gate = nn.Sequential(*_halving(channels, channels), BatchNorm(channels), nn.ReLU())
        self.layers = nn.Sequential(*(layer for pair in pairwise(widths) for layer in _halving(*pair)))
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, mode="fan_out")

    def forward(self, x: Tensor) -> Tensor:
        maps: Tensor = self.layers(x * enlarged(self.gate(x), x.shape[2:]).sigmoid())
        return maps.mean(dim=(2, 3))


def enlarged(maps: Tensor, size: Sequence[int]) -> Tensor:
    """Bilinearly, as two products. The backward pass of torch's own is not deterministic on CUDA."""
    rows, columns = (
        F.interpolate(torch.eye(old, device=maps.device)[None], new, mode="linear")[0].T.to(maps)
        for old, new in zip(maps.shape[2:], size, strict=True)
    )
    wide = columns @ maps.permute(0, 2, 3, 1)  # the channels stay last, as the convolutions have them
    return torch.unflatten(rows @ wide.flatten(2), 2, wide.shape[2:]).permute(0, 3, 1, 2)


def _halving(inputs: int, outputs: int) -> Iterator[nn.Module]:
    """Two separable convolutions, of which the first has a stride."""
    for stride, width in ((2, inputs), (1, outputs)):
        yield nn.Conv2d(inputs, inputs, 3, stride, 1, groups=inputs, bias=False)
        yield from (*conv_norm(inputs, width, size=1, norm=BatchNorm), nn.ReLU())
