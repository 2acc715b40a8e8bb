"""A method gets the model that one validation of the user's values gives."""

from pathlib import Path

import pytest

import sweep
from sweep.spec import enqueued, trial_params
from sweep.store.resuming import search_changes
from tests.sweeps.in_process import in_process
from tests.sweeps.spec.stages import received
from tests.sweeps.toy import sweep_in_process, toy_spec

SCALED = """
lr: float = 0.25
factor: int = 1

@model_validator(mode="after")
def scale(self):
    self.lr *= self.factor
    return self
"""
RATE = "class Rate(BaseModel):" + SCALED.replace("\n", "\n    ")


@pytest.mark.parametrize("params", ["{}", "{lr: 0.25}", "{factor: 2}", "{lr: '25e-2', factor: 2}"])
def test_a_rate_is_scaled_once_in_every_trial(params, method, load):
    spec = load(method(SCALED) + f"params: {params}\nspace: {{factor: [3, 4]}}")
    assert received(spec).lr == (0.5 if "factor" in params else 0.25)
    assert received(spec, {"factor": 4}).lr == 1
    assert trial_params(spec, {"factor": 4}) == {"lr": 0.25, "factor": 4}
    assert enqueued(spec, {"factor": 8}) == {"factor": 8}


def test_trials_inherit_the_written_value_and_not_what_trial_0_made_of_it(method, load):
    body = SCALED.replace("*= self.factor", "= min(self.lr, self.factor)")
    spec = load(method(body) + "params: {lr: 3}\nspace: {factor: [2, 4]}")
    assert [received(spec, point).lr for point in (None, {"factor": 2}, {"factor": 4})] == [1, 2, 3]


def test_a_validator_inside_a_group_runs_once(method, load):
    line = method("rate: Rate = Rate(factor=2)", above=RATE)
    spec = load(line + "space: {rate: [{factor: 4}]}")
    assert (received(spec).rate.lr, received(spec, *spec.search_space.grid()).rate.lr) == (0.5, 1)
    spec = load(line + "space: {rate.lr: [1, 3]}")
    assert (received(spec).rate.lr, received(spec, {"rate.lr": 3}).rate.lr) == (0.5, 6)


def test_what_is_derived_follows_a_searched_parameter(method, load):
    line = method("""
        lr: float = 1
        head_lr: float | None = None
        warmup: int | None = None
        _half: float = 0
        _made: Any = PrivateAttr(default_factory=__import__("uuid").uuid4)

        @model_validator(mode="after")
        def derive(self):
            self.head_lr = self.head_lr or 10 * self.lr
            self.warmup = self.warmup or (100 if self.lr > 5 else 1)
            self._half = self.lr / 2
            return self
    """)
    spec = load(line + "space: {lr: {low: 1, high: 2}}\nsearch: {enqueue: {lr: 8}}")
    params = received(spec, {"lr": 8})
    assert (params.head_lr, params.warmup, params._half) == (80, 100, 4)


@pytest.mark.parametrize(
    ("body", "given", "expected"),
    [
        ("x: float = 0.1234\n_round = field_serializer('x')(lambda x: round(x, 1))", "{}", 0.1234),
        ("x: float = 0\n_round = field_serializer('x')(lambda x: round(x, 1))", "{x: 0.1234}", 0.1234),
        ("x: float = 1\n_double = field_validator('x')(lambda x: 2 * x)", "{x: 3}", 6),
        ("x: float = 1\n_double = field_validator('x')(lambda x: 2 * x)", "{}", 1),
        ("x: tuple[int, int] = (1, 2)\nmodel_config = {'strict': True}", "{x: [3, 4]}", (3, 4)),
        ("x: Any = (1, 2)", "{}", (1, 2)),
        ("x: dict = {1: 0.5}", "{}", {1: 0.5}),
        ("x: Path = 'a'", "{}", Path("a")),
        ("x: float = '1e-3'", "{}", 0.001),
        ("x: Any = 0", "{x: 1e-3}", 0.001),
        ("x: dict = {}", "{x: {eps: 1e-8}}", {"eps": 1e-8}),
        ("x: int = Field(0, exclude=True)", "{x: 2}", 2),
        ("x: int = Field(0, validation_alias=AliasPath('a', 0))", "{x: 2}", 2),
        ("x: int = Field(0, alias='y')\nz: int = Field(0, alias='x')", "{x: 2}", 0),
    ],
)
def test_a_value_arrives_as_it_was_meant(body, given, expected, method, load):
    assert received(load(method(body) + f"params: {given}\nspace: {{}}")).x == expected


