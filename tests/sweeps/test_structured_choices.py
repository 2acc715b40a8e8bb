"""Lists and mappings as choices, from the spec to every output."""

import csv
import io
import json

import optuna
import pytest
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend

import sweep
from instaparam_core.errors import InputError
from sweep.reports.page import report_html
from sweep.reports.search_plots import against_parameter
from sweep.reports.searched import searched_parameters
from sweep.search.sampling import Sampler
from sweep.spec import load_spec
from sweep.tracking.runs import planned_runs
from tests.commands import instaparam
from tests.sweeps.compare.comparisons import compare_in_process, toy_comparison
from tests.sweeps.reports import fabricated
from tests.sweeps.toy import sweep_in_process, toy_spec

pytestmark = pytest.mark.filterwarnings("error:Choices for a categorical distribution")

METHOD = """
from pydantic import BaseModel, computed_field
from toy_method import Toy

class Schedule(BaseModel):
    kind: str = "flat"
    rate: float = 1.0

    @computed_field
    def decays(self) -> bool:
        return self.kind != "flat"

class Layered(Toy):
    class Params(Toy.Params):
        hidden: tuple[int, ...] = (8,)
        schedule: Schedule = Schedule()
        weights: dict[str, float] = {"a": 1, "b": 2}
        frozen: frozenset[str] = frozenset()

    default_space = {
        "hidden": ((8,), (8, 8)),
        "schedule": {"choices": ({"kind": "step"}, {"rate": "1e-3"}), "when": {"hidden": [(8, 8)]}},
    }
"""
FLAT, STEP, SLOW = {"kind": "flat", "rate": 1}, {"kind": "step", "rate": 1}, {"kind": "flat", "rate": 0.001}
POINTS = [([8], FLAT), ([8, 8], STEP), ([8, 8], SLOW)]


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    folder = tmp_path_factory.mktemp("layered")
    (folder / "layered.py").write_text(METHOD)
    data = {"source": "digits", "tasks": 2, "samples_per_task": 40}
    return toy_spec(folder, method="layered:Layered", space=None, data=data)


@pytest.fixture(scope="module")
def grid(spec):
    return sweep_in_process(spec, spec.parent / "grid", ["search.sampler=grid"])


def points(results):
    return [(trial.params["hidden"], trial.params["schedule"]) for trial in results.complete.values()]


@pytest.mark.parametrize(("sampler", "pruner"), [("tpe", "race"), ("tpe", "median"), ("random", "none")])
def test_each_configuration_is_tried_once(spec, tmp_path, sampler, pruner):
    results = sweep_in_process(spec, tmp_path / "out", {"search.sampler": sampler, "search.pruner": pruner})
    tried = [(trial.params["hidden"], trial.params["schedule"]) for trial in results.trials.values()]
    assert tried in (POINTS, [POINTS[0], POINTS[2], POINTS[1]])


def test_tpe_learns_which_list_is_best(monkeypatch):
    monkeypatch.setattr(Sampler, "accepts", lambda _, points: [True] * len(points))  # its method is made up
    space = {"hidden": [[8], [8, 8], [16]], "x": fabricated.UNIT}
    trials = [
        fabricated.trial(0.9 - n / 1e3 if n % 3 == 1 else 0.5, hidden=space["hidden"][n % 3], x=0.1 + n / 52)
        for n in range(40)
    ]
    results = fabricated.results(*trials, space=space, search={"pruner": "none"})
    drawn = [Sampler(results.spec).propose(number, results)["hidden"] for number in range(40, 50)]
    assert drawn.count([8, 8]) >= 8
    assert "hidden [8, 8] lower at " in fabricated.words(report_html([results]))


def test_the_order_of_keys_makes_no_new_configuration(spec):
    loaded = load_spec(spec, ["space={weights: [{b: 2, a: 1}, {a: 3}]}"], searching=True)
    assert Sampler(loaded).total(None) == 2


def test_a_set_of_words_has_one_order(spec):
    loaded = load_spec(spec, {"params.frozen": [*"fedcba"], "space.frozen": [[*"bdface"]]}, searching=True)
    assert loaded.params["frozen"] == loaded.space["frozen"].nth(0) == [*"abcdef"]


def test_a_stored_sweep_reads_back_and_goes_on_with_a_new_choice(spec, grid, tmp_path):
    assert points(grid) == POINTS
    assert grid.spec == load_spec(spec, ["search.sampler=grid"], searching=True)
    sweep_in_process(spec, tmp_path / "out", ["search.sampler=grid"])
    wider = ["search.sampler=grid", "space.hidden=[[8,8],[4,2]]"]
    assert points(sweep_in_process(spec, tmp_path / "out", wider)) == [*POINTS, ([4, 2], FLAT)]


