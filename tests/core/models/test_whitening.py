import torch
import torch.nn.functional as F

from instaparam_core.models.whitening import WhitenedConvolution


def smooth_images(seed):
    """Neighbouring pixels, and the channels, are correlated."""
    noise = 30 * torch.randn(10, 3, 33, 33, generator=torch.Generator().manual_seed(seed))
    return F.avg_pool2d(noise + noise.mean(dim=1, keepdim=True), 2, stride=1)


def patches(x, mode):
    """One row for each pixel, in the order (row, column, channel)."""
    columns = F.unfold(F.pad(x, [1] * 4, mode=mode), 3).view(len(x), 3, 9, -1)
    return columns.permute(0, 3, 2, 1).reshape(-1, 27)


def test_it_is_a_linear_map_of_decorrelated_patches(device):
    x, layer = smooth_images(0).double().to(device), WhitenedConvolution(3, 8).double().to(device)
    output = layer(x)
    expected = patches(x, "constant") @ layer.whitening @ layer.weight.movedim(1, -1).flatten(1).T
    torch.testing.assert_close(output.permute(0, 2, 3, 1).flatten(0, 2), expected)

    whitened = patches(x, "replicate") @ layer.whitening
    torch.testing.assert_close(whitened.T @ whitened / len(whitened), torch.eye(27).to(x), atol=0.01, rtol=0)


def test_only_the_first_batch_that_is_trained_on_fits_it():
    layer, reference, restored = (WhitenedConvolution(3, 8) for _ in range(3))
    with torch.no_grad():
        layer(smooth_images(0))
    layer(smooth_images(1))
    restored.load_state_dict(layer.state_dict())
    restored(smooth_images(2))
    reference(smooth_images(1))
    assert restored.whitening.equal(reference.whitening)


def test_a_blank_first_batch_does_no_harm():
    layer = WhitenedConvolution(3, 8)
    layer(torch.zeros(1, 3, 4, 4))
    torch.testing.assert_close(layer.whitening, 10 * torch.eye(27))
