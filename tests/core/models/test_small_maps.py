import pytest
import torch
import torch.nn.functional as F

from instaparam_core.models.small_maps import convolve
from tests.core.builders import batch, learner


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("groups", [1, 4])
@pytest.mark.parametrize(
    ("size", "stride", "sides"), [(3, 1, (2, 3)), (3, 2, (5, 4)), (7, 2, (4, 4)), (1, 1, (2, 2))]
)
def test_it_equals_torchs_convolution_with_its_gradients(layout, groups, size, stride, sides, monkeypatch):
    torch.manual_seed(0)
    x = torch.randn(3, 8, *sides, dtype=torch.float64, requires_grad=True)
    kernel = torch.randn(64, 8 // groups, size, size, dtype=torch.float64)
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


@pytest.mark.parametrize("backbone", ["compact", "slim_resnet18"])
def test_a_subclass_can_flatten_weights_and_gradients_with_view(backbone):
    made = learner("finetune", backbone=backbone)
    made.observe(*batch())
    assert all(each.is_contiguous() and each.grad.is_contiguous() for each in made.backbone.parameters())
