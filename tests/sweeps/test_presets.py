"""The presets, trained."""

import numpy as np
import pytest

import sweep
from instaparam_core.data.dataset import Dataset
from search_spaces import Range
from sweep.runner.training import build_trainer
from sweep.spec import load_spec
from tests.core.builders import digits, finish
from tests.sweeps.presets import SWEEP_PRESETS

SIX = ["graph_lr", "controller_lr", "gamma", "mu", "ewc_lambda", "iterations"]


@pytest.mark.parametrize("name", SIX)
def test_each_searched_parameter_changes_the_outcome_inside_its_range(name):
    entry = load_spec("cifar10", searching=True).space[name]
    assert load_spec("digits", searching=True).space[name] == entry
    ends = (entry.low, entry.high) if isinstance(entry, Range) else (entry.choices[0], entry.choices[-1])
    # λ acts on modules that tasks share, and μ on those that the penalty has not ruled out.
    settings = {
        "data.source": "digits",
        "data.validation": 0.4,
        "params": {"width": 8, "modules": 3, "graph_lr": 3e-3, "gamma": 0.001},
    }

    def matrix(value):
        spec = load_spec("cifar10", settings | {f"params.{name}": value}, searching=False)
        return finish(build_trainer(spec.run(), digits())).measurements.validation

    assert matrix(ends[0]) != matrix(ends[1])


@pytest.mark.parametrize("preset", sorted(set(SWEEP_PRESETS) - {"demo", "digits"}))
def test_each_preset_trains_on_a_stand_in_for_its_data(preset):
    settings = {"params.width": 4, "params.iterations": 1, "data.samples_per_task": 10}
    spec = load_spec(preset, settings, searching=False)
    protocol = spec.protocol.changed(pretrain_epochs=min(spec.protocol.pretrain_epochs, 1), tune_tasks=2)
    classes = {"cifar10": 10, "cifar100": 100, "tiny_imagenet": 200}[spec.data.source]
    y = np.arange(3 * classes) % classes
    x = np.random.RandomState(0).randint(256, size=(len(y), 8, 8, 3), dtype=np.uint8)
    dataset = Dataset(x_train=x, y_train=y, x_test=x, y_test=y, class_names=tuple(map(str, range(classes))))
    run = finish(build_trainer(spec.run(protocol=protocol), dataset))
    assert run.stream.info.classes_per_task == ({10: 2, 100: 10, 200: 20}[classes],) * 2
    assert run.stream.protocol.first_scored_task == (
        2 if preset in ("cifar100_paper", "tiny_imagenet_paper") else 1
    )
    assert np.shape(run.measurements.routes[1].share_picked)[0] == (8 if preset.endswith("_paper") else 4)


def test_instaparam_forgets_less_than_finetuning():
    settings = {"params.width": 16, "params.flip": False, "params.graph_lr": 3e-3}
    ours, theirs = (
        sweep.train(
            {"data": {"source": "digits"}, "method": method}, overrides=settings, quiet=True
        ).validation
        for method in ("instaparam", "finetune")
    )
    assert ours.average_forgetting < 0.03 < theirs.average_forgetting


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.soak) for seed in (1, 2))])
def test_the_demo_starts_with_forgetting_that_its_space_can_cure(seed):
    spec = load_spec("demo", searching=True)
    assert all(spec.params[name] in entry for name, entry in spec.space.items())
    start, exploring = (
        sweep.train("demo", overrides={"seed": seed, **changed}, quiet=True).validation
        for changed in ({}, {"params.gamma": 0.5})
    )
    assert start.average_forgetting - exploring.average_forgetting > 0.05
    assert exploring.average_accuracy > start.average_accuracy