def test_a_default_secret_arrives_and_is_not_stored(method, load):
    spec = load(method("token: SecretStr = SecretStr('abc')") + "space: {}")
    assert (spec.params, received(spec).token.get_secret_value()) == ({}, "abc")


def test_a_member_goes_by_its_alias(method, load):
    line = method(
        "pull: Pull = Pull()", above="class Pull(BaseModel):\n weight: float = Field(0, alias='lambda')"
    )
    assert received(load(line + "params: {pull: {lambda: 2}}\nspace: {}")).pull.weight == 2
    assert received(load(line + "space: {pull.lambda: [3]}"), {"pull.lambda": 3}).pull.weight == 3


@pytest.mark.parametrize("written", ["lr", "graph_lr"])
def test_a_backbones_rate_is_one_field_under_both_names(written, method, load):
    line = method("lr: float = 1", base="BackboneLearner.Params")
    assert load(line + "space: {}").params["lr"] == 1
    spec = load(f"{line}params: {{{written}: 2}}\nspace: {{{written}: [2, 3]}}", f"space.{written}=[2, 4]")
    assert (received(spec).lr, received(spec).graph_lr, spec.space["lr"].choices) == (2, 2, (2, 4))
    assert "graph_lr" not in spec.params


def test_a_default_space_replaces_an_inherited_entry_under_its_other_name(load):
    Path("wider.py").write_text(
        "from instaparam_core import BackboneLearner\n"
        "class Wider(BackboneLearner):\n"
        "    default_space = BackboneLearner.default_space | {'graph_lr': [0.5, 1]}\n"
    )
    assert load("method: wider:Wider").space["lr"].choices == (0.5, 1)


def test_a_sweep_that_stored_the_validated_form_goes_on(method, load):
    line = method("kind: str = 'adam'\n_lower = field_validator('kind')(lambda kind: kind.lower())")
    spec = load(line + "params: {kind: SGD}\nspace: {}")
    assert not search_changes(spec.changed(params={"kind": "sgd"}), spec)
    assert search_changes(spec.changed(params={"kind": "adam"}), spec)


def test_a_sweep_that_stored_a_scaled_rate_is_another(method, load):
    spec = load(method(SCALED) + "params: {factor: 4}\nspace: {}")
    assert search_changes(spec.changed(params={"lr": 1.0, "factor": 4}), spec)


LOGGING = f"""
from pydantic import BaseModel, model_validator
from toy_method import Toy

{RATE}

class Boosted(Toy):
    class Params(Toy.Params):
        boost: Rate = Rate()

    def begin_task(self, task):
        super().begin_task(task)
        self.log("rate", self.params.boost.lr)
"""


def test_a_trial_confirm_and_both_exports_get_the_same_value(tmp_path):
    (tmp_path / "boosted.py").write_text(LOGGING)
    sections = {
        "data": {"source": "digits", "tasks": 2, "samples_per_task": 20},
        "space": {"boost.factor": [4]},
        "objective": {"maximize": "rate"},
    }
    spec = toy_spec(tmp_path, method="boosted:Boosted", **sections)
    results = sweep_in_process(spec, tmp_path / "out", ["search.sampler=grid"])
    assert [trial.means["rate"] for trial in results.trials.values()] == [0.25, 1]
    with in_process():
        sweep.confirm("out", top=1, seeds=2, quiet=True)
    contender = type(results).read("out").confirmation.contenders[0]
    assert [run.other_values["rate"] for run in contender.runs] == [1, 1]
    for name in ("best.yaml", "best.pt"):
        sweep.export("out", out=f"export/{name}")
    assert sweep.train("export/best.yaml", quiet=True).logged["rate"] == 1
    assert sweep.load_model("export/best.pt").learner.params.boost.lr == 1
    again = sweep_in_process(
        spec, tmp_path / "again", {"search.start_from": "out", "space.boost.factor": [2]}
    )
    assert again.spec.search.enqueue[0] == {"boost.factor": 4}
