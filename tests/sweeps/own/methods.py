"""Writes methods as a user would."""

import runpy
import shutil
from pathlib import Path
from textwrap import dedent, indent

import torch
import yaml

MEANS = """\
import torch
from pydantic import BaseModel

from instaparam_core import Learner


class Means(Learner):
    class Params(BaseModel):
        rate: float = 0.1

    default_space = {"rate": [0.1, 0.2, 0.3]}

    def __init__(self, params, info, seed, device):
        super().__init__(params, info, seed, device)
        self.means = torch.zeros(info.num_classes, 64)

    def observe(self, x, y):
        for image, label in zip(x.flatten(1), y):
            self.means[label] = self.means[label].lerp(image, self.params.rate)

    def predict(self, x, task):
        return -torch.cdist(x.flatten(1), self.means)

    def state_dict(self):
        return {"means": self.means}

    def load_state_dict(self, state):
        self.means.copy_(state["means"])


class Mine(Means):
"""


def write_method(folder, body="pass", top="", **spec):
    """`body` is that of the class Mine, and `top` goes before all else. Returns the spec's file."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "mine.py").write_text(dedent(top) + "\n" + MEANS + indent(dedent(body).strip(), "    ") + "\n")
    document = {
        "data": {"source": "digits", "tasks": 2, "samples_per_task": 60},
        "method": "mine:Mine",
        "search": {"pruner": "none"},
    }
    (folder / "mine.yaml").write_text(yaml.safe_dump(document | spec))
    return folder / "mine.yaml"


def write_research(folder):
    """A ResNet with BatchNorm, its own buffer, helper modules and a file of weights."""
    shutil.copytree(Path(__file__).with_name("research"), folder)
    (folder / "checkpoints").mkdir()
    torch.manual_seed(0)
    torch.save(runpy.run_path(folder / "resnet.py")["trunk"]().state_dict(), folder / "checkpoints/trunk.pt")
    return folder


def line_of(file, text):
    [number] = (n for n, line in enumerate(file.read_text().splitlines(), 1) if text in line)
    return f"{file}:{number}"


def accuracies(status):
    return [trial.validation.average_accuracy if trial.validation else trial.error for trial in status.trials]
