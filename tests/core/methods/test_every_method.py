"""What holds of every built-in method, on every model."""

import pytest

from instaparam_core.methods import BUILT_IN
from instaparam_core.metrics import score
from tests.core.builders import (
    DEVICES,
    MODELS,
    assert_identical,
    colours,
    digit_stream,
    finish,
    through_a_file,
    trainer,
    weights,
)

pytestmark = [
    pytest.mark.parametrize("device", DEVICES),
    pytest.mark.parametrize("model", MODELS),
    pytest.mark.parametrize("method", BUILT_IN),
]


def test_it_learns(method, model, device):
    settings = {"graph_lr": 0.003, "crop": 0, "iterations": 1 if method == "instaparam" else 4}
    stream = digit_stream(dataset=colours(), tasks=2, samples_per_task=300)
    run = finish(trainer(method, stream, device=device, model=model, **settings))
    assert score(run.measurements.validation).learning_accuracy > 0.8


@pytest.mark.parametrize("pretrain_epochs", [0, 2])
def test_it_repeats_for_a_seed_and_resumes_exactly(method, model, device, pretrain_epochs):
    settings = {"iterations": 2, "flip": True, "crop": 1, "cutout": 2, "lr_decay": 0.5}
    settings |= {"ewc_lambda": 5} if method == "instaparam" else {}
    settings |= {"buffer_size": 15} if method == "replay" else {}
    settings |= {} if model == "compact" else {"momentum": 0.5}

    def fresh(seed=0):
        protocol = {"pretrain_epochs": pretrain_epochs}
        stream = digit_stream(seed, limit=3, protocol=protocol, samples_per_task=20, blur=0.2)
        return trainer(method, stream, seed, device, model=model, **settings)

    unbroken, resumed = finish(fresh()), fresh()
    while not resumed.finished:
        resumed.step()
        state = through_a_file(resumed.state_dict())
        resumed = fresh()
        resumed.load_state_dict(state)
    assert_identical(weights(resumed.learner.meta_graph), weights(unbroken.learner.meta_graph))
    assert resumed.measurements.model_dump(exclude={"cpu_seconds"}) == unbroken.measurements.model_dump(
        exclude={"cpu_seconds"}
    )

    other = fresh(seed=1)
    other.step()
    assert not other.learner.meta_graph.heads[0].weight.equal(unbroken.learner.meta_graph.heads[0].weight)
