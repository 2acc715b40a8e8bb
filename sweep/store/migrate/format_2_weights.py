"""Weights of format 2, in which our networks had convolutions and an optimiser of their own."""

import re
from collections.abc import Callable, Iterator, Mapping
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any

from sweep.store.migrate.format_2_specs import is_on_a_backbone, upgraded_params
from sweep.store.records import FORMAT

if TYPE_CHECKING:
    from instaparam_core.training.trained import TrainedModel

# A plain network was stored as a meta-graph with one module in each layer.
_ONLY_MODULE = {"compact": ".residual.", "paper": ".", "single": "."}
_MOMENTS = {3: ("exp_avg", "exp_avg_sq", "step"), 1: ("momentum_buffer",), 0: ()}
_BILINEAR_STRETCH = {"interpolation": "bilinear", "crop_pct": 1.0, "crop_mode": "squash"}


def upgraded_weights(content: dict[str, Any]) -> dict[str, Any]:
    """What a file of exported weights holds, in any format."""
    if content["format"] >= FORMAT:
        return content
    method, params = content["method"], content["params"]
    return content | {
        "params": upgraded_params(method, params),
        "state": upgraded_state(method, params, content["state"]),
    }


def with_its_resizing(content: dict[str, Any], restore: Callable[[], "TrainedModel"]) -> "TrainedModel":
    """The model that `restore` makes of `content`. A backbone of timm resizes images as it did in training.

    The entry `resizing` is taken out of `content` first. It is also in a file of format 3, if that was
    exported from an older sweep.
    """
    options: dict[str, Any] = {}
    for weights, prefix in _weights_of_timm(content["state"]["learner"]):
        options |= weights.pop(f"{prefix}resizing", {})
    model = restore()
    if options:
        import timm

        from instaparam_core.models.from_timm import FromTimm
        from instaparam_core.object_graph import reachable

        for backbone in (each for each in reachable(model.learner) if isinstance(each, FromTimm)):
            expected = timm.data.resolve_model_data_config(backbone.model) | options
            backbone.resize = timm.data.create_transform(**expected, normalize=False)
    return model


def upgraded_state(method: str, params: Mapping[str, Any], state: Mapping[str, Any]) -> dict[str, Any]:
    """The state of a trainer that has finished, under today's names. `params` have their old ones."""
    sizes, learner = state["stream_info"]["classes_per_task"], state["learner"]
    if method == "instaparam" or params.keys() >= {"controller_lr", "inherit_modules", "forced_module"}:
        learner = _with_conv2d(_with_network(learner, len(sizes)), ".branches.0.", contiguous=False)
        if "history" in learner:
            learner.setdefault("reached_late", learner["history"] < 0)
    elif method == "slda" or is_on_a_backbone(method, params):
        learner, backbone = _with_network(learner, len(sizes)), params.get("backbone") or params.get("model")
        if (backbone := backbone or "compact") in _ONLY_MODULE:
            learner = _with_conv2d(learner, _ONLY_MODULE[backbone], contiguous=True)
        elif backbone.startswith("timm:"):
            _give_timm_its_resizing(learner)
    disjoint = [list(range(*ends)) for ends in pairwise(accumulate(sizes, initial=0))]
    later_keys = {"stored_as_bytes": False, "permutations": [], "task_labels": disjoint}
    return {**later_keys, **state, "learner": learner}


def _with_network(state: Any, tasks: int) -> Any:
    """Renames a NetworkLearner's own part of a state, wherever a subclass has put that."""

    def prefixed(named: Mapping[str, Any]) -> dict[str, Any]:
        # A backbone's weights had no prefix, unless they would then have had the name of one of our heads.
        heads = {f"heads.{task}.{kind}" for task in range(tasks) for kind in ("weight", "bias")}
        whole = heads | {f"backbone.{name}" for name in heads & named.keys()}
        return {name if name in whole else f"backbone.{name}": value for name, value in named.items()}

    for part in _mappings_in(state):
        if part.keys() >= {"meta_graph", "optimizer"}:
            part["network"] = prefixed(part.pop("meta_graph"))
            for name in part.keys() & {"optimizer", "controller_optimizer"}:
                part[name] = {i: dict(zip(_MOMENTS[len(m)], m, strict=True)) for i, m in part[name].items()}
            if isinstance(elastic := part.get("elastic"), dict) and elastic.keys() == {"fisher", "anchor"}:
                part["elastic"] = {name: prefixed(tensors) for name, tensors in elastic.items()}
    return state


def _with_conv2d(state: Any, only_module: str, *, contiguous: bool) -> Any:
    """A convolution's `kernel`, of shape (outputs, size, size, inputs), becomes an nn.Conv2d's `weight`.

    Copies and moments of a kernel are found by its name or, where they have none, by its shape.
    """
    named = (item for part in _mappings_in(state) for item in part.items())
    shapes = {value.shape for name, value in named if str(name).endswith(".kernel")}

    def converted(value: Any, name: Any) -> Any:
        if isinstance(value, dict):
            return {renamed(key): converted(item, key) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(converted(item, None) for item in value)
        is_named = isinstance(name, str) and name not in (*_MOMENTS[3], *_MOMENTS[1])
        if getattr(value, "shape", None) not in shapes or (is_named and not name.endswith(".kernel")):
            return value
        return value.permute(0, 3, 1, 2).contiguous() if contiguous else value.permute(0, 3, 1, 2)

    def renamed(key: Any) -> Any:
        if not isinstance(key, str):
            return key
        return re.sub(r"\.kernel$", ".weight", key).replace(".branches.0.", only_module)

    return converted(state, None)


def _give_timm_its_resizing(state: Any) -> None:
    """Weights without the mark `own_transform` were trained on images that were stretched bilinearly."""
    for weights, prefix in _weights_of_timm(state):
        if not weights.pop(f"{prefix}own_transform", False):
            weights[f"{prefix}resizing"] = _BILINEAR_STRETCH


def _weights_of_timm(state: Any) -> Iterator[tuple[dict[Any, Any], str]]:
    """Each mapping that holds a backbone of timm, and the prefix of its names there."""
    for weights in _mappings_in(state):
        for prefix in ("", "backbone."):
            has_model = any(str(name).startswith(f"{prefix}model.") for name in weights)
            if has_model and weights.keys() >= {f"{prefix}mean", f"{prefix}std"}:
                yield weights, prefix


def _mappings_in(state: Any) -> Iterator[dict[Any, Any]]:
    if isinstance(state, dict):
        yield state
    if isinstance(state, dict | list | tuple):
        for item in state.values() if isinstance(state, dict) else state:
            yield from _mappings_in(item)
