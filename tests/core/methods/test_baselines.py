import re

import numpy as np
import pytest
import torch
from torch import nn
from torchvision.models.resnet import BasicBlock

from instaparam_core import BackboneLearner
from instaparam_core.metrics import score
from instaparam_core.models.meta_graph import MetaGraph, RoutedLayer
from instaparam_core.training.loading import load_method
from instaparam_core.training.trainer import Trainer
from tests.core.builders import (
    MODELS,
    assert_identical,
    batch,
    colours,
    digit_stream,
    finish,
    learner,
    through_a_file,
    trainer,
    weights,
)


def test_ewc_without_a_strength_is_finetuning():
    runs = [
        finish(trainer(m, digit_stream(limit=2, samples_per_task=50), **p))
        for m, p in [("finetune", {}), ("ewc", {"ewc_lambda": 0})]
    ]
    assert_identical(*(weights(run.learner.network) for run in runs))


def test_ewc_holds_the_weights_near_their_anchor():
    def drift(strength):
        run = trainer("ewc", digit_stream(limit=2), ewc_lambda=strength)
        run.step()
        before = weights(run.learner.backbone.layers)
        after = weights(finish(run).learner.backbone.layers)
        return sum((after[name] - before[name]).square().sum() for name in before)

    assert drift(1e6) < drift(0) / 4


def test_the_reservoir_is_an_even_sample_of_the_stream():
    method = learner("replay", width=4, buffer_size=200, lr=0)
    for task in range(3):
        method.begin_task(task)
        for _ in range(4):
            x, y = batch(task, size=250)
            method.observe(x.fill_(task), y)
    tasks = method.buffer.labels // 2
    assert method.buffer.images.mean(dim=(1, 2, 3)).tolist() == tasks.tolist()
    assert tasks.bincount().tolist() == pytest.approx([200 / 3] * 3, abs=20)
    assert method.stored_bytes() == {"buffer": 200 * (3 * 8 * 8 * 4 + 8)}


def test_without_task_identity_only_replay_remembers():
    def forgetting(method):
        stream = digit_stream(limit=3, protocol={"task_known": False}, samples_per_task=120)
        return score(
            finish(trainer(method, stream, lr=3e-3, iterations=3)).measurements.validation
        ).average_forgetting

    assert forgetting("finetune") > 0.6
    assert forgetting("replay") < 0.2


@pytest.mark.parametrize(
    ("warmup", "decay", "expected"),
    [
        (0, 0, [1, 1, 1, 1]),
        (0, 0.5, [1, 0.875, 0.75, 0.625]),
        (0.5, 0, [0.5, 1, 1, 1]),
        (1, 1, [0.25, 0.375, 0.375, 0.25]),
    ],
)
def test_the_learning_rate_rises_and_decays_within_each_task(warmup, decay, expected):
    method, rates = learner("finetune", lr=1.0, lr_warmup=warmup, lr_decay=decay), []
    for task in range(2):
        method.begin_task(task)
        for _ in range(4):
            method.observe(torch.zeros(2, 3, 8, 8), batch(task, size=2)[1])
            rates.append(method.optimizer.param_groups[0]["lr"])
    assert rates == expected * 2


@pytest.mark.parametrize("model", MODELS)
def test_a_plain_backbone_is_the_first_path_of_its_meta_graph(model):
    plain, routed = learner("finetune", model=model).backbone, learner(model=model).backbone
    first = [value for name, value in routed.state_dict().items() if not re.search(r"branches\.[1-9]", name)]
    plain.load_state_dict(dict(zip(plain.state_dict(), first, strict=True)))
    x, first_modules = batch()[0], np.zeros((10, *routed.shape), dtype=bool)
    first_modules[:, :, 0] = True
    assert not any(isinstance(module, MetaGraph | RoutedLayer) for module in plain.modules())
    torch.testing.assert_close(plain(x), routed(x, first_modules))


@pytest.mark.parametrize("method", ["finetune", "ewc", "replay"])
def test_a_baseline_trains_and_resumes_on_a_backbone_with_batch_norm(method):
    class OnResNet(load_method(method)):
        def build_backbone(self):
            return nn.Sequential(BasicBlock(3, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten()), 3

    def fresh():
        stream = digit_stream(dataset=colours(), tasks=2, samples_per_task=200)
        return Trainer(stream, OnResNet, {"lr": 0.05}, seed=0)

    unbroken, first, resumed = finish(fresh()), fresh(), fresh()
    first.step()
    resumed.load_state_dict(through_a_file(first.state_dict()))
    assert_identical(finish(resumed).learner.state_dict(), unbroken.learner.state_dict())
    assert score(unbroken.measurements.validation).learning_accuracy > 0.9
    # The statistics come from the 40 training batches, and from no held-out image.
    assert unbroken.learner.backbone[0].bn1.num_batches_tracked == 40


@pytest.mark.filterwarnings("ignore:Field name .graph_lr")
def test_a_subclass_that_declares_the_rate_under_its_other_name_loads_weights_but_does_not_train():
    class Renamed(BackboneLearner):
        class Params(BackboneLearner.Params):
            graph_lr: float = 0.5

    trained, restored, (x, y) = learner("finetune"), learner(Renamed), batch()
    trained.observe(x, y)
    restored.load_state_dict(trained.state_dict())
    assert restored.predict(x, 0).equal(trained.predict(x, 0))
    with pytest.raises(TypeError, match="Declare lr instead"):
        Trainer(digit_stream(), Renamed, {}, seed=0)
