"""A user's network, as model hubs and other continual-learning libraries write theirs."""

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any

import torch
from torch import Tensor, nn

from instaparam_core.models.held_modes import hold_eval_parts, users_calls_of_eval
from instaparam_core.stream_info import StreamInfo

_FEATURES = ("features", "pooler_output")
"""Where PyCIL's networks and those of transformers put them, among other outputs."""


def from_function(reference: str, info: StreamInfo) -> nn.Module:
    """What `module:function` returns, ready to train. It gives features, and takes images in any layout."""
    with users_calls_of_eval() as by_the_user:
        network: object = resolve_name(reference)(info)
    if not isinstance(network, nn.Module):
        raise TypeError(f"{reference} must return a torch module, not a {type(network).__name__}")
    if isinstance(network, torch.jit.ScriptModule):  # which takes no hooks, and if frozen has no mode
        network = nn.Sequential(network if hasattr(network, "training") else network.eval())
    hold_eval_parts(network, by_the_user)
    network.train()
    network.register_forward_pre_hook(_channels_first)
    network.register_forward_hook(_as_features)
    return network.cpu()


def _channels_first(_: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
    """Our learners pass images channels-last in memory, on which a user's usual `x.view` would fail."""
    return inputs[0].contiguous()


def _as_features(network: nn.Module, _: Any, output: Any) -> Tensor:
    return features_in(network, output)


def features_in(network: nn.Module, output: Any) -> Tensor:
    named = [output.get(key) for key in _FEATURES] if isinstance(output, Mapping) else [output]
    features = next((each for each in named if isinstance(each, Tensor)), None)
    if features is None:
        keys = f" of {', '.join(map(str, output))}" if isinstance(output, Mapping) else ""
        raise ValueError(
            f"the backbone {type(network).__name__} gives a {type(output).__name__}{keys}. It must give the "
            f"features alone, or a mapping that has them under {' or '.join(_FEATURES)}"
        )
    return features.flatten(1) if features.shape[2:] == (1, 1) else features
