"""What sets ER-ACE, DER++, A-GEM and streaming LDA apart, each against its definition."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from instaparam_core import ReplayLearner, Reservoir
from instaparam_core.training.loading import load_method
from instaparam_core.training.trainer import Trainer
from tests.core.builders import batch, digit_stream, finish, info, learner

PLAIN = {"backbone": "mlp", "flip": False, "optimizer": "sgd", "lr": 1.0, "lr_warmup": 0, "lr_decay": 0}


def in_second_task(method, **params):
    """It has stored one batch of the first task, without learning from it."""
    made = learner(method, info(task_known=False), **PLAIN | params)
    stored = batch(0)
    made.loss(*stored)
    made.remember(*stored)
    made.begin_task(1)
    return made, stored


def flat(tensors):
    return torch.cat([tensor.detach().flatten() for tensor in tensors])


def test_er_ace_keeps_earlier_classes_out_of_the_loss_on_new_images():
    method, (old_x, old_y) = in_second_task("er_ace")
    x, y = batch(1)
    expected = F.cross_entropy(method.logits(x)[:, 2:], y - 2) + F.cross_entropy(method.logits(old_x), old_y)
    torch.testing.assert_close(method.loss(x, y), expected)
    assert method.logits(1000 * x).abs().max() <= 10


def test_derpp_holds_stored_images_to_the_logits_that_they_had():
    method, (old_x, old_y) = in_second_task("derpp", alpha=0.3, beta=0.7)
    then = method.logits(old_x).detach()
    for head in method.heads:
        head.bias.data += 2
    x, y = batch(1)
    expected = F.cross_entropy(method.logits(x), y) + 0.3 * 2**2 + 0.7 * F.cross_entropy(then, old_y)
    torch.testing.assert_close(method.loss(x, y), expected)
    assert method.stored_bytes() == {"buffer": 500 * (3 * 8 * 8 * 4 + 8 + 6 * 4)}


@pytest.mark.parametrize("conflicting", [True, False])
def test_agem_projects_a_step_only_if_it_would_harm_the_stored_images(conflicting):
    method, (old_x, old_y) = in_second_task("agem", mask_future=False)
    weights, new = list(method.network.parameters()), (old_x, old_y + 2 * conflicting)
    wanted, reference = (flat(torch.autograd.grad(method.loss(*b), weights)) for b in (new, (old_x, old_y)))
    assert (wanted @ reference < 0) == conflicting
    before = flat(weights)
    method.observe(*new)
    removed = conflicting * (wanted @ reference) / (reference @ reference) * reference
    torch.testing.assert_close(before - flat(weights), wanted - removed)


def test_streaming_lda_ends_as_lda_on_all_the_data():
    torch.manual_seed(0)
    kind = load_method("slda")
    method = kind(
        kind.Params(backbone=f"{__name__}:pixels", shrinkage=1e-9), info((1, 2, 2)), 0, torch.device("cpu")
    )
    y = torch.arange(6).repeat_interleave(20)
    x = (torch.randn(120, 4) @ torch.randn(4, 4) + torch.randn(6, 4)[y]).view(-1, 1, 2, 2)
    for images, labels in zip(x.split(7), y.split(7), strict=True):
        method.observe(images, labels)
        assert method.predict(x, None).argmax(dim=1).max() <= labels.max()  # no class that it has not seen
    whole = LinearDiscriminantAnalysis(solver="lsqr").fit(x.flatten(1).double(), y)
    np.testing.assert_allclose(
        method.predict(x, None).softmax(dim=1), whole.predict_proba(x.flatten(1).double()), atol=1e-5
    )


def test_streaming_lda_counts_a_pretrained_task_once():
    stream = digit_stream(protocol={"pretrain_epochs": 3}, samples_per_task=20)
    run = finish(Trainer(stream, load_method("slda"), {"backbone": "mlp", "width": 8}, seed=0))
    assert run.learner.discriminant.counts.tolist() == [10] * 10


def pixels(stream_info):
    return torch.nn.Flatten()


def test_weight_decay_comes_before_clipping():
    method = learner("finetune", **PLAIN, weight_decay=0.5, clip=0.02)
    weights, data = list(method.backbone.parameters()), batch()
    before, gradient = flat(weights), flat(torch.autograd.grad(method.loss(*data), weights))
    method.observe(*data)
    torch.testing.assert_close(before - flat(weights), (gradient + 0.5 * before).clamp(-0.02, 0.02))


@pytest.mark.parametrize("backbone", ["compact", "paper", "mlp", "slim_resnet18"])
def test_a_variant_need_not_check_for_an_empty_buffer(backbone):
    class Variant(ReplayLearner):
        def loss(self, x, y):
            old_x, old_y = self.buffer.sample(5)
            return (
                super().loss(x, y)
                + super().loss(old_x, old_y)
                + self.cross_entropy(self.logits(old_x), old_y)
            )

    method = Variant(Variant.Params(backbone=backbone, width=4, crop=1), info(), 0, torch.device("cpu"))
    assert method.observe(*batch()).isfinite()
    assert flat(method.network.state_dict().values()).isfinite().all()


def test_extras_stay_with_their_images():
    buffer, numbers = Reservoir(20, (1,), torch.device("cpu")), torch.arange(100)
    buffer.add(numbers[:, None].float(), numbers, -numbers)
    images, labels, extras = buffer.sample(20)
    assert images.flatten().tolist() == labels.tolist() == (-extras).tolist()


def test_every_image_is_as_likely_to_be_kept_and_every_kept_one_to_be_drawn():
    torch.manual_seed(0)
    kept, drawn, repeats = torch.zeros(12), torch.zeros(6), 3000
    half_full = Reservoir(12, (1,), torch.device("cpu"))
    half_full.add(torch.zeros(6, 1), torch.arange(6))
    for _ in range(repeats):
        buffer = Reservoir(3, (1,), torch.device("cpu"))
        for numbers in torch.arange(12).split([2, 6, 4]):  # so that images of one batch draw the same slot
            buffer.add(numbers[:, None].float(), numbers)
        kept[buffer.labels] += 1
        drawn[half_full.sample(2)[1]] += 1
    assert (kept / repeats).tolist() == pytest.approx([3 / 12] * 12, abs=0.025)
    assert (drawn / repeats).tolist() == pytest.approx([2 / 6] * 6, abs=0.025)
    assert (kept.sum(), drawn.sum()) == (3 * repeats, 2 * repeats)  # none twice
