"""Trains one configuration of an online continual-learning method.

The names here are what a method of your own is written against. The submodules are internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from instaparam_core.errors import InputError

if TYPE_CHECKING:
    from instaparam_core.learner import Learner
    from instaparam_core.methods.parts.augmentation import augment
    from instaparam_core.methods.parts.backbone import BackboneLearner, ReplayLearner
    from instaparam_core.methods.parts.buffer import Reservoir
    from instaparam_core.stream_info import StreamInfo

__all__ = ["BackboneLearner", "InputError", "Learner", "ReplayLearner", "Reservoir", "StreamInfo", "augment"]

_HOMES = {
    "BackboneLearner": "methods.parts.backbone",
    "Learner": "learner",
    "ReplayLearner": "methods.parts.backbone",
    "Reservoir": "methods.parts.buffer",
    "StreamInfo": "stream_info",
    "augment": "methods.parts.augmentation",
}


def __getattr__(name: str) -> Any:
    # Importing torch takes seconds, which `instaparam --help` and `status` should not pay.
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
