import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from pydantic import BaseModel

from instaparam_core import BackboneLearner, Learner
from instaparam_core.errors import DivergedError
from instaparam_core.training.trainer import Trainer
from tests.core.builders import (
    MODELS,
    assert_identical,
    colours,
    digit_stream,
    finish,
    info,
    through_a_file,
    trainer,
    weights,
)


class Spy(Learner):
    """Notes every call, and predicts the highest label that it is allowed."""

    class Params(BaseModel):
        pass

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.images, self.draws = [], []
        type(self).calls = []  # on the class, since what `predict` changes in a learner is put back

    def begin_task(self, task):
        self.calls.append(("begin", task))

    def observe(self, x, y):
        assert x.is_contiguous()
        self.images += [image.numpy().tobytes() for image in x]
        self.draws.append(random.random() + np.random.rand() + torch.rand(1).item())

    def end_task(self, task):
        self.calls.append(("end", task))

    def predict(self, x, task):
        self.calls.append(("predict", task))
        return torch.rand(len(x), 1) + torch.arange(self.stream_info.num_classes)

    def state_dict(self):
        return {"images": self.images, "draws": self.draws}

    def load_state_dict(self, state):
        self.images, self.draws = state["images"], state["draws"]


def spy(method=Spy, **stream):
    return Trainer(digit_stream(**stream), method, {}, seed=0)


def test_no_training_image_comes_twice_even_across_a_restore():
    first, second = spy(), spy()
    first.step()
    first.step()
    second.load_state_dict(through_a_file(first.state_dict()))
    seen = finish(second).learner.images
    assert len(seen) == len(set(seen)) == sum(len(task.train) for task in second.stream.tasks)
    assert second.learner.draws == finish(spy()).learner.draws


def test_the_callers_random_numbers_are_left_alone():
    def draws(between):
        for seed in (random.seed, np.random.seed, torch.manual_seed):
            seed(7)
        between()
        return random.random(), np.random.rand(), torch.rand(1).item()

    assert draws(lambda: finish(spy(limit=2))) == draws(lambda: None)


def share_of(stream, task, label):
    return np.mean(stream.held_out_labels("validation", task) == label)


def test_with_the_task_known_only_its_classes_compete():
    run = finish(spy(limit=2))
    assert run.measurements.validation[1] == [share_of(run.stream, 0, 1), share_of(run.stream, 1, 3)]
    calls = [
        ("begin", 0),
        ("end", 0),
        ("predict", 0),
        ("begin", 1),
        ("end", 1),
        ("predict", 0),
        ("predict", 1),
    ]
    assert run.learner.calls == calls


def test_with_the_task_withheld_all_classes_so_far_compete():
    run = finish(spy(limit=2, protocol={"task_known": False}))
    assert run.measurements.validation == [[share_of(run.stream, 0, 1)], [0.0, share_of(run.stream, 1, 3)]]
    assert {task for call, task in run.learner.calls if call == "predict"} == {None}


def test_instaparam_runs_with_the_task_withheld():
    run = finish(trainer(stream=digit_stream(dataset=colours(), tasks=2, protocol={"task_known": False})))
    assert run.measurements.validation[0][0] > 0.9
    x = run.stream.normalise(run.stream.samples(0, 5))
    routed = torch.cat([run.learner.predict(x, task)[:, 2 * task : 2 * task + 2] for task in range(2)], dim=1)
    assert run.learner.predict(x, None).equal(routed)


def test_extra_evaluations_draw_a_curve_and_change_nothing():
    plain, watched = (
        finish(trainer(stream=digit_stream(limit=2, samples_per_task=60, protocol={"evaluate_every": every})))
        for every in (None, 4)
    )
    assert_identical(weights(plain.learner.network), weights(watched.learner.network))
    curve = watched.measurements.curve
    assert [(point.batch, len(point.accuracies)) for point in curve] == [(4, 1), (6, 1), (10, 2), (12, 2)]
    assert [curve[1].accuracies, curve[3].accuracies] == plain.measurements.validation
    assert (
        finish(spy(limit=2, protocol={"evaluate_every": 1})).learner.draws
        == finish(spy(limit=2)).learner.draws
    )


def test_the_first_tasks_go_the_same_when_the_rest_is_cut_off():
    short, whole = (
        finish(trainer(stream=digit_stream(limit=limit, samples_per_task=40))) for limit in (2, 4)
    )
    assert short.measurements.validation == whole.measurements.validation[:2]


