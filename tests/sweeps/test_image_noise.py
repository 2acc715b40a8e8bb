"""A difference between two trials must outweigh the sampling of the test images."""

import json

import numpy as np
import pytest

import sweep
from tests.sweeps.in_process import in_process
from tests.sweeps.toy import sweep_in_process

# It reads its answer off the image: feature 0 holds that of trial 0, and feature 1 that of trial 1.
METHOD = """
import torch
from pydantic import BaseModel
from instaparam_core import Learner

class Reader(Learner):
    class Params(BaseModel):
        feature: int = 0
    def observe(self, x, y):
        pass
    def predict(self, x, task):
        answer = x.flatten(1)[:, self.params.feature]
        return torch.stack([-answer, answer], dim=1)
    def state_dict(self):
        return {}
    def load_state_dict(self, state):
        pass
"""


def images(count, gained, lost):
    """Both trials miss a quarter. Trial 1 alone gets `gained` more right, and trial 0 alone `lost`."""
    labels, right = np.arange(count) % 2, np.ones((count, 2))
    right[-count // 4 :] = right[:gained, 0] = right[gained : gained + lost, 1] = -1
    distinct = np.random.default_rng(count).uniform(1, 2, right.shape)
    return (distinct * right * (2 * labels - 1)[:, None]).astype("float32"), labels


def confirmed(folder, count, gained, lost):
    (x, y), (x_test, y_test) = images(200, 60, 0), images(count, gained, lost)
    np.savez(folder / "data.npz", x_train=x, y_train=y, x_test=x_test, y_test=y_test)
    (folder / "reader.py").write_text(METHOD)
    spec = {
        "data": {"source": "npz", "path": "data.npz", "tasks": 1, "validation": 0.5},
        "method": "reader:Reader",
        "space": {"feature": [1]},
        "search": {"sampler": "grid"},
        "objective": {"maximize": "average_accuracy"},
    }
    (folder / "spec.yaml").write_text(json.dumps(spec))
    sweep_in_process(folder / "spec.yaml", folder / "out")
    with in_process():
        return sweep.confirm(folder / "out", top=1, seeds=3, quiet=True)


@pytest.mark.parametrize(
    ("count", "gained", "lost", "is_real"),
    [(400, 1, 0, False), (400, 4, 0, False), (400, 30, 22, False), (10_000, 300, 200, True)],
)
def test_where_the_seed_changes_nothing_a_gain_is_judged_image_by_image(
    tmp_path, monkeypatch, count, gained, lost, is_real
):
    monkeypatch.chdir(tmp_path)  # or each launch lists the repository's files
    outcome = confirmed(tmp_path, count, gained, lost)
    found = outcome.trials[0].test_minus_trial_0.average_accuracy
    assert (found.mean, found.std) == pytest.approx(((gained - lost) / count, 0))
    assert ("its accuracy is better" in outcome.verdict) == is_real
    # Bonett and Price's interval for paired proportions. Unpaired, the last would be 1.2 points, not 0.44.
    expected = 1.96 * np.sqrt(gained + lost + 2 - (gained - lost) ** 2 / count) / count
    assert found.high - found.mean == pytest.approx(expected, rel=0.25)
    assert "± 0.00" not in sweep.export(tmp_path / "out", format="markdown")
