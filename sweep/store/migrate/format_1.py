"""What format 1 (release 4c7d2a5) did otherwise than format 2. Its files are those of format 2.

It split every data set by class, kept only the high byte of 16-bit images, and evaluated a user's method in
training mode.
"""

from collections.abc import Mapping
from typing import Any

from sweep.store.directory import SweepDirectory

DATA_DEFAULTS = {
    "image_size": None,
    "tasks": 5,
    "class_order_seed": None,
    "validation": 0.1,
    "samples_per_task": None,
    "blur": 0.0,
}


def in_format_2(spec: Mapping[str, Any]) -> dict[str, Any]:
    """Exports and confirmations did not say their format, but they spelt out all the keys that it had."""
    data = spec["data"] if isinstance(spec.get("data"), dict) else {}
    if data.keys() >= DATA_DEFAULTS.keys() and data.keys().isdisjoint({"high_byte", "degrees_per_task"}):
        return {**spec, "data": {"scenario": "split", "high_byte": data.get("source") == "folder"} | data}
    return dict(spec)


def evaluated_in_training_mode(directory: SweepDirectory) -> bool:
    return directory.read_manifest().format == 1 and bool(directory.read_method_files())
