import pytest
import torch
import torch.nn.functional as F

from instaparam_core.models import convolution


@pytest.mark.parametrize("onednn", [True, False])
@pytest.mark.parametrize("groups", [1, 4])
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("size", [1, 3, 7])
@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 4, 4), (2, 5, 3)])
def test_the_patch_product_equals_torchs_convolution(shape, size, stride, groups, onednn, monkeypatch):
    monkeypatch.setattr(convolution, "_ONEDNN_LINEAR", onednn and convolution._ONEDNN_LINEAR)
    torch.manual_seed(0)
    x = torch.randn(shape[0], 8, *shape[1:], requires_grad=True)
    kernel = torch.randn(128, size, size, 8 // groups, requires_grad=True)

    fast = convolution.convolve(x, kernel, stride, groups)
    plain = F.conv2d(x, kernel.permute(0, 3, 1, 2), None, stride, size // 2, 1, groups)
    assert "PatchProduct" in fast.grad_fn.name()
    torch.testing.assert_close(fast, plain, rtol=1e-4, atol=1e-4)
    upstream = torch.randn_like(plain)
    gradients = [torch.autograd.grad(output, (x, kernel), upstream) for output in (fast, plain)]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("channels", [2, 4, 12])
def test_a_strided_1x1_convolution_on_few_channels_has_the_right_gradients(channels):
    """Left to oneDNN, it ends the process on processors with AVX2."""
    torch.manual_seed(0)
    for images in list(range(2, 11)) * 5:
        x = torch.randn(images, channels, 8, 7).contiguous(memory_format=torch.channels_last).requires_grad_()
        kernel = torch.randn(2 * channels, 1, 1, channels, requires_grad=True)
        ours = convolution.convolve(x, kernel, stride=2, groups=1)
        plain = torch.einsum("bihw,oi->bohw", x[:, :, ::2, ::2], kernel[:, 0, 0])
        gradients = [torch.autograd.grad(output.sin().sum(), (x, kernel)) for output in (ours, plain)]
        torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-3)
