from pathlib import Path

import pytest

from instaparam_core.training.loading import load_method
from sweep.spec import load_spec

SPEC = "params: {γ: 0.3, width: 8}\nspace: {gamma: {low: 0.1, high: 1}, mu: [0.1, 0.2]}"


def test_strings_and_a_mapping_mean_the_same():
    flags = ["search.trials=3", "params.graph_lr=1e-3", "space.mu=[0.1, 0.2]", "protocol.task_known=false"]
    values = {
        "search.trials": 3,
        "params.graph_lr": 0.001,
        "space.mu": [0.1, 0.2],
        "protocol.task_known": False,
    }
    spec = load_spec("digits", flags, searching=True)
    assert spec == load_spec("digits", values, searching=True)
    assert (spec.search.trials, spec.params["graph_lr"], spec.protocol.task_known) == (3, 0.001, False)


@pytest.mark.parametrize("flag", ["params.gamma=0", "params.γ=0", "params={gamma: 0}"])
def test_setting_a_parameter_takes_it_out_of_the_space(flag, load):
    spec = load(SPEC, flag)
    assert (spec.params["gamma"], list(spec.space)) == (0, ["mu"])
    assert "gamma" not in load("", flag).space


@pytest.mark.parametrize("order", [1, -1])
def test_setting_it_in_both_places_keeps_it_searched(order, load):
    spec = load(SPEC, *["params.gamma=0", "space.γ=[0.5, 1]"][::order])
    assert (spec.params["gamma"], spec.space["gamma"].choices) == (0, (0.5, 1))


def test_the_last_flag_wins(load):
    assert load(SPEC, "seed=1", "seed=2").seed == 2
    assert load(SPEC, "space.crop=[1]", "space={}").space == {}


def test_a_flag_reaches_into_an_entry_even_a_wrong_one(load):
    assert load(SPEC, "space.γ.high=0.5").space["gamma"].written() == {"low": 0.1, "high": 0.5}
    assert load("space: {gamma: {low: 0.1}}", "space.γ.high=0.5").space["gamma"].high == 0.5


def test_a_flag_adds_to_the_default_space(load):
    assert list(load("", "space.crop=[0, 1]").space) == [*load_method("instaparam").default_space, "crop"]


def test_null_removes_a_key(load):
    spec = load(SPEC, "space.gamma=null", "params.width=null")
    assert (list(spec.space), spec.params["gamma"]) == (["mu"], 0.3)
    assert spec.params["width"] == load("").params["width"]


def test_fixing_a_parameter_drops_the_entries_that_it_switches_off(load):
    text = """
        space:
          optimizer: [adam, sgd]
          momentum: {choices: [0, 0.9], when: {optimizer: sgd}}
          lr_decay: {choices: [0, 1], when: {momentum: 0.9}}
    """
    assert list(load(text, "params.optimizer=adam").space) == []
    assert list(load(text, "params.optimizer=sgd").space) == ["momentum", "lr_decay"]


@pytest.mark.parametrize("order", [1, -1])
def test_another_method_starts_from_its_own_defaults(order, load):
    spec = load(SPEC, *["params.crop=2", "method=EWC"][::order])
    assert spec == load("method: ewc\nparams: {crop: 2}")
    assert list(spec.space) == list(load_method("ewc").default_space)


def test_the_same_method_keeps_its_params(load):
    assert load(SPEC, "method=InstAParam") == load(SPEC)


def test_one_threshold_replaces_the_other(load):
    objective = load("objective: {accuracy_within: 0.02}", "objective.min_accuracy=0.8").objective
    assert (objective.accuracy_within, objective.min_accuracy) == (None, 0.8)
    objective = load("objective: {min_accuracy: 0.8}", "objective.accuracy_within=0").objective
    assert (objective.accuracy_within, objective.min_accuracy) == (0, None)
    assert (
        load("objective: {accuracy_within: 0.02}", "objective.min_accuracy=null").objective.accuracy_within
        == 0.02
    )


def test_another_model_brings_its_recipe_and_keeps_what_was_written(load):
    params = load(SPEC, "params.model=paper").params
    assert (params["optimizer"], params["alpha"], params["width"]) == ("sgd", 0.8, 8)


def test_a_value_that_the_other_model_refuses_comes_with_a_way_out(load, refusal):
    message = refusal("params: {modules: 12}", "params.model=paper")
    assert message.startswith("sweep.yaml:1: params.modules: modules has no effect on the paper model")
    assert "Add --set params.modules=null" in message
    assert load("params: {modules: 12}", "params.model=paper", "params.modules=null").params["modules"] == 5


def test_a_path_in_a_flag_is_taken_as_typed_and_starts_at_the_current_folder():
    Path("specs").mkdir()
    Path("specs/a.yaml").write_text("data: {source: npz, path: x.npz}")
    spec = load_spec("specs/a.yaml", ["data.path=run #2: a=[1].npz"], searching=True)
    assert spec.data.path == str(Path.cwd() / "run #2: a=[1].npz")


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("params.gama=1", "instaparam has no such parameter. Did you mean gamma?"),
        ("params.γ=-1", "must be greater than or equal to 0, not -1."),
        ("params.gamma=0,5", 'must be a valid number, not "0,5".'),
        ("params.gamma", "write KEY=VALUE, such as params.gamma=0.5."),
        ("params..gamma=1", '"params..gamma" is not a key, such as params.gamma.'),
        ("serach.trials=1", "serach: there is no such key. Did you mean search?"),
        ("space.mu.low=0", "space.mu has no keys. Set it as a whole."),
        ("space.gamma={low: 1, high: 0}", "low (1) is above high (0). Swap them."),
    ],
)
def test_a_fault_is_laid_at_the_flag(flag, message, refusal):
    assert refusal(SPEC, flag) == f"--set {flag}: {message}"
