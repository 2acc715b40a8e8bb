"""What a researcher does next: changes the space, names configurations, or starts from an earlier sweep."""

import shutil
from statistics import median

import pytest

import sweep
from sweep.commands.starting_points import with_starting_points
from sweep.results import Results
from sweep.search.sampling import Sampler
from sweep.spec import load_spec
from tests.commands import instaparam
from tests.sweeps.in_process import in_process
from tests.sweeps.search.quick import quick_spec
from tests.sweeps.toy import sweep_in_process, toy_spec
from tests.sweeps.tracking.fabricated import runs_of

NEAREST = {"minimize": "distance"}  # the toy's distance from lr = 0.003


def rates(results):
    return [trial.params["lr"] for trial in results.trials.values()]


def said(*arguments):
    with in_process():
        return instaparam("sweep", *arguments).stderr


@pytest.mark.parametrize("pruner", ["race", pytest.param("none", marks=pytest.mark.soak)])
def test_a_range_is_widened_and_narrowed_on_resuming(tmp_path, pruner):
    space, out = {"lr": {"low": 0.01, "high": 1, "log": True}}, tmp_path / "out"
    spec = quick_spec(tmp_path, space=space, objective=NEAREST, search={"trials": 10, "pruner": pruner})
    before = rates(sweep_in_process(spec, out))
    wider = rates(sweep_in_process(spec, out, ["space.lr.low=1e-3", "search.trials=20"]))
    assert wider[:10] == before
    assert median(wider[10:]) < 0.01  # at random, two in three would lie above

    narrower = sweep_in_process(spec, out, ["space.lr.low=0.2", "search.trials=26"])
    assert rates(narrower)[:20] == wider
    assert min(rates(narrower)[20:]) >= 0.2
    (sampler := Sampler(narrower.spec)).set_ranking(narrower.ranking, [])
    view = sampler._optuna_trials(26, narrower)
    assert sorted(trial.params["lr"] for trial in view) == sorted(max(lr, 0.2) for lr in rates(narrower)[1:])
    assert len(sweep.status(out).study().trials) == 26
    assert "0.2 to 1, log scale" in sweep.report(out).read_text()


@pytest.mark.usefixtures("quick_pictures")
def test_a_choice_is_added_on_resuming_and_mlflow_follows(tmp_path):
    spec = quick_spec(tmp_path, space={"lr": [0.01, 0.02, 0.03]}, search={"sampler": "grid"})
    sweep_in_process(spec, tmp_path / "out")
    sweep.sync(tmp_path / "out")
    results = sweep_in_process(spec, tmp_path / "out", ["space.lr=[0.04, 0.05]"])
    assert rates(results) == [0.01, 0.02, 0.03, 0.04, 0.05]
    sweep.sync(tmp_path / "out")
    _, parent, trials = runs_of(tmp_path / "out")
    assert parent.data.params["space.lr"] == "[0.04, 0.05]"
    assert [run.data.tags["mlflow.parentRunId"] for run in trials.values()] == [parent.info.run_id] * 5


@pytest.mark.parametrize("search", [{}, {"sampler": "random"}, {"pruner": "median"}])
def test_a_finite_space_stops_when_it_is_used_up(tmp_path, search):
    space = {"lr": [0.01, 0.02], "decay": {"low": 0.0, "high": 0.1, "step": 0.1}}
    spec = quick_spec(tmp_path, space=space, search=search | {"trials": 9})
    assert "The space is used up: all of it was tried, in 4 trials." in said(spec, "--out", tmp_path / "out")
    tried = [(trial.params["lr"], trial.params["decay"]) for trial in sweep.status(tmp_path / "out").trials]
    assert sorted(tried) == [(0.01, 0), (0.01, 0.1), (0.02, 0), (0.02, 0.1)]


def test_the_last_points_of_a_finite_space_are_found(tmp_path):
    space = {"lr": {"low": 0.001, "high": 0.06, "step": 0.001}}
    sampler = Sampler(load_spec(toy_spec(tmp_path, space=space, search={"trials": 99}), searching=True))
    assert sampler.total(None) == 60
    assert len({0.01, *(sampler.propose(number, None)["lr"] for number in range(1, 60))}) == 60


def test_a_grid_prunes_only_when_asked(tmp_path):
    space = {"lr": [0.01, 0.02, 0.03, 0.04, 0.05, 1e-8, 1e-9]}
    spec = quick_spec(tmp_path, space=space, search={"sampler": "grid"})
    whole = sweep_in_process(spec, tmp_path / "whole")
    assert [(trial.state, trial.raced) for trial in whole.trials.values()] == [("complete", False)] * 7
    assert sweep_in_process(spec, tmp_path / "raced", ["search.pruner=race"]).trials[6].state == "pruned"


def test_a_stored_grid_that_is_widened_says_what_is_left(tmp_path):
    spec = quick_spec(tmp_path, space={"lr": [0.01, 0.02]}, search={"sampler": "grid"})
    sweep_in_process(spec, tmp_path / "out")
    assert "the grid's other 2 points" in said(tmp_path / "out", "--set", "space.lr=[0.03, 0.04, 0.05]")


