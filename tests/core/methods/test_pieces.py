"""The public pieces, against values that are worked by hand or by another implementation."""

import colorsys
import copy
import math
from collections import Counter

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torchvision.transforms import ColorJitter
from torchvision.transforms.functional import rgb_to_grayscale

from instaparam_core import (
    BalancedBuffer,
    MovingAverage,
    NearestMean,
    contrastive_loss,
    cutmix,
    distillation_loss,
    strong_augment,
)
from instaparam_core.methods.parts import augmentation
from instaparam_core.models import standard
from instaparam_core.models.stages import earlier_stages, enlarged
from instaparam_core.stream_info import StreamInfo
from tests.core.builders import batch, info, learner


def test_distillation_is_the_divergence_from_the_teacher():
    student, teacher = torch.tensor([[0.0, 0.0]]), torch.tensor([[2 * math.log(3), 0.0]])
    divergence = 0.75 * math.log(0.75 / 0.5) + 0.25 * math.log(0.25 / 0.5)
    assert distillation_loss(student, teacher, temperature=2).item() == pytest.approx(4 * divergence)


def test_the_contrastive_loss_is_a_mean_over_the_rows_that_have_a_partner():
    embeddings = torch.tensor([[3.0, 0.0], [0.0, 1.0], [-1.0, 0.0]], requires_grad=True)
    loss = contrastive_loss(embeddings, torch.tensor([0, 0, 1]), temperature=0.5)
    # The first row has cosines 0 and -1 with the others, and the second 0 and 0.
    assert loss.item() == pytest.approx((math.log(1 + math.exp(-2)) + math.log(2)) / 2)
    loss.backward()
    assert embeddings.grad.isfinite().all()
    assert contrastive_loss(embeddings[:1], torch.tensor([0])).item() == 0


def test_the_average_weighs_updates_geometrically_and_covers_statistics():
    network = nn.BatchNorm1d(1)
    average = MovingAverage(network, rate=0.1)
    for value in (1.0, 2.0, 4.0):
        network.running_mean.fill_(value)
        network.num_batches_tracked += 1
        average.update(network)
    expected = (0.81 * 1 + 0.9 * 2 + 4) / (0.81 + 0.9 + 1)
    assert average.network.num_batches_tracked == 3
    assert average(torch.zeros(2, 1))[0].item() == pytest.approx(-expected, rel=1e-4)


@pytest.mark.parametrize("updates", [1, 5, 60])
def test_the_targets_are_those_of_mkds_teacher_which_starts_from_zero_and_stays_in_training_mode(updates):
    torch.manual_seed(0)
    backbone, features = standard.resnet18((3, 8, 8), 4)
    network = nn.Sequential(backbone, nn.Linear(features, 3, bias=False)).requires_grad_(False)
    average, teacher = MovingAverage(network, rate=0.1), copy.deepcopy(network)
    for weights in teacher.parameters():
        weights.zero_()
    for norm in (*teacher.modules(), *average.network.modules()):
        norm.eps = 1e-12  # which does not shrink with the weights
    for _ in range(updates):
        for own, teachers in zip(network.parameters(), teacher.parameters(), strict=True):
            teachers.lerp_(own.add_(0.05 * torch.randn_like(own)), 0.1)
        average.update(network)

    x = torch.randn(16, 3, 8, 8)
    torch.testing.assert_close(average.targets(x), teacher(x), rtol=1e-3, atol=1e-5)
    assert not any(module.training for module in average.network.modules())


def test_a_part_in_eval_mode_keeps_to_its_statistics_in_the_targets():
    network = nn.Sequential(nn.BatchNorm1d(1, eps=1e-12).eval())
    average = MovingAverage(network, rate=1)
    average.update(network)
    assert average.targets(torch.tensor([[3.0], [5.0]])).flatten().tolist() == pytest.approx([3, 5])


def test_a_long_vector_does_not_outvote_the_others_of_its_class():
    features = torch.tensor([[100.0, 0.0], [0.0, 1.0], [0.0, 1.0], [1.0, 1.0]])
    logits = NearestMean(features, torch.tensor([0, 0, 0, 2]), classes=3)(torch.tensor([[0.0, 7.0]]))[0]
    assert logits[[0, 2]].tolist() == pytest.approx([2 / math.sqrt(5), 1 / math.sqrt(2)])
    assert logits[1] < -1


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(1, 12), st.lists(st.lists(st.integers(0, 3), min_size=1, max_size=14), max_size=6))
def test_the_balanced_buffer_is_full_and_as_even_as_the_stream_allows(size, batches):
    buffer, stream = BalancedBuffer(size, (1,), torch.device("cpu")), []
    for labels in batches:
        buffer.add(len(stream) + torch.arange(len(labels))[:, None].float(), torch.tensor(labels))
        stream += labels
        places, kept = (column.flatten().long().tolist() for column in buffer.sample(size))
        assert len(set(places)) == min(size, len(stream))
        assert kept == [stream[place] for place in places]
        counts, offered = Counter(kept), Counter(stream)
        assert all(counts[label] >= min(offered[label], max(counts.values()) - 1) for label in offered)


