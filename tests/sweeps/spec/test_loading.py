import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from instaparam_core import InputError
from instaparam_core.methods import BUILT_IN
from instaparam_core.training.loading import load_method
from sweep.spec import Spec, load_spec, trial_params
from tests.sweeps.presets import SWEEP_PRESETS

SIX = ("graph_lr", "controller_lr", "iterations", "gamma", "mu", "ewc_lambda")


def test_only_data_is_required(load):
    spec = load("data: {source: digits}")
    assert (spec.name, spec.method, spec.seed) == ("sweep", "instaparam", 0)
    assert (spec.objective.accuracy_within, spec.objective.min_accuracy) == (0.01, None)
    assert (spec.search.limits, spec.search.sampler, spec.search.pruner) == ((20, None, None), "auto", "race")
    assert spec.params == trial_params(spec, None)
    assert spec.model_dump(mode="json")["space"] == load_method("instaparam").default_space


@pytest.mark.parametrize("method", BUILT_IN)
def test_each_built_in_method_has_a_default_space(method, load):
    own = {"instaparam": "graph_lr", "slda": "shrinkage", "fecam": "gamma1"}
    own |= dict.fromkeys(("ridge", "ranpac", "klda"), "ridge")
    space = load(f"method: {method}").space
    assert list(space) == ["distance"] if method == "ncm" else space[own.get(method, "lr")].log


@pytest.mark.parametrize("name", SWEEP_PRESETS)
def test_a_preset_searches_the_parameters_of_its_controller(name):
    spec = load_spec(name, searching=True)
    assert spec.name == name
    if name.endswith("_class_incremental"):
        assert (spec.params["controller"], spec.protocol.task_known) == ("discriminant", False)
        assert spec.space == load_spec(name, ["space=null"], searching=True).space
    else:
        assert set(SIX) <= set(spec.space)
    assert (spec.params["norm"] == "batch") == spec.params["skip_layers"] == name.endswith("_paper")
    assert load_spec(name, searching=False).params == trial_params(spec, None)


@pytest.mark.parametrize(
    ("name", "table_4", "tasks", "pretrain_epochs"),
    [
        ("cifar10_paper", (0.0005, 0.0005, 10, 0.25, 0.5, 0), 5, 0),
        ("cifar100_paper", (0.003, 0.03, 4, 0.2, 0.5, 30), 10, 50),
        ("tiny_imagenet_paper", (0.007, 0.03, 3, 0.1, 0.5, 30), 10, 50),
    ],
)
def test_a_paper_preset_starts_at_table_4_inside_its_space(name, table_4, tasks, pretrain_epochs):
    spec = load_spec(name, searching=True)
    assert spec.search_space.locate(spec.params) == dict(zip(SIX, table_4, strict=True))
    assert (spec.data.tasks, spec.protocol.pretrain_epochs) == (tasks, pretrain_epochs)
    assert spec.params["model"] == "paper"
    assert (spec.params["cutout"] > 0) == (name == "tiny_imagenet_paper")


def test_a_file_hides_a_preset_of_its_name_and_a_folder_does_not():
    Path("digits").mkdir()
    Path("cifar10").write_text("data: {source: mnist}")
    assert load_spec("digits", searching=True).data.source == "digits"
    assert load_spec("cifar10", searching=True).data.source == "mnist"


def test_an_unknown_source_names_the_nearest_preset():
    with pytest.raises(InputError, match=r"^digit: there is no such file or preset\. Did you mean digits\?$"):
        load_spec("digit", searching=True)


@pytest.mark.parametrize("typed", ["mine.yml", "mine"])
def test_a_file_with_another_suffix_is_offered(tmp_path, typed):
    (tmp_path / "mine.yaml").touch()
    with pytest.raises(InputError, match=rf"Did you mean {tmp_path}/mine\.yaml\?$"):
        load_spec(tmp_path / typed, searching=True)


def test_names_may_be_in_another_case(load):
    spec = load("""
        data: {source: CIFAR-10}
        method: InstAParam
        params: {model: Paper}
        space: {optimizer: [Adam, SGD], momentum: {choices: [0.9], when: {optimizer: SGD}}}
        search: {sampler: TPE, pruner: null}
    """)
    assert (spec.data.source, spec.method, spec.params["model"]) == ("cifar10", "instaparam", "paper")
    assert spec.search_space.grid() == [{"optimizer": "adam"}, {"optimizer": "sgd", "momentum": 0.9}]
    assert (spec.search.sampler, spec.search.pruner) == ("tpe", "none")


