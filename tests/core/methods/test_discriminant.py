"""The running discriminant, and the patch features that it is given."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from instaparam_core.methods.parts.discriminant import Discriminant
from instaparam_core.models import patches
from tests.core.builders import assert_identical, digit_stream, finish, trainer

CPU = torch.device("cpu")


@pytest.mark.parametrize("batch_size", [1, 7, 300])
@pytest.mark.parametrize("features", [2, 21])
def test_it_equals_a_discriminant_fitted_at_once(features, batch_size):
    torch.manual_seed(0)
    y = torch.arange(300) // 100
    x = torch.randn(300, features).double() @ torch.randn(features, features).double() + y[:, None]
    running = Discriminant(features, 4, 1e-12, CPU, torch.float64)
    for some in zip(x.split(batch_size), y.split(batch_size), strict=True):
        running.add(*some)
        running.logits(x)  # a solution must not outlive the next batch
    expected = LinearDiscriminantAnalysis(solver="lsqr").fit(x, y).predict_proba(x)
    assert running.logits(x).softmax(dim=1).numpy() == pytest.approx(np.c_[expected, [0] * 300], abs=1e-6)


def test_float32_keeps_a_small_covariance_around_large_means():
    torch.manual_seed(0)
    y = torch.arange(4000) % 2
    x = 30 + 0.01 * (torch.randn(4000, 16) + y[:, None])
    covariances = []
    for dtype in (torch.float32, torch.float64):
        running = Discriminant(16, 2, 1e-12, CPU, dtype)
        for some in zip(x.split(10), y.split(10), strict=True):
            running.add(*some)
        covariances.append(running._covariance())
    torch.testing.assert_close(*covariances, rtol=0, atol=1e-6)
    assert covariances[0].diagonal().mean() == pytest.approx(1e-4, rel=0.05)


def fitted(shape, mirrored):
    torch.manual_seed(0)
    network, size = patches.backbone(shape, 8, mirrored=mirrored)
    network(torch.randn(4, *shape))
    return network, size


def test_patch_features_equal_their_plain_form():
    network, _ = fitted((3, 15, 15), mirrored=False)
    x = torch.randn(9, 3, 15, 15)
    columns = F.unfold(x, 4)
    columns = (columns - columns.mean(1, keepdim=True)) / (columns.var(1, False, keepdim=True) + 0.05).sqrt()
    responses = (network.filters.flatten(1) @ columns).view(9, 8, 12, 12)
    pooled = [F.avg_pool2d(F.relu(sign * responses - 0.5), 6, 3).movedim(1, 3) for sign in (1, -1)]
    torch.testing.assert_close(network(x).square(), torch.stack(pooled, dim=1).flatten(1))


@pytest.mark.parametrize("shape", [(3, 32, 32), (1, 8, 8), (4, 33, 70), (1, 2, 2), (2, 1, 3)])
def test_mirrored_features_are_the_mean_over_an_image_and_its_mirror_image(shape):
    (plain, _), (mirrored, size) = fitted(shape, mirrored=False), fitted(shape, mirrored=True)
    x = torch.randn(3, *shape)
    assert mirrored(x).shape == (3, size)
    assert mirrored(x).any()
    torch.testing.assert_close(mirrored(x).square(), (plain(x).square() + plain(x.flip(3)).square()) / 2)


def test_filters_come_from_the_first_training_batch_and_from_no_other():
    network, _ = patches.backbone((3, 8, 8), 8)
    with torch.no_grad():
        network(torch.randn(4, 3, 8, 8))
    assert not network.filters.any()
    network(torch.randn(4, 3, 8, 8))
    first = network.filters.clone()
    network(torch.randn(4, 3, 8, 8))
    assert first.any()
    assert_identical(network.filters, first)


def test_blank_patches_make_no_filters():
    network, _ = patches.backbone((1, 12, 12), 32)
    network(torch.zeros(1, 1, 12, 12))
    x = torch.zeros(1, 1, 12, 12)
    x[..., :2, :2] = 3
    network(x)
    assert network.filters.flatten(1).any(dim=1).all()
    assert len(network.filters.unique(dim=0)) == 4


def test_slda_on_patches_learns_digits_with_no_task_label():
    stream = digit_stream(protocol={"task_known": False})
    assert np.mean(finish(trainer("slda", stream, backbone="patches")).measurements.validation[-1]) > 0.95
