"""Keeps in eval mode the parts of a network that its user has put there, such as BatchNorm layers."""

from torch import nn


def hold_eval_parts(network: nn.Module) -> None:
    """From now on, `train()` on this network, or on one that contains it, leaves those parts as they are."""
    from_hubs = [network, *_pretrained_models(network)]
    as_delivered = {
        module for part in from_hubs if _is_wholly_in_eval_mode(part) for module in part.modules()
    }
    # Hubs hand out their models in eval mode. There, only a part that is also frozen is meant to stay in it.
    frozen = (part for part in network.modules() if not part.training and _is_frozen(part))
    as_delivered -= {module for part in frozen for module in part.modules()}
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
    """Layers with weights tell, since a wrapper or an `nn.Identity` that was added later is in training mode.

    Norms alone do not tell that, for they are what users hold.
    """
    layers = {part: own for part in network.modules() if (own := list(part.parameters(recurse=False)))}
    beyond_norms = any(weights.ndim > 1 for own in layers.values() for weights in own)
    return not any(layer.training for layer in layers) and (beyond_norms or not network.training)


def _pretrained_models(part: nn.Module) -> list[nn.Module]:
    """Those that transformers has loaded, which ends with `eval()`, whatever they are then built into."""
    if vars(part).get("name_or_path"):
        return [part]
    return [model for child in part.children() for model in _pretrained_models(child)]


def _is_frozen(part: nn.Module) -> bool:
    trained = [parameter.requires_grad for parameter in part.parameters()]
    return bool(trained) and not any(trained)
