"""Old states that the stored releases do not cover, built by hand."""

import shutil
from pathlib import Path

import torch

from instaparam_core.methods.finetune import Finetune
from instaparam_core.training.trainer import Trainer
from sweep.exports.weights import read_weights
from sweep.store.comparison import ComparisonDirectory
from sweep.store.migrate import comparison_record_of
from sweep.store.migrate.format_2_specs import upgraded_params, upgraded_spec
from sweep.store.migrate.format_2_weights import upgraded_state
from sweep.store.records import FORMAT
from tests.core.builders import digit_stream, finish

INHERITED = {"model": "compact", "mask_future": True, "frozen": False, "weight_decay": 0}


def upgraded(learner, **params):
    state = {"stream_info": {"classes_per_task": (2, 3)}, "learner": learner}
    return upgraded_state("mine:Mine", INHERITED | params, state)


def test_only_a_method_on_a_backbone_has_its_rate_renamed():
    params = INHERITED | {"graph_lr": 0.1}
    assert upgraded_params("mine:Mine", params) == INHERITED | {"lr": 0.1}
    assert upgraded_params("mine:Mine", {"graph_lr": [1, 2]}, params) == {"lr": [1, 2]}
    assert upgraded_params("mine:Mine", params | {"lr": 0.5}) == INHERITED | {"lr": 0.5}
    for method in ("instaparam", "mine:Mine"):
        assert upgraded_params(method, {"graph_lr": 0.1}) == {"graph_lr": 0.1}


def test_a_stored_spec_has_its_rate_renamed_wherever_it_stands():
    def spec(rate):
        space = {rate: [0.1, 0.2], "crop": {"choices": [1], "when": {rate: 0.1}}}
        return {"method": "ewc", "params": {rate: 0.1}, "space": space, "search": {"enqueue": [{rate: 1}]}}

    assert upgraded_spec(spec("graph_lr")) == upgraded_spec(spec("lr")) == spec("lr")


def test_a_rate_that_a_stored_comparison_fixed_is_renamed(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format_2") / "comparison.tar.xz", tmp_path)
    directory = ComparisonDirectory(tmp_path / "comparison")
    record = directory.read()
    record.cells[0].fixed = ["width", "graph_lr"]
    directory.write(record)
    assert comparison_record_of(directory).cells[0].fixed == ["width", "lr"]


def test_a_subclass_keeps_its_nested_state_and_its_copies_of_the_network():
    kernel, head, step = torch.randn(4, 3, 3, 2), torch.randn(2, 4), torch.tensor(7.0)
    weight = torch.einsum("orci->oirc", kernel)
    old = {
        "base": {
            "meta_graph": {"layers.1.branches.0.0.kernel": kernel, "heads.1.weight": head},
            "optimizer": {0: [2 * kernel, 3 * kernel, step]},
        },
        "teacher": {"backbone.layers.1.branches.0.0.kernel": kernel},
        "anchors": [kernel, head],
        "of_the_same_shape": kernel,
    }
    new = {
        "base": {
            "network": {"backbone.layers.1.residual.0.weight": weight, "heads.1.weight": head},
            "optimizer": {0: {"exp_avg": 2 * weight, "exp_avg_sq": 3 * weight, "step": step}},
        },
        "teacher": {"backbone.layers.1.residual.0.weight": weight},
        "anchors": [weight, head],
        "of_the_same_shape": kernel,
    }
    state = upgraded(old)
    torch.testing.assert_close(state["learner"], new)
    assert state["task_labels"] == [[0, 1], [2, 3, 4]]


def test_a_users_backbone_keeps_its_own_heads_and_kernels():
    names = ["heads.0.bias", "backbone.heads.0.bias", "heads.2.bias", "conv.kernel"]
    old = {"meta_graph": dict.fromkeys(names, torch.zeros(1, 2, 3, 4)), "optimizer": {}}
    new = upgraded(old, backbone="mine:network")["learner"]["network"]
    assert list(new) == [*names[:2], "backbone.heads.2.bias", "backbone.conv.kernel"]
    assert new["backbone.conv.kernel"].shape == (1, 2, 3, 4)


def test_weights_of_timm_without_its_own_transform_are_still_given_stretched_images():
    def network(**mark):
        old = {"meta_graph": {"mean": 0, "std": 1, "model.fc.bias": 2} | mark, "optimizer": {}}
        return upgraded(old, backbone="timm:resnet18")["learner"]["network"]

    assert network()["backbone.resizing"]["crop_mode"] == "squash"
    assert list(network(own_transform=True)) == ["backbone.mean", "backbone.std", "backbone.model.fc.bias"]


def test_an_export_of_such_weights_stretches_its_images(tmp_path):
    params = {"backbone": "timm:test_resnet", "pretrained": False}
    stream = digit_stream(limit=1, samples_per_task=10)
    state = finish(Trainer(stream, Finetune, params, seed=0)).state_dict()
    content = {"format": FORMAT, "method": "finetune", "params": params, "seed": 0, "state": state}
    x = stream.sample_inputs(0, 3)
    stretched = torch.nn.functional.interpolate(stream.info.pixels(x), (160, 160), mode="bilinear")

    def distance_from_stretched():
        torch.save(content, tmp_path / "weights.pt")
        backbone = read_weights(tmp_path / "weights.pt", "cpu").learner.backbone
        backbone.model = torch.nn.Identity()
        return (backbone(x) - (stretched - backbone.mean) / backbone.std).abs().max()

    assert distance_from_stretched() > 0.1
    resizing = {"interpolation": "bilinear", "crop_pct": 1.0, "crop_mode": "squash"}
    state["learner"]["network"]["backbone.resizing"] = resizing
    assert distance_from_stretched() < 1e-4