def test_enqueued_configurations_come_first_and_once(tmp_path):
    enqueue = [{"lr": "2e-2"}, {"lr": 0.5, "decay": 0.05}, {"lr": 0.02, "fault": "none"}, {"lr": 0.01}]
    spec = quick_spec(tmp_path, params={"decay": 0.01}, search={"trials": 2, "enqueue": enqueue})
    assert "Raise search.trials to try 1 more enqueued configuration." in said(
        spec, "--out", tmp_path / "out"
    )
    results = sweep_in_process(spec, tmp_path / "out", ["search.trials=4"])
    points = [(trial.params["lr"], trial.params["decay"]) for trial in results.trials.values()]
    assert points[:3] == [(0.01, 0.01), (0.02, 0.01), (0.5, 0.05)]
    assert points[3] not in points[:3]
    later = sweep_in_process(spec, tmp_path / "out", ["search.trials=5", "search.enqueue={lr: 0.07}"])
    assert rates(later)[4] == 0.07


@pytest.mark.parametrize(
    ("enqueue", "message"),
    [
        ("[{gama: 0.5}]", "search.enqueue.0.gama: instaparam has no such parameter. Did you mean gamma?"),
        ("[{γ: 0.5}, {gamma: 2}]", "search.enqueue.1.gamma: must be less than or equal to 1, not 2"),
        ("[{γ: 0.5, gamma: 0.5}]", "is another name for gamma"),
        ("[{width: 64}]", "search.enqueue.0.width: is not searched, since it is not in the space"),
        ("[0.5]", "search.enqueue.0: must be a mapping"),
        ("0.5", "must be a valid list"),
    ],
)
def test_a_wrong_enqueued_configuration_is_named(enqueue, message):
    with pytest.raises(sweep.InputError) as refusal:
        load_spec("digits", [f"search.enqueue={enqueue}"], searching=True)
    assert message in str(refusal.value)


@pytest.fixture(scope="module")
def earlier_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("earlier")
    space = {"lr": [0.002, 0.0031, 0.005, 0.5]}
    spec = quick_spec(folder, space=space, objective=NEAREST, search={"sampler": "grid"})
    sweep_in_process(spec, folder / "out")
    return folder


@pytest.fixture
def earlier(earlier_folder, tmp_path):
    return shutil.copytree(earlier_folder, tmp_path / "earlier") / "out"


def test_the_leaders_of_an_earlier_sweep_come_first_and_it_may_then_go(earlier, tmp_path):
    spec = quick_spec(tmp_path, search={"trials": 3, "start_from": "earlier/out"})
    assert rates(sweep_in_process(spec, tmp_path / "out")) == [0.01, 0.0031, 0.002]
    shutil.rmtree(earlier)
    assert rates(sweep_in_process(tmp_path / "out", tmp_path / "out", ["search.trials=4"]))[3] == 0.005


@pytest.mark.parametrize("name", ["best.yaml", "best.json"])
def test_an_export_is_a_starting_point_and_is_swept_again_in_its_own_space(earlier, tmp_path, name):
    sweep.export(earlier, tmp_path / "export" / name)
    spec = quick_spec(tmp_path, search={"trials": 2, "start_from": [f"export/{name}"]})
    assert rates(sweep_in_process(spec, tmp_path / "out")) == [0.01, 0.0031]

    again, before = sweep_in_process(tmp_path / "export" / name, tmp_path / "again"), Results.read(earlier)
    assert (again.spec.space, again.spec.objective) == (before.spec.space, before.spec.objective)
    assert (rates(again)[0], sorted(rates(again))) == (0.0031, [0.002, 0.0031, 0.005, 0.5])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("absent", "cannot be read"),
        ("earlier", "is not a sweep directory. Did you mean"),
        ("best.pt", "is not a spec"),
        ("broken.yaml", "broken.yaml:2: is not valid YAML"),
        ("earlier/out", "has none of the parameters that are searched here: controller_lr, "),
    ],
)
def test_a_starting_point_that_is_none_is_refused(earlier, tmp_path, source, message):
    (tmp_path / "broken.yaml").write_text("data:\n\tsource: digits\n")
    named = tmp_path / source
    overrides = {"search.start_from": str(named), "space.graph_lr": None}
    with pytest.raises(sweep.InputError, match=f"^search.start_from: .*{message}") as refusal:
        sweep.sweep("digits", out=tmp_path / "out", overrides=overrides)
    assert str(refusal.value).partition("Did you mean")[0].count(str(named)) == 1
    assert not (tmp_path / "out").exists()


def test_a_starting_point_may_give_the_rate_by_its_other_name(tmp_path):
    (tmp_path / "best.yaml").write_text("data: {source: digits}\nparams: {graph_lr: 0.005}")
    spec = load_spec("digits", ["method=finetune", f"search.start_from={tmp_path}/best.yaml"], searching=True)
    assert with_starting_points(spec).search.enqueue == [{"lr": 0.005, "iterations": 1}]
