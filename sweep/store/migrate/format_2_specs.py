"""Specs and parameters of format 2, in which the methods on a backbone called their rate `graph_lr`."""

import os
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from instaparam_core.methods import BUILT_IN
from sweep.spec.loading import Opened, open_document
from sweep.spec.reading import nones_as
from sweep.store.directory import SweepDirectory
from sweep.store.migrate import format_1
from sweep.store.records import FORMAT

_EXPORT_HEADING = "# Run it with: instaparam train FILE"
_OF_A_BACKBONE_LEARNER = {"frozen", "mask_future", "weight_decay"}
_ON_A_BACKBONE = ("finetune", "joint", "ewc", "replay", "er_ace", "derpp", "agem")


def open_spec(source: str | os.PathLike[str] | Mapping[str, Any]) -> Opened:
    """As `open_document`. An old export or sweep's spec is brought up to date, and a user's own is not."""
    document, folder = open_document(source)
    origin, beside = document.data.get("origin"), SweepDirectory(folder)
    exported_as_json = isinstance(origin, dict) and "sweep_id" in origin and "format" not in origin
    stored = not isinstance(source, Mapping) and Path(source).resolve() == beside.spec_file
    if document.heading == _EXPORT_HEADING or exported_as_json or (stored and is_old(beside)):
        document.data = upgraded_spec(document.data)
    if stored and beside.holds_a_sweep:  # earlier releases wrote the text None without quotes
        document.data = nones_as("None", document.data)
    return document, folder


def is_old(directory: SweepDirectory) -> bool:
    return directory.holds_a_sweep and directory.read_manifest().format < FORMAT


def upgraded_spec(old: Mapping[str, Any]) -> dict[str, Any]:
    """The keys of a spec of format 1 or 2, as they are today. A spec of today is left as it is."""
    spec = format_1.in_format_2(old)
    with suppress(AttributeError, KeyError, TypeError):  # what is malformed is refused when it is validated
        renamed = partial(upgraded_params, old["method"], whole=old["params"])
        spec["params"] = renamed(old["params"])
        spec["space"] = {
            name: entry | {"when": renamed(entry["when"])} if "when" in entry else entry
            for name, entry in renamed(old["space"]).items()
        }
        spec["search"] = old["search"] | {"enqueue": [*map(renamed, old["search"]["enqueue"])]}
    return spec


def upgraded_params(
    method: str, params: Mapping[str, Any], whole: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Parameters under today's names. For a space, a `when` or an enqueued point, `whole` has them all."""
    whole = whole or params
    if has_two_rates(method, whole):
        return {name: value for name, value in params.items() if name != "graph_lr"}
    if is_on_a_backbone(method, whole) and "lr" not in params:
        return {"lr" if name == "graph_lr" else name: value for name, value in params.items()}
    return dict(params)


def is_on_a_backbone(method: str, params: Mapping[str, Any]) -> bool:
    """A user's subclass of BackboneLearner is known by the parameters that it inherits."""
    return method in _ON_A_BACKBONE or params.keys() >= _OF_A_BACKBONE_LEARNER


def has_two_rates(method: str, params: Mapping[str, Any]) -> bool:
    """Whether a subclass declared an `lr` of its own, which has since taken the place of `graph_lr`."""
    return method not in BUILT_IN and params.keys() >= {"lr", "graph_lr", *_OF_A_BACKBONE_LEARNER}
