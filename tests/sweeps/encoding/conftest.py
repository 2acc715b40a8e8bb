import os
from pathlib import Path

import numpy as np
import pytest

from tests.core.builders import digits
from tests.sweeps.in_process import in_process

CODE = '''
import os
import time

import torch
from torch import nn

SCALE = float(os.environ.get("SCALE", 1))


class Counting(nn.Module):
    """Writes a dot for each example that it is given."""

    def __init__(self, info, seed=0):
        super().__init__()
        self.pixels, self.sign = info.pixels, 1
        self.linear = nn.Linear(64, 12)
        generator = torch.Generator().manual_seed(seed)
        for weights in self.linear.parameters():
            weights.data = torch.randn(weights.shape, generator=generator) / 4

    def forward(self, x):
        pixels = self.pixels(x).flatten(1)
        with open(os.environ["ENCODED"], "a") as log:
            log.write("." * len(x))
        if len(x) > 3:
            time.sleep(float(os.environ.get("PAUSE", 0)))
        return SCALE * self.sign * self.linear(pixels).relu()


def build(info):
    return Counting(info)


def drawn(info):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 12))


def by_the_batch():
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 12), nn.BatchNorm1d(12, track_running_stats=False))
'''


class Lab:
    """A folder with 300 + 60 digits, and an encoder that notes what it encodes."""

    def __init__(self, folder):

        self.folder, data = folder, digits()
        self.arrays = {
            "x_train": data.x_train[:300],
            "y_train": data.y_train[:300],
            "x_test": data.x_test[:60],
            "y_test": data.y_test[:60],
        }
        self.save()
        (folder / "net.py").write_text(CODE)

    def save(self):
        np.savez(self.folder / "digits.npz", **self.arrays)

    def spec(self, method="ridge", **data):
        data = {"source": "npz", "path": "digits.npz", "encoder": "net:build"} | data
        return {"data": data, "protocol": {"setting": "class_incremental"}, "method": method}

    def encoded(self):
        """How many examples have been encoded since the last call. Checks try a few more, again and again."""
        log = Path(os.environ["ENCODED"])
        count = log.stat().st_size if log.exists() else 0
        log.unlink(missing_ok=True)
        return count


CHECKED = 25
"""More examples than the checks of one launch ever try."""


@pytest.fixture
def lab(tmp_path, monkeypatch):
    (folder := tmp_path / "lab").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("ENCODED", str(tmp_path / "encoded"))
    with in_process():
        yield Lab(folder)
