"""What every implementation of `Method` must do, and that a sweep bears out what each says of itself."""

import pickle
import shlex
import shutil
import sys
from pathlib import Path
from typing import Any, NamedTuple

import pytest
import yaml

import sweep
from sweep import InputError
from sweep.spec import Method, dump_spec, load_spec, read_stored_spec, trial_params
from tests.sweeps.toy import sweep_in_process

HERE = Path(__file__).parent
COMMAND = f"{shlex.quote(sys.executable)} -IS main.py --lr {{lr}} --seed {{seed}} --eval={{split}}"
QUESTIONS = [name for name in vars(Method) if not name.startswith("_")]


class Case(NamedTuple):
    written: Any
    label: str
    params: dict[str, Any] = {}  # noqa: RUF012
    modules: frozenset[str] = frozenset()
    ignores: tuple[str, ...] = ()


CASES = {
    "built-in": Case("finetune", "finetune", {"width": 4, "iterations": 1}),
    "own Learner": Case("toy_method:Toy", "toy_method:Toy", modules=frozenset({"toy_method"})),
    "plain script": Case(
        {"command": COMMAND}, "main.py", ignores=("data.class_order_seed", "data.samples_per_task")
    ),
    "script with placeholders": Case(
        {"command": f"{COMMAND} --fraction {{fraction}} --order {{class_order}}"}, "main.py"
    ),
}


@pytest.fixture(scope="module", params=CASES.values(), ids=list(CASES))
def case(request):
    return request.param


@pytest.fixture(scope="module")
def file(case, tmp_path_factory):
    folder = tmp_path_factory.mktemp("method")
    for code in ("toy_method.py", "scripts/main.py"):
        shutil.copy(HERE / code, folder)
    spec = {
        "data": {"source": "digits", "tasks": 3, "classes_per_task": [2, 2, 2], "samples_per_task": 60},
        "method": case.written,
        "params": case.params,
        "space": {"lr": {"low": 1e-3, "high": 0.1, "log": True}},
        "search": {"budget": 4},
    }
    (folder / "mine.yaml").write_text(yaml.safe_dump(spec))
    return folder / "mine.yaml"


@pytest.fixture(scope="module")
def spec(file):
    return load_spec(file, searching=True)


@pytest.fixture(scope="module")
def results(file):
    return sweep_in_process(file, file.parent.with_name(f"{file.parent.name}-out"))


def test_it_answers_every_question(case, spec):
    assert [name for name in QUESTIONS if not hasattr(spec.method, name)] == []
    assert str(spec.method) == case.label
    assert case.label in spec.method.description
    assert spec.method.modules() == case.modules


def test_it_is_the_same_once_stored_or_sent_to_a_worker(spec, tmp_path):
    (tmp_path / "spec.yaml").write_text(dump_spec(spec))
    for copy in (read_stored_spec(tmp_path / "spec.yaml"), pickle.loads(pickle.dumps(spec.run()))):
        assert (type(copy.method), copy.method) == (type(spec.method), spec.method)


def test_its_identity_does_not_depend_on_where_it_lies(spec):
    spec.method.require_startable()
    assert spec.method.with_paths(lambda _: "/elsewhere").identity == spec.method.identity


def test_trial_0_and_any_other_get_a_value_for_what_is_searched(spec):
    assert 0 < trial_params(spec, None)["lr"] <= 0.1
    assert trial_params(spec, {"lr": 0.05}) == spec.params | {"lr": 0.05}


def test_a_mistyped_parameter_is_refused(file):
    with pytest.raises(InputError, match=r"has no such parameter\. Did you mean lr\?"):
        load_spec(file, ["params.lrr=1"], searching=True)


def test_an_objective_is_refused_if_it_is_known_never_to_be_measured(spec, file):
    if spec.method.metrics is None:
        assert load_spec(file, ["objective.minimize=distance"], searching=True).objective.metric == "distance"
    else:
        with pytest.raises(InputError, match=f"objective.minimize=distance: {spec.method} has no value"):
            load_spec(file, ["objective.minimize=distance"], searching=True)


def test_it_says_which_changes_to_the_data_would_not_reach_it(case, spec):
    other = spec.changed(data=spec.data.changed(tasks=2, samples_per_task=30, class_order_seed=1))
    assert sorted(spec.ignored_differences(other)) == list(case.ignores)
    assert spec.method.takes_fresh_class_orders == ("data.class_order_seed" not in case.ignores)


def test_a_race_has_short_runs_if_it_gives_them(results):
    assert {run.state for run in results.runs} == {"complete"}
    assert any(run.short_length for run in results.runs) == results.spec.method.gives_short_runs


def test_its_runs_measure_the_metrics_that_it_names(results):
    measured, named = results.trials[0].main_run.values, results.spec.method.metrics
    assert measured.keys() <= set(named) if named else "distance" in measured


def test_its_weights_are_exported_if_it_gives_them(results, tmp_path):
    if results.spec.method.gives_weights:
        sweep.export(results.directory.path, tmp_path / "best.pt")
        assert (
            sweep.load_model(tmp_path / "best.pt").learner.params.lr
            == results.trials[results.winner].params["lr"]
        )
    else:
        with pytest.raises(InputError, match="only it can save its weights"):
            sweep.export(results.directory.path, tmp_path / "best.pt")


def test_its_exported_winner_repeats_from_another_folder(results, tmp_path):
    sweep.export(results.directory.path, tmp_path / "best.yaml")
    again = sweep.train(tmp_path / "best.yaml", quiet=True)
    assert again.validation == results.trials[results.winner].main_run.scores
