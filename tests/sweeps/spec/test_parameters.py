"""A user's method may declare its parameters in any pydantic model."""

from pathlib import Path

import pytest

from instaparam_core import InputError
from sweep.spec import dump_spec, load_spec, read_stored_spec, trial_params


def test_a_method_beside_the_spec(method):
    Path("specs").mkdir()
    line = method("lr: float = 0.1\ndepth: int | None = None", Path("specs"))
    Path("specs/a.yaml").write_text(line + "data: {source: digits}\nspace: {depth: {low: 1, high: 2.0}}")

    spec = load_spec("specs/a.yaml", searching=True)

    assert (spec.method, spec.params) == ("spec_method:Mine", {"lr": 0.1, "depth": None})
    assert repr(spec.search_space.grid()) == "[{'depth': 1}, {'depth': 2}]"
    assert trial_params(spec, {"depth": 2}) == {"lr": 0.1, "depth": 2}


def test_a_method_in_a_flag_is_looked_for_in_the_current_folder(method):
    method("lr: float = 0.1")
    Path("specs").mkdir()
    Path("specs/a.yaml").write_text("data: {source: digits}")
    spec = load_spec("specs/a.yaml", ["method=spec_method:Mine", "space.lr=[1, 2]"], searching=True)
    assert (spec.method_folder, list(spec.space)) == (Path.cwd(), ["lr"])


def test_a_stored_spec_is_read_without_its_method(method, load):
    spec = load(method("depth: int = 1") + "space: {depth: {low: 1, high: 3}}")
    Path("stored.yaml").write_text(dump_spec(spec))
    Path("spec_method.py").unlink()

    stored = read_stored_spec("stored.yaml")

    assert (stored, stored.method_folder) == (spec, None)
    assert stored.space["depth"].whole
    with pytest.raises(InputError, match=r"^method: there is no module spec_method"):
        trial_params(stored, None)


def test_a_sweep_needs_a_space(method, load, refusal):
    line = method("lr: float = 0.1")
    assert refusal(line).startswith("sweep.yaml:1: method: Mine has no default space.")
    assert load(line, searching=False).params == {"lr": 0.1}
    assert load(line + "space: {}").space == {}
    assert list(load(line, "space.lr=[1, 2]").space) == ["lr"]


def test_a_method_declares_its_space_and_what_only_pretraining_reads(method, load, refusal):
    line = method("lr: float = 0.1\nwarm_lr: float = 0.1")
    with Path("spec_method.py").open("a") as file:
        file.write("\n    default_space = {'lr': {'low': 1, 'high': 2}}\n    pretrain_only = ('warm_lr',)\n")
    assert load(line, "space.lr.high=3").space["lr"].high == 3
    assert load(line).space["lr"].written() == {"low": 1, "high": 2}  # the flag changed a copy
    assert "space.warm_lr: has no effect while" in refusal(line + "space: {warm_lr: [1, 2]}")


def test_values_come_out_fit_for_json(method, load):
    line = method("""
        loss: Loss = Loss.LOG
        sizes: tuple[int, ...] = (1, 2)
        cache: Path = Path("a")
        schedule: Schedule = Schedule()

        @computed_field
        def depth(self) -> int:
            return len(self.sizes)
    """)
    spec = load(line + "space: {loss: [Hinge, log]}", "params.schedule.warmup=3")
    assert spec.params == {"loss": "log", "sizes": [1, 2], "cache": "a", "schedule": {"warmup": 3}}
    assert spec.space["loss"].choices == ("hinge", "log")


def test_a_greek_name_of_the_methods_own_is_no_alias(method, load):
    line = method("γ: float = 0\ngamma: float = 0\nmu: float = 0")
    spec = load(line + "params: {γ: 1, gamma: 2, μ: 3}\nspace: {}", "params.γ=4")
    assert spec.params == {"γ": 4, "gamma": 2, "mu": 3}


@pytest.mark.parametrize("written", ["lambda", "lambda_", "λ"])
def test_a_field_goes_by_its_alias(written, method, load):
    line = method("lambda_: float = Field(0, alias='lambda')")
    assert load(line + f"params: {{{written}: 2}}", searching=False).params == {"lambda": 2}


def test_null_is_a_value_where_the_parameter_takes_it(method, load):
    assert load(method("clip: float | None = 1"), "params.clip=null", searching=False).params == {
        "clip": None
    }


def test_a_default_that_follows_a_searched_parameter_stays_open(method, load):
    line = method("lr: float = 1\nhead_lr: float = Field(default_factory=lambda given: 10 * given['lr'])")
    spec = load(line + "space: {lr: {low: 1, high: 2}}")
    assert spec.params == {"lr": 1}
    assert trial_params(spec, {"lr": 1.5}) == {"lr": 1.5, "head_lr": 15}


def test_numbers_that_constrain_each_other_are_left_to_the_trials(method, load):
    line = method("""
        start: int = 1
        stop: int = 2

        @model_validator(mode="after")
        def ordered(self):
            assert self.start <= self.stop, "start is after stop"
            return self
    """)
    spec = load(line + "space: {start: {low: 1, high: 9}, stop: {low: 1, high: 9}}")
    assert trial_params(spec, {"start": 3, "stop": 5}) == {"start": 3, "stop": 5}
    with pytest.raises(InputError, match="start is after stop"):
        trial_params(spec, {"start": 5, "stop": 3})


@pytest.mark.parametrize(
    ("body", "text", "message"),
    [
        ("lr: float = 1", "params: {lrr: 1}", "params.lrr: Mine has no such parameter. Did you mean lr?"),
        ("model_config = {'extra': 'allow'}", "params: {lr: 1}", "params.lr: Mine has no such parameter."),
        (
            "s: Schedule",
            "params: {s: {warmpu: 1}}",
            "params.s.warmpu: there is no such key. Did you mean warmup?",
        ),
        ("lr: float", "space: {lr: [1, 2]}", "params.lr: has no default, so trial 0 needs a value"),
        ("lr: float", "", "params.lr: is required."),
        ("lr: float = 1", "params: {lr: nan}", "params.lr: NaN cannot be stored as JSON"),
        ("clip: Any = float('inf')", "", "params.clip: Infinity cannot be stored as JSON"),
        ("act: Any = len", "", "params: Mine.Params raised PydanticSerializationError"),
        ("sizes: list[int] = []", "params: {sizes: [1, true]}", "params.sizes: true is not a number."),
        (
            "lr: float = 1\n_jitter = field_validator('lr')(lambda lr: lr + __import__('random').random())",
            "params: {lr: 1}",
            "params: Mine.Params gives other values each time that they are validated, so no run would "
            "repeat. Its validators are _jitter.",
        ),
        (
            "lr: float = 1\n_double = field_validator('lr')(lambda value: 2 * value)",
            "space: {lr: [1, 2]}",
            "space.lr: needs a value for trial 0 under params, since its default cannot be written out",
        ),
        ("token: SecretStr = ''", "params: {token: abc}", "params.token: is a secret"),
        (
            "steps: list[Schedule] = []",
            "params: {steps: [{warmpu: 1}]}",
            "params.steps.0.warmpu: there is no",
        ),
    ],
)
def test_refusals(body, text, message, method, refusal):
    space = "" if text.startswith("space") else "\nspace: {}"
    assert f": {message}" in refusal(method(body) + text + space)
