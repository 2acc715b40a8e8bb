"""A frozen backbone gives what it would without the cache, and computes each image once."""

from pathlib import Path
from unittest import mock

import pytest

import sweep
from tests.sweeps.encoding.conftest import CHECKED

LEARNERS = """
import torch
from instaparam_core import ReplayLearner


class Thawing(ReplayLearner):
    def begin_task(self, task):
        super().begin_task(task)
        self.backbone.requires_grad_(task >= 2)


class Shrinking(ReplayLearner):
    def end_task(self, task):
        super().end_task(task)
        self.backbone.linear.weight.data.mul_(0.5)


class Switching(ReplayLearner):
    def begin_task(self, task):
        super().begin_task(task)
        self.backbone.sign = (-1) ** task


class Noisy(ReplayLearner):
    def loss(self, x, y):
        return super().loss(x + 0.5 * torch.randn_like(x), y)


class Listening(ReplayLearner):
    def loss(self, x, y):
        seen = []
        with self.backbone.linear.register_forward_hook(lambda *call: seen.append(call[-1])):
            loss = super().loss(x, y)
        return loss * seen[0].abs().mean()
"""


def frozen(lab, method="replay", data=(), **params):
    params = {"backbone": "net:build", "frozen": True, "lr": 0.03} | params
    return lab.spec(method, encoder=None, **dict(data)) | {"params": params}


def with_and_without(lab, spec):
    """Also how many images the run with the cache has computed."""
    with mock.patch("sweep.encoding.plan.frozen_backbones", return_value={}):
        plain = sweep.train(spec, quiet=True)
    assert lab.encoded() > 500
    return sweep.train(spec, quiet=True), plain, lab.encoded()


def assert_same(ours, plain):
    costs = {"cpu_seconds"}
    assert ours.model_dump(exclude=costs) == plain.model_dump(exclude=costs)


@pytest.mark.parametrize(
    ("method", "data", "params", "images"),
    [
        ("replay", {}, {}, 360),
        ("derpp", {}, {"flip": True}, 360 + 270),
        ("replay", {"scenario": "permuted", "tasks": 2}, {}, 2 * 360),
    ],
)
def test_scores_flops_and_stored_bytes_are_those_of_a_run_that_computes(lab, method, data, params, images):
    spec = frozen(lab, method, data, **params)
    spec["protocol"] = {} if data else spec["protocol"]
    ours, plain, encoded = with_and_without(lab, spec)
    assert ours.test.average_accuracy > 0.15
    assert_same(ours, plain)
    assert images - 5 <= encoded < images + CHECKED


@pytest.mark.parametrize("method", ["Thawing", "Shrinking", "Switching", "Noisy", "Listening"])
def test_a_subclass_that_changes_the_backbone_or_the_images_gets_what_it_asks_for(lab, method):
    Path("mine.py").write_text(LEARNERS)
    ours, plain, _ = with_and_without(lab, frozen(lab, f"mine:{method}"))
    assert (ours.test, ours.validation) == (plain.test, plain.validation)


@pytest.mark.parametrize("params", [{"crop": 1}, {"frozen": False}, {"backbone": "net:drawn"}])
def test_nothing_is_cached_where_runs_would_not_share_it(lab, params):
    sweep.train(frozen(lab, **params), quiet=True)
    assert not sweep.cache().entries


def test_trials_seeds_class_orders_and_data_encoder_share_the_features(lab):
    spec = frozen(lab) | {"search": {"trials": 3}}
    sweep.sweep(spec, out="swept", quiet=True)
    lab.encoded()  # the check before a sweep trains on a few batches
    sweep.train(spec, overrides={"seed": 4, "data.class_order_seed": 2}, quiet=True)
    assert 60 <= lab.encoded() < 60 + CHECKED
    sweep.train(lab.spec("ncm"), quiet=True)
    assert lab.encoded() < CHECKED


def test_a_model_of_timm_is_looked_up_and_its_export_is_whole(lab):
    data = {"samples_per_task": 4, "validation_per_task": 2, "tasks": 2}
    spec = lab.spec("ncm", encoder=None, **data) | {"params": {"backbone": "timm:resnet18.a1_in1k"}}
    from timm.models import ResNet

    with mock.patch.object(ResNet, "forward", autospec=True, side_effect=ResNet.forward) as computed:
        sweep.sweep(spec, overrides={"search.trials": 1}, out="swept", quiet=True)
    assert [len(call.args[1]) for call in computed.call_args_list] == [2, 1]  # for its size, and to compare
    sweep.export("swept", out="best.pt")
    assert len(sweep.load_model("best.pt").predict(lab.arrays["x_test"][:2])) == 2


def test_confirm_encodes_with_the_backbone_of_each_contender(lab):
    spec = frozen(lab, backbone="net:drawn") | {"space": {"backbone": ["net:drawn", "net:build"]}}
    sweep.sweep(spec, overrides={"search.sampler": "grid"}, out="swept", quiet=True)
    lab.encoded()
    sweep.confirm("swept", seeds=2, quiet=True)
    assert 60 <= lab.encoded() < 300