def test_enqueued_and_earlier_configurations_come_first(spec, grid, tmp_path):
    search = {"enqueue": [{"hidden": (2, 2)}], "start_from": [str(grid.directory.path)], "pruner": "none"}
    results = sweep_in_process(spec, tmp_path / "out", {"search": search | {"trials": 4}})
    assert points(results) == [POINTS[0], ([2, 2], FLAT), *POINTS[1:]]


def test_fixing_a_list_drops_the_entry_that_needs_another(spec):
    assert list(load_spec(spec, ["params.hidden=[8, 8]"], searching=True).space) == ["schedule"]
    assert list(load_spec(spec, ["params.hidden=[8]", "space.lr=[1]"], searching=True).space) == ["lr"]


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("space.schedule.when.hidden=[8]", "never gives hidden 8. A value that is a list goes inside"),
        ("space.schedule=[{}, {kind: flat}]", "twice"),
        ("space.schedule=[{knid: step}]", "Did you mean kind"),
        ("space.schedule=[{rate: inf}]", "finite"),
        ("space.weights=[{a: nan}]", "finite"),
        ("space.hidden=[[8, 8], [true]]", "true is not a number"),
        ("space.hidden=[[8, 8], [wide]]", "wide"),
    ],
)
def test_a_wrong_choice_is_refused(spec, flag, message):
    with pytest.raises(InputError, match=message):
        load_spec(spec, [flag], searching=True)


def test_optuna_gets_json_and_pandas_the_values(grid):
    status = sweep.status(grid.directory.path)
    journal = JournalStorage(JournalFileBackend(str(grid.directory.study_file)))
    for study in (status.study(), optuna.load_study(study_name="toy", storage=journal)):
        assert study.trials[1].params == {"hidden": "[8, 8]", "schedule": '{"kind": "step", "rate": 1.0}'}
    assert list(status.dataframe()["params.hidden"]) == [[8], [8, 8], [8, 8]]


def test_exports_and_the_terminal_spell_the_values_out(spec, grid, tmp_path):
    def exported(name):
        instaparam("export", grid.directory.path, "--out", tmp_path / name)
        return (tmp_path / name).read_text()

    rows = csv.DictReader(io.StringIO(exported("all.csv")))
    assert [json.loads(row["params.schedule"]) for row in rows] == [FLAT, STEP, SLOW]
    assert r"| \[8, 8\] | {kind: step, rate: 1} |" in exported("table.md")
    assert r"{[}8, 8{]} & \{kind: step, rate: 1\}" in exported("table.tex")
    exported("one.yaml")
    again = load_spec(tmp_path / "one.yaml", searching=True)
    assert (again.params, again.space) == (grid.trials[grid.winner].params, grid.spec.space)
    for command in (["status", grid.directory.path], ["sweep", spec, "--dry-run"]):
        assert "{kind: flat, rate: 0.001}" in instaparam(*command, cwd=tmp_path).stdout


def test_mlflow_gets_json(grid):
    runs = {run.key: run.content() for run in planned_runs(grid)}
    assert runs["trial-1"].params["hidden"] == "[8, 8]"
    assert runs["sweep"].params["space.hidden"] == "[[8], [8, 8]]"


def test_a_plot_has_a_place_for_each_choice():
    choices = [[1], [True], {"a": None}]
    results = fabricated.results(*(fabricated.trial(x=x) for x in choices), space={"x": choices})
    lower = against_parameter(results, *searched_parameters(results)).axes[0]
    assert [label.get_text() for label in lower.get_xticklabels()] == ["[1]", "[true]", "{a: null}"]
    assert lower.lines[0].get_xdata().round().tolist() == [1, 2, 3]


def test_a_comparison_searches_them(spec):
    methods = {"layered": {"method": "layered:Layered", "params": {"hidden": [8, 8]}}}
    table = toy_comparison(spec.parent, methods=methods, params={}, settings={"one": {}}, seeds=2)
    (cell,) = compare_in_process(table, spec.parent / "compared").cells
    assert (cell.params["hidden"], cell.params["schedule"]) in [*POINTS, ([8, 8], FLAT)]
    instaparam("export", spec.parent / "compared", "--out", spec.parent / "table.md")
    assert r"rate: 0.001}; when hidden is \[8, 8\] |" in (spec.parent / "table.md").read_text()
