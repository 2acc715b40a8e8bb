"""InstAParam under `controller: discriminant`."""

import numpy as np
import pytest
import torch

from instaparam_core.errors import InputError
from instaparam_core.methods.instaparam import InstAParam
from sweep.spec import load_spec
from tests.core.builders import (
    assert_identical,
    batch,
    digit_stream,
    finish,
    info,
    learner,
    through_a_file,
    trainer,
    weights,
)

PARAMS = {"controller": "discriminant", "filters": 4}
NO_LABEL = {"task_known": False}


@pytest.fixture(scope="module")
def trained():
    return finish(trainer(stream=digit_stream(protocol=NO_LABEL), **PARAMS, shrinkage=0.1))


def held_out(run):
    return next(run.stream.held_out_batches("validation", range(5)))[1]


def with_params(run, **changes):
    method = learner(stream_info=run.stream.info, **run.learner.params.model_dump() | changes)
    method.load_state_dict(run.learner.state_dict())
    method.task = run.learner.task
    return method


def test_it_needs_no_task_label_where_the_policy_does(trained):
    policy = finish(trainer(stream=digit_stream(protocol=NO_LABEL)))
    assert np.mean(trained.measurements.validation[-1]) > 0.8
    assert np.mean(policy.measurements.validation[-1]) < 0.6


def test_without_its_paths_it_is_slda_on_patches(trained):
    alone = finish(
        trainer("slda", digit_stream(protocol=NO_LABEL), backbone="patches", width=4, shrinkage=0.1)
    )
    x = held_out(trained)
    assert_identical(with_params(trained, path_weight=0).predict(x, None), alone.learner.predict(x, None))


@torch.no_grad()
def test_the_likely_paths_add_their_answers_and_the_others_a_blind_guess(trained):
    x, method = held_out(trained), with_params(trained, mu=0.2, path_weight=3)
    plain = with_params(trained, path_weight=0).predict(x, None).view(-1, 5, 2)
    p = plain.flatten(1).softmax(dim=1).view_as(plain).sum(dim=2)
    runs = (p >= 0.2) | (p.argmax(dim=1, keepdim=True) == torch.arange(5))
    assert {1, 2} <= set(runs.sum(dim=1).tolist())
    for task in range(5):
        path = np.tile(np.arange(5) == task, (len(x), 4, 1))
        answer = method.heads[task](method.backbone(x, path)).softmax(dim=1)
        plain[:, task] += 3 * answer.where(runs[:, task, None], 0.5).log()
    torch.testing.assert_close(method.predict(x, None), plain.flatten(1), atol=1e-4, rtol=0)
    probabilities, picked = method.architectures(x, 0)
    torch.testing.assert_close(probabilities[:, 3], p)
    assert picked[:, 0].equal(runs)


def test_a_large_task_is_not_favoured():
    stream = digit_stream(protocol=NO_LABEL, tasks=4, classes_per_task=[7, 1])
    run = finish(trainer(stream=stream, **PARAMS, shrinkage=0.1, path_weight=5))
    assert min(run.measurements.validation[-1]) > 0.7


def test_images_of_one_task_take_different_paths(trained):
    for task, routes in enumerate(trained.measurements.routes):
        assert np.argmax(routes.share_picked[0]) == task
        assert len(set(routes.architectures)) > 1


def test_a_known_task_takes_its_own_path():
    run = finish(trainer(stream=digit_stream(limit=3), **PARAMS, mu=0))
    assert np.mean(run.measurements.validation[-1]) > 0.95
    for task, routes in enumerate(run.measurements.routes):
        assert routes.share_picked == [np.eye(3)[task].tolist()] * 4


@pytest.mark.parametrize("inherit", [True, False])
def test_a_path_starts_from_the_last_one_which_then_rests_also_under_blur(inherit):
    method = learner(stream_info=info(task_known=False), **PARAMS, inherit_modules=inherit)
    method.observe(*batch(0))
    method.begin_task(1)
    old, new = method.backbone.layers[2].branches[:2]
    assert old[0].weight.equal(new[0].weight) == inherit
    before = weights(method.network)
    assert method.observe(*batch(2)) is None
    method.observe(*(torch.cat(pair) for pair in zip(batch(0), batch(1), strict=True)))
    moved = {name for name, now in weights(method.network).items() if not now.equal(before[name])}
    assert moved == {name for name in before if "branches.1." in name or name.startswith("heads.1.")}
    assert method.discriminant.counts.tolist() == [10, 10, 5, 5, 5, 5]


@pytest.mark.parametrize("pretrain_epochs", [0, 2])
def test_it_resumes_exactly_and_counts_each_image_once(device, pretrain_epochs):
    def fresh():
        protocol = NO_LABEL | {"pretrain_epochs": pretrain_epochs, "forward_transfer": True}
        stream = digit_stream(limit=3, protocol=protocol, samples_per_task=21, blur=0.2)
        return trainer(stream=stream, device=device, **PARAMS, flip=True, iterations=2)

    unbroken, resumed = finish(fresh()), fresh()
    while not resumed.finished:
        resumed.step()
        state, resumed = through_a_file(resumed.state_dict()), fresh()
        resumed.load_state_dict(state)
    assert_identical(resumed.learner.state_dict(), unbroken.learner.state_dict())
    assert resumed.measurements.validation == unbroken.measurements.validation
    assert unbroken.learner.discriminant.counts.sum() == 3 * 21


def test_every_stored_byte_is_counted(trained):
    features = 18 * 4
    scatter = sum(9 * (features - start) for start in range(0, features, 9))
    assert trained.measurements.stored_bytes == {
        "statistics": 4 * (scatter + 10 * features) + 8 * 10,
        "filters": 4 * (4 * 16 + 9 * 25) + 1,
    }


@pytest.mark.parametrize(
    ("params", "message"),
    [
        (PARAMS | {"gamma": 0.3}, "gamma has no effect on controller: discriminant"),
        (PARAMS | {"modules": 12}, "modules has no effect on controller: discriminant"),
        (PARAMS | {"model": "paper"}, "needs model: compact"),
        ({"path_weight": 1}, "path_weight has no effect on controller: policy"),
        ({"norm": "batch"}, "norm has no effect on compact"),
        ({"skip_layers": True}, "skip_layers has no effect on compact"),
    ],
)
def test_a_parameter_without_effect_is_refused(params, message):
    with pytest.raises(InputError, match=message):
        load_spec({"data": {"source": "digits"}, "params": params}, searching=False)


def test_too_many_tasks_are_refused():
    params = InstAParam.Params(**PARAMS)
    InstAParam.check_stream(params, info(tasks=100))
    with pytest.raises(InputError, match="at most 100, not 101"):
        InstAParam.check_stream(params, info(tasks=101))


def test_a_subclass_is_not_dropped_in_silence():
    class Mine(InstAParam):
        pass

    params = Mine.Params(**PARAMS)
    with pytest.raises(InputError, match="Mine has the policy controller"):
        Mine.variant_for(params)(params, info(), 0, torch.device("cpu"))


@pytest.mark.parametrize(
    ("params", "flags", "searched"),
    [
        ({}, [], "gamma"),
        ({"controller": "Discriminant"}, [], "path_weight"),
        ({}, ["params.controller=discriminant"], "path_weight"),
        ({}, ["params={controller: discriminant}"], "path_weight"),
        ({"controller": "discriminant"}, ["params.controller=null"], "gamma"),
    ],
)
def test_the_default_space_follows_the_controller(params, flags, searched):
    space = load_spec({"data": {"source": "digits"}, "params": params}, flags, searching=True).space
    assert space.keys() & {"gamma", "path_weight"} == {searched}
