import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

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


def test_a_pass_without_gradients_takes_none_from_a_later_pass():
    """As in `mir`, which first chooses what to replay. torch 2.9 fails this if autocast keeps its casts."""
    layer, x = nn.Linear(3, 3), torch.ones(2, 3)
    with learner("mir", precision="bfloat16").autocast():
        assert not torch.is_autocast_cache_enabled()
        with torch.no_grad():
            layer(x)
        loss = layer(x).sum()
    loss.backward()
    assert layer.weight.grad.equal(torch.full((3, 3), 2.0))


def test_it_learns_about_as_much_as_float32():
    full, half = (
        np.mean(
            finish(trainer(stream=digit_stream(limit=3), precision=precision)).measurements.validation[-1]
        )
        for precision in ("float32", "bfloat16")
    )
    assert half > 0.85
    assert half == pytest.approx(full, abs=0.05)


@pytest.mark.parametrize(
    ("convolution", "size", "stride"),
    [(F.conv2d, (1, 1), 2), (F.conv2d, (5, 1), (1, 2)), (F.conv2d, (4, 2), 3), (F.conv1d, (1,), 2)],
)
@pytest.mark.parametrize("by_name", [False, True])
def test_a_map_narrower_than_the_stride_gets_the_gradient_of_float32(convolution, size, stride, by_name):
    made = learner("finetune", precision="bfloat16")
    x, kernel = torch.randn(10, 32, *size), torch.randn(64, 32, *[3] * len(size), requires_grad=True)
    with made.autocast():
        if by_name:
            output = convolution(input=x, weight=kernel, stride=stride, padding=1)
        else:
            output = convolution(x, kernel, None, stride, 1)
    assert output.dtype == torch.bfloat16
    expected = torch.autograd.grad(convolution(x, kernel, None, stride, 1).sum(), kernel)
    torch.testing.assert_close(torch.autograd.grad(output.sum(), kernel), expected)


@pytest.mark.parametrize(
    ("kind", "size", "stride"),
    [
        (nn.Conv3d, (2, 2, 2), 1),
        (nn.ConvTranspose1d, (1,), 3),
        (nn.ConvTranspose2d, (1, 1), 2),
        (nn.ConvTranspose3d, (2, 2, 2), 1),
    ],
)
def test_transposed_and_3d_convolutions_get_the_gradient_of_float32(kind, size, stride):
    made = learner("finetune", precision="bfloat16")
    layer, x = kind(32, 64, 3, stride, padding=1), torch.randn(10, 32, *size)
    with made.autocast():
        output = layer(x)
    assert output.dtype == torch.bfloat16
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), layer.weight) for y in (output, layer(x))))


def test_a_map_as_wide_as_the_stride_is_convolved_in_bfloat16():
    made = learner("finetune", precision="bfloat16")
    x, kernel = torch.randn(10, 32, 1, 2), torch.randn(64, 32, 3, 3)
    with made.autocast():
        output = F.conv2d(x, kernel, stride=2, padding=1)
    assert torch.equal(output, F.conv2d(x.bfloat16(), kernel.bfloat16(), stride=2, padding=1))
