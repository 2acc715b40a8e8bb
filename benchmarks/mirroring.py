"""How long a comparison of 60 cells goes on after its last cell, which is mostly for MLflow."""

import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from shutil import rmtree

import yaml

import sweep
from benchmarks.watching import watch
from sweep.store.comparison import ComparisonDirectory


def measure(data: list[str], folder: Path) -> Iterator[str]:
    spec, directory = folder / "spec.json", ComparisonDirectory(folder / "comparison")
    widths = {f"width {width}": {"params.width": width} for width in range(16, 64, 4)}
    smaller = {"settings": widths, "search": {"trials": 2}, "seeds": 2}
    spec.write_text(json.dumps(yaml.safe_load(sweep.presets("baselines")) | smaller))
    rmtree(directory.path, ignore_errors=True)
    seen = watch([sys.executable, "-m", "sweep", "compare", spec, "--out", directory.path], folder / "log")
    # The manifest is last written when the last cell ends. Stopping Ray and the summary count too.
    after = time.time() - directory.manifest_file.stat().st_mtime
    yield (
        f"{len(directory.read().cells)} cells take {seen.wall_seconds:.0f} s, of which {after:.0f} s "
        f"({after / seen.wall_seconds:.0%}) come after the last one"
    )
