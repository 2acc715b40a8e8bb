from statistics import median

import pytest

from tests.sweeps.search.quick import quick_spec
from tests.sweeps.toy import sweep_in_process


def params(results, name=None):
    return [trial.params[name] if name else trial.params for trial in results.trials.values()]


@pytest.mark.parametrize("sampler", ["tpe", pytest.param("random", marks=pytest.mark.soak)])
def test_a_sweep_that_is_extended_tries_what_an_unbroken_one_does(tmp_path, sampler):
    spec = quick_spec(tmp_path, search={"sampler": sampler, "trials": 10, "pruner": "none"})
    for trials in (3, 8, 10):
        extended = sweep_in_process(spec, tmp_path / "extended", [f"search.trials={trials}"])
    assert params(extended) == params(sweep_in_process(spec, tmp_path / "unbroken"))
    assert len(set(params(extended, "lr"))) == 10
    assert params(extended)[1] != params(sweep_in_process(spec, tmp_path / "other", ["search.seed=1"]))[1]


@pytest.mark.parametrize("pruner", ["race", "median"])
def test_tpe_moves_toward_what_the_objective_prefers(tmp_path, pruner):
    """A tiny learning rate learns nothing and so forgets nothing. Only the threshold counts against it."""
    space = {"lr": {"low": 1e-9, "high": 0.02, "log": True}}
    spec = quick_spec(tmp_path, space=space, search={"trials": 30, "pruner": pruner})
    assert median(params(sweep_in_process(spec, tmp_path / "out"), "lr")[20:]) > 1e-3


def test_trial_0_is_the_params_even_outside_the_space(tmp_path):
    spec = quick_spec(tmp_path, params={"lr": 0.5}, search={"trials": 9})
    results = sweep_in_process(spec, tmp_path / "out")
    assert params(results)[0] == {"lr": 0.5, "decay": 0.0, "fault": "none", "seconds_a_task": 0.0}
    assert max(params(results, "lr")[1:]) <= 0.1


def test_a_grid_is_walked_once_and_then_the_sweep_ends(tmp_path):
    space = {"lr": [0.01, 0.02], "decay": {"choices": [0.0, 0.1], "when": {"lr": 0.02}}}
    spec = quick_spec(tmp_path, space=space, search={"sampler": "grid", "trials": 50})
    tried = [(point["lr"], point["decay"]) for point in params(sweep_in_process(spec, tmp_path / "out"))]
    assert tried == [(0.01, 0.0), (0.02, 0.0), (0.02, 0.1)]


def test_a_point_is_not_tried_twice_while_others_are_left(tmp_path):
    spec = quick_spec(tmp_path, space={"lr": [0.01, 0.02, 0.03, 0.04]}, search={"trials": 4})
    assert sorted(params(sweep_in_process(spec, tmp_path / "out"), "lr")) == [0.01, 0.02, 0.03, 0.04]


def test_pruned_trials_rank_after_complete_ones_and_failed_ones_last(tmp_path):
    space = {"lr": {"low": 1e-5, "high": 0.1, "log": True}, "fault": ["none", "idle", "nan"]}
    spec = quick_spec(tmp_path, space=space, search={"sampler": "random", "trials": 20})
    results = sweep_in_process(spec, tmp_path / "out")
    states = [results.trials[number].state for number in results.ranking]
    assert list(dict.fromkeys(states)) == ["complete", "pruned", "failed"]
    assert states == sorted(states, key=["complete", "pruned", "failed"].index)
