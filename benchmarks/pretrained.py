"""The methods on frozen features against published tables, each tuned on validation data by `compare`.

The variable BANKING77 names the folder of that data set. CIFAR-100 is read from CIFAR-10's path, with its own
name, and each of its two encodings takes hours on a CPU. The times are those of an empty cache only if you
clear it first.
"""

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import yaml

import sweep
from benchmarks.watching import watch
from search_spaces import preset_text


class Table(NamedTuple):
    preset: str
    settings: list[str]
    published: dict[str, float]
    """If there are any, only these methods are run."""


BRIEFLY = ["protocol.tune_tasks=2", "data.validation_per_task=200", "search.trials=3", "seeds=2"]
TABLES = {
    "minilm": Table("pretrained_text", [], {}),
    # Momeni et al., AAAI 2025.
    "bart": Table(
        "pretrained_text",
        ["data.encoder=hf:facebook/bart-base", "data.encoder_precision=bfloat16"],
        {"ncm": 71.1, "slda": 89.1, "klda": 92.2},
    ),
    # McDonnell et al., NeurIPS 2023.
    "vit": Table("pretrained_cifar100", BRIEFLY, {"ncm": 83.4, "ridge": 87.0, "ranpac": 89.0}),
    "vit_layers": Table("pretrained_cifar100", [*BRIEFLY, "data.encoder_layers=6"], {"ranpac": 89.0}),
}


def measure(data: list[str], folder: Path) -> Iterator[str]:
    if banking := os.environ.get("BANKING77"):
        for name in ("minilm", "bart"):
            yield from compared(name, [f"data.path={banking}"], folder)
    for name in ("vit", "vit_layers"):
        yield from compared(name, [setting.replace("cifar10", "cifar100") for setting in data], folder)


def compared(name: str, data: list[str], folder: Path) -> Iterator[str]:
    table, out = TABLES[name], folder / name
    spec: dict[str, Any] = yaml.safe_load(preset_text(table.preset))
    (file := out.with_suffix(".json")).write_text(
        json.dumps(spec | {"methods": [*table.published] or spec["methods"]})
    )
    options = [f"--set={setting}" for setting in (*table.settings, *data)]
    seen = watch(
        [sys.executable, "-m", "sweep", "compare", file, "--out", out, *options], out.with_suffix(".log")
    )
    yield f"{name}: {seen.wall_seconds:.0f} s from the command to the table"
    for cell in sweep.status(out).cells:
        found, published = cell.test.overall_accuracy, table.published.get(cell.method)
        yield f"{name}, {cell.method}: {100 * found.mean:.2f}" + (
            f" against {published}" if published else ""
        )