@pytest.mark.parametrize(
    ("written", "resolved"),
    [("x.npz", "{}/specs/x.npz"), ("../x.npz", "{}/x.npz"), ("/x.npz", "/x.npz"), ("~/x.npz", "~/x.npz")],
)
def test_a_path_starts_at_the_specs_folder(written, resolved):
    Path("specs").mkdir()
    Path("specs/my run.yaml").write_text(f"data: {{source: npz, path: {written}}}")
    spec = load_spec("specs/my run.yaml", searching=True)
    assert spec.data.path == resolved.format(Path.cwd())
    assert (spec.name, spec.method_folder) == ("my run", Path.cwd() / "specs")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("serach: {}", "serach: there is no such key. Did you mean search?"),
        ("search: {trails: 3}", "search.trails: there is no such key. Did you mean trials?"),
        ("trials: 3", "trials: there is no such key. trials belongs under search."),
        ("gamma: 1", "gamma: there is no such key. A method's parameter goes under params."),
        ("parameters: {}", "parameters: there is no such key. Did you mean params?"),
        ("method_folder: /x", "method_folder: there is no such key."),
        ("search: {trials:3}", "search.trials:3: there is no such key. Did you mean trials?"),
        ("origin: 3", "origin: must be a mapping"),
        (
            "data: mnist",
            'data: must be a mapping of keys to values, not "mnist".',
        ),
        ("data: {tasks: 2}", "data.source: is required."),
        ("data: {source: npz}", "data.source: npz needs data.path"),
        ("data: {source: mnist, path: ''}", "data.path: is not a path."),
        ("data: {source: mnist, tasks: 2.5}", "data.tasks: must be a valid integer, not 2.5."),
        ("data: {source: mnist, blur: 20%}", 'data.blur: must be a valid number, not "20%".'),
        (
            "objective: {min_accuracy: 80}",
            "objective.min_accuracy: must be less than or equal to 1, not 80.",
        ),
        ("objective: {min_accuracy: 0.8, accuracy_within: 0}", "objective: give accuracy_within or min_"),
        ("seed: true", "seed: true is not a number."),
        ("search: {trials: false}", "search.trials: must be greater than or equal to 1, not false."),
        ("search: {sampler: bayes}", "search.sampler: must be 'auto', 'tpe', 'random' or 'grid', not"),
        ("resources: {cpus: 0}", "resources.cpus: must be greater than or equal to 1, not 0."),
        ("method: ewx", 'method: there is no method "ewx". Did you mean ewc?'),
        ("method: ../mine.py:Mine", 'method: "../mine.py:Mine" is not of the form module:Class.'),
        ("name: a/b", 'name: "a/b" cannot name a folder.'),
        ("name: ..", 'name: ".." cannot name a folder.'),
        ("name: " + "é" * 101, "name: is too long"),
    ],
)
def test_a_fault_in_the_structure(text, message, refusal):
    assert refusal(text).startswith(f"sweep.yaml:1: {message}")


def test_a_name_may_hold_any_ordinary_character(load):
    assert load("name: 'Zoë <3 R&D'").name == "Zoë <3 R&D"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("data: {source: digits, validation: 0}", "data.validation: a sweep scores its trials on held-out"),
        ("data: {source: digits, tasks: 1}", "data.tasks: a sweep needs at least 2"),
        ("protocol: {pretrain_epochs: 1, tune_tasks: 2}", "protocol.tune_tasks: a sweep needs at least 3"),
        ("protocol: {tune_tasks: 6}", "protocol.tune_tasks: must be at most data.tasks (5)"),
        ("space: {gama: 3}", "space.gama: must be a range"),
    ],
)
def test_what_only_a_sweep_minds(text, message, load, refusal):
    assert refusal(text).startswith(f"sweep.yaml:1: {message}")
    assert load(text, searching=False).space == {}


def test_pretraining_cannot_take_the_only_task(refusal):
    text = "data: {source: digits, tasks: 1}\nprotocol: {pretrain_epochs: 1}"
    assert "takes up the only task" in refusal(text, searching=False)


@pytest.mark.parametrize(
    ("text", "trials"),
    [
        ("space: {mu: [0.1, 0.2], iterations: {low: 1, high: 3}}\nsearch: {sampler: grid}", 7),
        ("space: {mu: [0.1, 0.2]}\nsearch: {sampler: grid, trials: 30}", 30),
        ("space: {}\nsearch: {sampler: grid}", 1),
    ],
)
def test_a_grid_is_walked_whole_unless_trials_are_given(text, trials, load):
    assert load(text).search.trials == trials


def test_a_fault_in_the_default_space_says_whose_it_is(refusal):
    assert refusal("search: {sampler: grid}").startswith("the default space of instaparam: space.")


def test_a_typo_is_refused_and_a_stored_spec_validated_without_the_heavy_imports():
    script = """if True:
        import sys
        from sweep.spec import Spec, load_spec
        Spec.model_validate({"name": "a", "data": {"source": "digits"}, "space": {"mu": [0.5]}}).search_space
        try:
            load_spec("digits", ["serach.trials=1"], searching=True)
        except ValueError:
            print(sorted({"mlflow", "numpy", "optuna", "ray", "torch"} & set(sys.modules)))
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


keys = st.sampled_from(["low", "high", "log", "step", "when", "choices", "γ", "optimizer", "width", "source"])
junk = st.recursive(
    st.sampled_from([None, True, 0, 1, 4, -1, 0.5, 1e308, float("nan"), "", "sgd", "1", "a:b"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=4),
    max_leaves=6,
)
targets = st.sampled_from(
    [
        *Spec.model_fields,
        *("data.path", "data.source", "search.sampler", "objective.min_accuracy", "params.model", "params.γ"),
        *("space.width", "space.mu", "space.mu.low", "space.mu.when", "space.mu.when.optimizer"),
    ]
)


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.dictionaries(targets, junk, min_size=1, max_size=2))
def test_any_values_give_a_stable_spec_or_an_input_error(overrides):
    source = {"data": {"source": "digits"}, "space": {"mu": {"low": 0, "high": 1}}}
    try:
        spec = load_spec(source, overrides, searching=True)
    except InputError:
        return
    assert load_spec(spec.model_dump(mode="json"), searching=True) == spec
