"""Tunes continual-learning methods. The names here are the public ones; the submodules are internal."""

from instaparam_core.errors import InputError
from sweep.messages import SweepError
from sweep.process.environment import name_amd_gpus_for_ray
from sweep.verbs import (
    cache,
    check,
    compare,
    confirm,
    export,
    load_model,
    presets,
    report,
    status,
    submit,
    sweep,
    sync,
    train,
    ui,
)

name_amd_gpus_for_ray()

__all__ = [
    "InputError",
    "SweepError",
    "cache",
    "check",
    "compare",
    "confirm",
    "export",
    "load_model",
    "presets",
    "report",
    "status",
    "submit",
    "sweep",
    "sync",
    "train",
    "ui",
]
