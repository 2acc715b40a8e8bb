"""Keeps in eval mode the parts of a network that its user has put there, such as BatchNorm layers."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from torch import nn

from instaparam_core.ownership import is_users_file


@contextmanager
def users_calls_of_eval() -> Iterator[list[nn.Module]]:
    """Collects the modules that a user's own code puts in eval mode meanwhile, as against a library's."""
    called, train = list[nn.Module](), nn.Module.train

    def noting(module: nn.Module, mode: bool = True) -> nn.Module:
        caller = sys._getframe(1)  # noqa: SLF001 - a documented function
        while (
            caller.f_back
            and caller.f_code.co_name in ("eval", "train")
            and caller.f_locals.get("self") is module
        ):
            caller = caller.f_back
        if not mode and is_users_file(caller.f_code.co_filename):
            called.append(module)
        return train(module, mode)

    nn.Module.train = noting  # type: ignore[assignment, method-assign]
    try:
        yield called
    finally:
        nn.Module.train = train  # type: ignore[method-assign]


def hold_eval_parts(network: nn.Module, by_the_user: Iterable[nn.Module] = ()) -> None:
    """From now on, `train()` on this network, or on one that contains it, leaves those parts as they are.

    `by_the_user` are modules that the user is known to have put in eval mode.
    """
    from_hubs = [network, *_pretrained_models(network)]
    as_delivered = {
        module for part in from_hubs if _is_wholly_in_eval_mode(part) for module in part.modules()
    }
    # Hubs hand out their models in eval mode. There, a part is held only if it is frozen or was singled out.
    frozen = (part for part in network.modules() if not part.training and _is_frozen(part))
    chosen = (part for part in by_the_user if not {*network.parameters()} <= {*part.parameters()})
    as_delivered -= {module for part in (*frozen, *chosen) for module in part.modules()}
    if held := [part for part in network.modules() if not part.training and part not in as_delivered]:
        vars(network)["train"] = _TrainingAllBut(network, held)


class _TrainingAllBut:
    """Takes the place of a module's `train`. Unlike a closure, it follows the module into a deep copy."""

    def __init__(self, network: nn.Module, held: list[nn.Module]) -> None:
        self._network, self._held = network, held

    def __call__(self, mode: bool = True) -> nn.Module:
        type(self._network).train(self._network, mode)
        for part in self._held:
            part.training = False
        return self._network


def _is_wholly_in_eval_mode(network: nn.Module) -> bool:
    """Whether `eval()` was called on the whole network, judged by its layers that have weights.

    A wrapper or an `nn.Identity` that was added afterwards is in training mode, and must not count. If norms
    are its only such layers, the user may have singled them out, so the network's own mode decides.
    """
    layers = {part: own for part in network.modules() if (own := list(part.parameters(recurse=False)))}
    beyond_norms = any(weights.ndim > 1 for own in layers.values() for weights in own)
    return not any(layer.training for layer in layers) and (beyond_norms or not network.training)


def _pretrained_models(part: nn.Module) -> list[nn.Module]:
    """The models inside `part` that transformers has loaded. It hands each out in eval mode."""
    if vars(part).get("name_or_path"):
        return [part]
    return [model for child in part.children() for model in _pretrained_models(child)]


def _is_frozen(part: nn.Module) -> bool:
    trained = [parameter.requires_grad for parameter in part.parameters()]
    return bool(trained) and not any(trained)
