import pytest
import torch

from instaparam_core.models.blocks import Shortcut, channels_last


@pytest.mark.parametrize("channels", [2, 4, 12])
def test_a_strided_1x1_convolution_on_few_channels_has_the_right_gradients(channels):
    """Left to oneDNN, it ends the process on processors with AVX2."""
    torch.manual_seed(0)
    shortcut = Shortcut(channels, 2 * channels, norm=torch.nn.Identity)
    kernel = shortcut[0].weight
    for images in list(range(2, 11)) * 5:
        x = channels_last(torch.randn(images, channels, 8, 7)).requires_grad_()
        plain = torch.einsum("bihw,oi->bohw", x[:, :, ::2, ::2], kernel[..., 0, 0])
        gradients = [torch.autograd.grad(output.sin().sum(), (x, kernel)) for output in (shortcut(x), plain)]
        torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-3)
