"""How long the answers take that need no training."""

import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median


def measure(data: list[str], folder: Path) -> Iterator[str]:
    (folder / "mistyped.yaml").write_text("data: {source: digits}\nserach: {trials: 3}\n")
    for arguments, code in [(["--help"], 0), (["sweep", "mistyped.yaml"], 2)]:
        seconds = []
        for _ in range(9):
            started = time.perf_counter()
            done = subprocess.run(
                [sys.executable, "-m", "sweep", *arguments], cwd=folder, capture_output=True
            )
            seconds.append(time.perf_counter() - started)
            assert done.returncode == code, done.stderr
        yield f"instaparam {' '.join(arguments)}: {median(seconds):.2f} s"