def test_strong_augmentation_is_drawn_for_each_image_and_stays_an_image():
    torch.manual_seed(0)
    sizes = {"classes_per_task": (2,), "batches_per_task": (1,), "task_known": True}
    stream = StreamInfo(image_shape=(3, 6, 8), pixel_mean=(0.4, 0.5, 0.6), pixel_std=(0.2, 0.3, 0.1), **sizes)
    image = torch.rand(1, 3, 6, 8)
    x = stream.normalised(image).expand(2000, -1, -1, -1)
    pixels = stream.pixels(strong_augment(x, stream, min_area=1))
    assert -1e-5 < pixels.min() <= pixels.max() < 1 + 1e-5
    grey = pixels.std(dim=1).amax(dim=(1, 2)) < 1e-5
    unchanged = (pixels - image).abs().amax(dim=(1, 2, 3)) < 1e-5
    assert grey.float().mean().item() == pytest.approx(0.2, abs=0.03)
    assert unchanged.float().mean().item() == pytest.approx(0.2 * 0.8, abs=0.03)


def test_the_hue_turns_by_up_to_a_tenth():
    torch.manual_seed(0)
    pixels = torch.tensor([0.3, 0.5, 0.3]).view(1, 3, 1, 1).expand(500, -1, -1, -1)
    hues = [colorsys.rgb_to_hsv(*own)[0] - 1 / 3 for own in augmentation._jitter(pixels).flatten(1).tolist()]
    assert [min(hues), max(hues)] == pytest.approx([-0.1, 0.1], abs=0.005)


def test_colours_spread_as_far_as_under_torchvisions_jitter():
    torch.manual_seed(0)
    pixels = (0.2 + 0.4 * torch.rand(1, 3, 4, 4)).expand(1000, -1, -1, -1)
    jitter = ColorJitter(brightness=0.4, contrast=0.4, saturation=0.4, hue=0.1)

    def spreads(x):
        """Of brightness, of contrast and of saturation, the last two relative to the one before."""
        grey = rgb_to_grayscale(x)
        level, contrast = grey.mean(dim=(1, 2, 3)), grey.std(dim=(1, 2, 3))
        saturation = (x - grey).std(dim=(1, 2, 3))
        return [each.log().std().item() for each in (level, contrast / level, saturation / contrast)]

    theirs = spreads(torch.stack([jitter(image) for image in pixels]))
    assert spreads(augmentation._jitter(pixels)) == pytest.approx(theirs, rel=0.1)


def test_a_zoom_keeps_a_window_of_the_image_upright():
    torch.manual_seed(0)
    rows, columns = torch.meshgrid(torch.linspace(0, 1, 40), torch.linspace(0, 1, 60), indexing="ij")
    zoomed = augmentation._zoom(torch.stack([rows, columns]).expand(500, -1, -1, -1), min_area=0.3)
    height, width = (zoomed[:, :, -1, -1] - zoomed[:, :, 0, 0]).unbind(dim=1)
    assert [(height * width).min(), (height * width).max()] == pytest.approx([0.3, 1], abs=0.04)
    assert 0.74 < (width / height).min() < (width / height).max() < 1.35


def test_cutmix_says_how_much_it_has_pasted():
    torch.manual_seed(1)
    mixed, other, share = cutmix(
        torch.tensor([0.0, 1.0]).view(2, 1, 1, 1).repeat(1, 1, 8, 6), torch.arange(2)
    )
    assert 0 < share < 1
    assert mixed.mean(dim=(1, 2, 3)).tolist() == pytest.approx([share.item(), 1 - share.item()])
    assert other.tolist() == [1, 0]


def test_a_copy_of_the_network_gives_the_logits_that_it_had():
    made, (x, y) = learner("finetune", info(task_known=False), mask_future=False), batch()
    made.observe(x, y)
    teacher, before = copy.deepcopy(made.network), made.logits(x)
    made.observe(x, y)
    torch.testing.assert_close(teacher(x), before)
    assert not made.network(x).allclose(before)


@pytest.mark.parametrize(("small", "large"), [((4, 4), (8, 8)), ((4, 2), (7, 3)), ((1, 1), (2, 2))])
def test_a_map_is_enlarged_as_torch_does_it(small, large):
    maps = torch.randn(2, 3, *small)
    expected = torch.nn.functional.interpolate(maps, large, mode="bilinear")
    torch.testing.assert_close(enlarged(maps, large), expected)


def test_the_stages_of_a_resnet_end_at_its_blocks():
    assert earlier_stages(standard.resnet18((3, 32, 32), 4)[0], (3, 32, 32), 3) == {"3": 4, "5": 8, "7": 16}
    assert earlier_stages(standard.mlp((3, 32, 32), 4)[0], (3, 32, 32), 3) == {}
