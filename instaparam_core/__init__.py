"""Trains one configuration of an online continual-learning method.

The names here are what a method of your own is written against. The submodules are internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from instaparam_core.errors import InputError

if TYPE_CHECKING:
    from instaparam_core.learner import Learner
    from instaparam_core.stream_info import StreamInfo

__all__ = ["InputError", "Learner", "StreamInfo"]


def __getattr__(name: str) -> Any:
    # Importing torch takes seconds, which `instaparam --help` and `status` should not pay.
    if name in __all__:
        return getattr(import_module("instaparam_core.learner"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