def test_a_learner_without_pretrain_observes_the_first_task_again_and_again():
    run = spy(samples_per_task=20, protocol={"pretrain_epochs": 3})
    run.step()
    assert (len(run.learner.images), len(set(run.learner.images))) == (60, 20)


def test_shared_pretraining_gives_the_run_that_its_own_would():
    kept = []

    def cache(pretrain):
        if not kept:
            kept.append(through_a_file(pretrain()))
        return kept[0]

    def run(graph_lr, **caching):
        stream = digit_stream(limit=2, samples_per_task=30, protocol={"pretrain_epochs": 2})
        method = type(trainer().learner)
        return finish(Trainer(stream, method, {"width": 8, "graph_lr": graph_lr}, seed=0, **caching)).learner

    first, cached, alone = run(0.01, pretraining_cache=cache), run(0.001, pretraining_cache=cache), run(0.001)
    assert_identical(weights(cached.network), weights(alone.network))
    assert first.pretrain_key(first.params) == alone.pretrain_key(alone.params)
    assert first.pretrain_key(first.params.model_copy(update={"crop": 1})) != alone.pretrain_key(alone.params)


@pytest.mark.parametrize("loss", [float("nan"), torch.tensor(float("inf"))])
def test_a_loss_that_is_not_finite_stops_the_run(loss):
    with pytest.raises(DivergedError, match=r"the loss became (nan|inf) in batch 1 of task 1"):
        spy(type("Diverging", (Spy,), {"observe": lambda *_: loss})).step()


class Smoothing(BackboneLearner):
    def loss(self, x, y):
        return self.cross_entropy(self.logits(x), y, label_smoothing=0.1)


def test_label_smoothing_spans_the_classes_that_compete():
    logits, y = torch.randn(4, 6), torch.tensor([2, 3, 3, 2])
    by_torch = F.cross_entropy(logits[:, 2:4], y - 2, label_smoothing=0.1)
    torch.testing.assert_close(info().cross_entropy(logits, y, 1, label_smoothing=0.1), by_torch)
    run = finish(Trainer(digit_stream(limit=2), Smoothing, {"backbone": "mlp", "width": 32}, seed=0))
    assert run.measurements.scores("validation", 1).learning_accuracy > 0.8


def test_a_loss_that_the_mask_makes_infinite_is_blamed_on_the_mask():
    class Masked(Smoothing):
        def loss(self, x, y):
            masked = self.stream_info.mask_logits(self.logits(x), y, self.task)
            return F.cross_entropy(masked, y, label_smoothing=0.1)

    with pytest.raises(DivergedError, match=r"inf in batch 1 of task 1.*`mask_logits` gives -inf"):
        Trainer(digit_stream(), Masked, {"backbone": "identity"}, seed=0).step()


@pytest.mark.parametrize("method", ["instaparam", "finetune"])
def test_a_huge_learning_rate_is_reported_as_divergence(method):
    with pytest.raises(DivergedError):
        finish(trainer(method, optimizer="sgd", lr=1e30))


@pytest.mark.parametrize(
    ("logits", "error", "message"),
    [
        (lambda x: torch.full((len(x), 10), torch.nan), DivergedError, "predictions are not finite"),
        (lambda x: torch.zeros(len(x), 2), ValueError, r"logits over all classes, of shape \(29, 10\)"),
    ],
)
def test_bad_predictions_are_named(logits, error, message):
    with pytest.raises(error, match=message):
        spy(type("Wrong", (Spy,), {"predict": lambda _, x, task: logits(x)})).step()


def test_a_state_that_could_not_be_read_back_is_named():
    run = spy(type("Loose", (Spy,), {"state_dict": lambda _: {"buffer": [1.0, np.float64(2)]}}))
    with pytest.raises(TypeError, match=r"state_dict\(\)\['buffer'\]\[1\] is a float64"):
        run.state_dict()


@pytest.mark.parametrize("model", MODELS)
def test_predictions_do_not_depend_on_how_images_are_batched(model):
    """A convolution chooses its algorithm by the number of images."""
    run = trainer(stream=digit_stream(samples_per_task=20), model=model, iterations=1, mu=0.001)
    run.step()
    x = run.stream.normalise(run.stream.samples(0, 50))
    with torch.no_grad():
        apart = torch.cat([run.learner.predict(few, 0) for few in x.split(3)])
        torch.testing.assert_close(run.learner.predict(x, 0), apart, atol=1e-4, rtol=1e-4)
