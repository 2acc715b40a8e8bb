import numpy as np
import pytest
import torch
import torch.nn.functional as F

from instaparam_core.models import MODELS, small_maps
from instaparam_core.models.small_maps import convolve
from instaparam_core.training.flops import TaskFlops
from tests.core.builders import batch, learner


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("groups", [1, 4])
@pytest.mark.parametrize(
    ("size", "stride", "sides"), [(3, 1, (2, 3)), (3, 2, (5, 4)), (7, 2, (4, 4)), (1, 1, (2, 2))]
)
def test_it_equals_torchs_convolution_with_its_gradients(layout, groups, size, stride, sides, monkeypatch):
    torch.manual_seed(0)
    x = torch.randn(3, 8, *sides, dtype=torch.float64, requires_grad=True)
    kernel = torch.randn(96, 8 // groups, size, size, dtype=torch.float64)
    kernel = kernel.contiguous(memory_format=layout).requires_grad_()
    expected = F.conv2d(x, kernel, None, stride, size // 2, groups=groups)
    monkeypatch.delattr(F, "conv2d")
    with torch.inference_mode():  # which must not spoil what is cached for training
        convolve(x, kernel, stride, groups)
    found = convolve(x, kernel, stride, groups)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(y.square().sum(), [x, kernel]) for y in (found, expected))
    )


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch is built without oneDNN")
@pytest.mark.parametrize(("groups", "size", "stride"), [(1, 3, 1), (1, 3, 2), (2, 3, 1), (4, 7, 1)])
@pytest.mark.parametrize("images", [2, 3])
@pytest.mark.parametrize("first_layer", [False, True])
def test_onednns_product_has_its_values_and_its_flops(groups, size, stride, images, first_layer, monkeypatch):
    torch.manual_seed(0)
    x = torch.randn(images, 252, 3, 4, requires_grad=not first_layer)
    kernel = torch.randn(260, 252 // groups, size, size) / 50
    kernel = kernel.contiguous(memory_format=torch.channels_last).requires_grad_()

    def with_gradients(convolution):
        with (flops := TaskFlops(0)).counted():
            y = convolution()
            gradients = torch.autograd.grad(y.sin().sum(), [kernel] if first_layer else [kernel, x])
        return (y.float(), *gradients), flops.total

    expected, flops = with_gradients(
        lambda: F.conv2d(x.double(), kernel.double(), None, stride, size // 2, 1, groups)
    )
    monkeypatch.setattr(small_maps, "_ONEDNN_ON_AVX512", True)
    monkeypatch.setattr(small_maps, "_WORTH_CONVERTING", 0)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        found, counted = with_gradients(lambda: convolve(x, kernel, stride, groups, routed=True))
    assert "aten::mkldnn_linear" in {event.name for event in profile.events()}
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
    assert counted == flops


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch is built without oneDNN")
@pytest.mark.parametrize("model", ["compact", "paper", "single"])
def test_a_meta_graph_takes_onednns_product(model, monkeypatch):
    monkeypatch.setattr(small_maps, "_ONEDNN_ON_AVX512", True)
    monkeypatch.setattr(small_maps, "_WORTH_CONVERTING", 0)
    graph, _ = MODELS[model].meta_graph((3, 8, 8), 8, 2)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        graph(torch.randn(2, 3, 8, 8), np.ones((2, *graph.shape), dtype=bool))
    assert "aten::mkldnn_linear" in {event.name for event in profile.events()}


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("backbone", ["compact", "paper", "single"])
def test_a_plain_backbone_has_a_second_derivative(backbone, layout, monkeypatch):
    monkeypatch.setattr(small_maps, "_ONEDNN_ON_AVX512", True)
    made = learner("finetune", backbone=backbone, width=32)
    made.backbone.to(memory_format=layout)
    made.begin_task(0)
    weights = list(made.backbone.parameters())
    gradients = torch.autograd.grad(made.loss(*batch()), weights, create_graph=True)
    second = torch.autograd.grad(sum(each.square().sum() for each in gradients), weights)
    assert all(each.isfinite().all() and each.any() for each in second)


@pytest.mark.parametrize("backbone", ["compact", "slim_resnet18"])
def test_a_subclass_can_flatten_weights_and_gradients_with_view(backbone):
    made = learner("finetune", backbone=backbone)
    made.observe(*batch())
    assert all(each.is_contiguous() and each.grad.is_contiguous() for each in made.backbone.parameters())
