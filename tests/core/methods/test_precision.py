import numpy as np
import pytest
import torch

from tests.core.builders import batch, digit_stream, finish, learner, trainer


@pytest.mark.parametrize(
    ("method", "params"),
    [
        ("instaparam", {}),
        ("instaparam", {"controller": "discriminant", "filters": 4}),
        ("instaparam", {"model": "paper", "norm": "batch", "skip_layers": True, "iterations": 1}),
        ("instaparam", {"model": "single", "iterations": 1}),
        ("ewc", {}),
        ("agem", {}),
        ("derpp", {}),
        ("er_ace", {}),
    ],
)
def test_training_is_in_bfloat16_and_all_that_is_kept_is_not(method, params):
    made, seen = learner(method, precision="bfloat16", **params), set()
    for module in made.backbone.modules():
        if isinstance(module, torch.nn.Conv2d):
            module.register_forward_hook(lambda _, __, output: seen.add(output.dtype))
    for task in (0, 1):
        made.begin_task(task)
        assert made.observe(*batch(task)).dtype == torch.float32
        made.end_task(task)
    assert seen == {torch.bfloat16}
    assert {weights.dtype for weights in made.network.parameters()} == {torch.float32}
    seen.clear()
    with torch.no_grad():
        made.predict(batch()[0], 0)
    assert seen == {torch.float32}


def test_it_learns_about_as_much_as_float32():
    full, half = (
        np.mean(
            finish(trainer(stream=digit_stream(limit=3), precision=precision)).measurements.validation[-1]
        )
        for precision in ("float32", "bfloat16")
    )
    assert half > 0.85
    assert half == pytest.approx(full, abs=0.05)
