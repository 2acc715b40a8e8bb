"""A run's FLOPs for each streamed image."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from instaparam_core import BackboneLearner, gpu
from instaparam_core.training.flop_rules import products
from instaparam_core.training.flops import TaskFlops
from instaparam_core.training.loading import load_method
from instaparam_core.training.trainer import Trainer
from tests.core.builders import digit_stream, finish
from tests.stand_in_gpu import DEVICE, stand_in_gpu

# An MLP of 64, 8, 8 and 10 units. Each product is made forward, for its weight and, but in the first layer,
# for its input.
A_PASS = 2 * (2 * 64 * 8 + 3 * 8 * 8 + 3 * 8 * 10)
MLP = {"backbone": "mlp", "width": 8}


def flops_of(method, params, device="cpu", images=205):
    method = load_method(method) if isinstance(method, str) else method
    stream = digit_stream(tasks=1, samples_per_task=images, protocol={"setting": "class_incremental"})
    return finish(Trainer(stream, method, MLP | params, seed=0, device=device)).measurements.flops_per_image


def counted(work):
    with (flops := TaskFlops(0)).counted():
        work()
    return flops.total


@pytest.mark.parametrize(
    ("method", "params", "passes"),
    [
        ("finetune", {}, 1),
        ("joint", {"iterations": 3}, 3),
        ("replay", {"iterations": 2, "replay_batch_size": 5}, 2 * (205 + 20 * 5) / 205),
        ("gdumb", {"buffer_size": 30, "epochs": 4}, 30 * 4 / 205),
    ],
)
def test_they_are_those_worked_by_hand_on_a_cpu_and_in_replays(method, params, passes):
    assert flops_of(method, params) == pytest.approx(passes * A_PASS)
    with stand_in_gpu(), gpu.in_use():
        assert flops_of(method, params, DEVICE) == pytest.approx(passes * A_PASS)


def test_the_sample_does_not_keep_step_with_a_period():
    for period in (2, 4, 10):
        flops = TaskFlops(3000)
        for number in range(3000):
            with flops.batch("plain"):
                if number % period == 0:
                    torch.ones(1, 1) @ torch.ones(1, 1)
        assert flops.total == pytest.approx(2 * 3000 / period, rel=0.25)


def test_a_method_that_multiplies_nothing_has_none():
    class Idle(BackboneLearner):
        def observe(self, x, y):
            pass

    assert flops_of(Idle, {}, images=20) is None


def test_groups_attention_and_products_in_place():
    x = torch.ones(2, 8, 5, 5, requires_grad=True)
    grouped, transposed = nn.Conv2d(8, 4, 3, groups=2), nn.ConvTranspose2d(8, 4, 3)
    assert counted(lambda: grouped(x).sum().backward()) == 3 * 2 * (2 * 4 * 3 * 3) * (4 * 9)
    assert counted(lambda: transposed(x)) == 2 * x.numel() * (4 * 9)
    assert counted(lambda: F.scaled_dot_product_attention(x, x, x).sum().backward()) == 3 * 2 * 16 * 2 * 5**3
    assert counted(lambda: torch.ones(2, 3).addmm_(torch.ones(2, 7), torch.ones(7, 3))) == 2 * 2 * 3 * 7


def test_a_teacher_under_inference_mode_counts():
    teacher = nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.Flatten(), nn.Linear(8, 3)).eval()
    x, taught = torch.randn(5, 1, 4, 4), []
    assert counted(torch.inference_mode()(lambda: taught.append(teacher(x)))) == 2 * 5 * (8 * 9 + 8 * 3)
    torch.testing.assert_close(taught[0], teacher(x))


def test_a_compiled_network_counts_and_is_compiled_between_the_samples():
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    network = torch.compile(nn.Sequential(nn.Linear(4, 3), nn.ReLU()), backend=backend, fullgraph=True)
    flops = TaskFlops(10)
    for _ in range(10):
        with flops.batch("plain"):
            network(torch.ones(2, 4))
    assert flops.total == 10 * 2 * (2 * 4 * 3)
    assert len(graphs) == 1


@pytest.mark.parametrize("options", [{}, {"num_layers": 2, "bidirectional": True}, {"bias": False}])
def test_a_fused_lstm_counts_as_one_that_goes_step_by_step(options, monkeypatch):
    lstm, x = nn.LSTM(8, 6, batch_first=True, **options), torch.ones(2, 5, 8)

    def work():
        lstm(x)[0].sum().backward()

    fused = counted(work)
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    assert fused == counted(work) > 2 * 2 * 10 * 4 * 6 * (8 + 6)

    # cuDNN's operations cannot run here, so their rules get the arguments that its schemas name.
    weights, directions = [each for layer in lstm.all_weights for each in layer], 1 + lstm.bidirectional
    given = {"input": x, "weight": weights, "weight_stride0": len(lstm.all_weights[0])}
    given |= {"hx": torch.zeros(directions * lstm.num_layers, 2, 6), "bidirectional": lstm.bidirectional}
    passes = (torch.ops.aten._cudnn_rnn.default, torch.ops.aten._cudnn_rnn_backward.default)
    counts = [products(each, [given.get(a.name) for a in each._schema.arguments], None) for each in passes]
    assert 2 * sum(counts) == fused


@torch.no_grad()
def test_the_transformers_fast_path_counts_as_its_plain_one():
    layer, x = nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True).eval(), torch.ones(2, 5, 8)

    def of_a_layer(length):
        return 2 * (length * (4 * 8 * 8 + 2 * 8 * 16) + 2 * length * length * 8)

    assert counted(lambda: layer.self_attn(x, x, x)) == 2 * 2 * (5 * 4 * 8 * 8 + 2 * 5 * 5 * 8)
    assert counted(lambda: layer(x)) == 2 * of_a_layer(5)
    encoder, padding = nn.TransformerEncoder(layer, 1).eval(), torch.arange(5) >= torch.tensor([[5], [3]])
    assert counted(lambda: encoder(x, src_key_padding_mask=padding)) == of_a_layer(5) + of_a_layer(3)
    assert counted(lambda: layer.train()(x)) == 2 * of_a_layer(5)


def convolutional(_):
    return nn.Sequential(nn.Conv2d(1, 2, 3), nn.ReLU(), nn.Flatten(), nn.Linear(72, 8))


def scripted(info):
    return torch.jit.script(convolutional(info))


def traced(info):
    return torch.jit.trace(convolutional(info), torch.ones(1, 1, 8, 8))


@pytest.mark.parametrize("backbone", ["convolutional", "scripted", "traced"])
def test_torchscript_counts_as_python_does(backbone):
    params = {"backbone": f"{__name__}:{backbone}", "width": 32}
    assert flops_of("finetune", params, images=50) == 2 * (2 * 72 * 9 + 3 * 72 * 8 + 3 * 8 * 10)


def frozen(info):
    return torch.jit.freeze(scripted(info).eval())


def test_a_backbone_that_torchscript_has_frozen_has_only_its_forward_pass():
    params = {"backbone": f"{__name__}:frozen", "width": 32}
    assert flops_of("finetune", params, images=50) == 2 * (72 * 9 + 72 * 8 + 2 * 8 * 10)


@torch.library.custom_op("tests::secret", mutates_args=())
def secret(x: torch.Tensor) -> torch.Tensor:
    return x @ x.T


def optimised():
    return torch.jit.optimize_for_inference(torch.jit.script(convolutional(None).eval()))


@pytest.mark.parametrize(
    "build",
    [
        lambda: lambda x: secret(x.flatten(1)),
        lambda: lambda x: x.flatten(1).to_sparse() @ torch.ones(64, 2),
        lambda: lambda x: F.bilinear(x, x, torch.ones(2, 8, 8)),
        optimised,
    ],
)
def test_work_that_cannot_be_counted_leaves_no_figure(build):
    class Partly(BackboneLearner):
        def begin_task(self, task):
            super().begin_task(task)
            self.other = build()

        def loss(self, x, y):
            self.other(x)
            return super().loss(x, y)

    assert flops_of(Partly, {}, images=20) is None


def test_operations_that_are_only_named_like_products_are_none():
    x = torch.ones(1, 1, 4, 4)
    assert counted(lambda: F.interpolate(x.cummax(0)[0].lgamma(), (8, 8), mode="bilinear")) == 0
