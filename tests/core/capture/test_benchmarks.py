"""The benchmarks of `make test-gpu`, as far as the stand-in can run them."""

import re

import pytest
import torch

from benchmarks import gpu as benchmark
from tests.stand_in_gpu import stand_in_gpu

SMALL = ["method=replay", "params={backbone: mlp, width: 8, buffer_size: 20}"]


@pytest.fixture
def lines(monkeypatch, tmp_path):
    monkeypatch.setattr(benchmark, "WORK", {"compact": SMALL})
    monkeypatch.setattr(benchmark, "_SECONDS", 0.001)
    monkeypatch.setattr(benchmark, "_rate_of_products", lambda: 1e12)
    monkeypatch.setattr(torch.cuda, "reset_peak_memory_stats", lambda: None)
    with stand_in_gpu():
        yield benchmark.measure(benchmark.generated_data(tmp_path, 300), tmp_path)


def test_each_kind_of_step_and_a_whole_run_are_timed(lines):
    kinds = re.findall(r"compact, (.*): [1-9]\d* steps/s", "\n".join(lines))
    assert kinds == ["routed steps", "replays", "replays in bfloat16", "a whole run"]


def test_a_step_that_was_not_captured_is_not_reported_as_a_replay(lines, monkeypatch):
    monkeypatch.setattr("instaparam_core.ReplayLearner.capturable", False)
    with pytest.raises(RuntimeError, match=r"was not captured: .* does not set `capturable"):
        list(lines)
