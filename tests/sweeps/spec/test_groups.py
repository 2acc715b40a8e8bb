"""A member of a model, a dataclass or a dict goes by its dotted name."""

from pathlib import Path

import pytest

from instaparam_core import InputError
from sweep.spec import trial_params
from sweep.spec.comparison import load_comparison
from tests.sweeps.spec.stages import received

MEMBERS = "kind: Literal['sgd', 'adam'] = 'sgd'; lr: float = 0.5; momentum: float = 0.0; step: int = 1"
KINDS = {
    "model": (f"class Opt(BaseModel): {MEMBERS}", "Opt = Opt(momentum=0.9)"),
    "dataclass": (f"@dataclass(frozen=True)\nclass Opt: {MEMBERS}", "Opt = Opt(momentum=0.9)"),
    "dict": ("", "dict[str, Any] = dict(kind='sgd', lr=0.5, momentum=0.9, step=1)"),
}
DEFAULT = {"kind": "sgd", "lr": 0.5, "momentum": 0.9, "step": 1}
RANGE = "space: {opt.lr: {low: 0, high: 1}}"


@pytest.fixture(params=KINDS)
def any_group(request, method):
    above, field = KINDS[request.param]
    return method(f"opt: {field}", above=above)


@pytest.fixture
def model(method):
    above, field = KINDS["model"]
    line = method(f"opt: {field}\nwidth: int = 1\nextra: Opt | None = None", above=above)
    with Path("spec_method.py").open("a") as file:
        file.write("\n    default_space = {'opt.lr': {'low': 0, 'high': 1}}\n")
    return line


def group(spec, suggested=None):
    opt = received(spec, suggested).opt
    return opt if isinstance(opt, dict) else vars(opt)


def test_the_other_members_keep_the_groups_default(any_group, load):
    spec = load(any_group + RANGE)
    assert spec.params == {"opt": {"kind": "sgd", "momentum": 0.9, "step": 1}, "opt.lr": 0.5}
    assert not spec.space["opt.lr"].whole
    assert (group(spec), group(spec, {"opt.lr": 0.25})) == (DEFAULT, DEFAULT | {"lr": 0.25})


def test_members_are_set_in_the_file_and_by_flags(any_group, load):
    spec = load(any_group + "params: {opt.kind: adam}\n" + RANGE, "params.opt.step=3", "space.opt.lr.high=2")
    assert spec.space["opt.lr"].high == 2
    assert group(spec, {"opt.lr": 2}) == DEFAULT | {"kind": "adam", "step": 3, "lr": 2}
    fixed = load(any_group + RANGE, "params.opt.lr=1e-3")
    assert (fixed.space, fixed.params) == ({}, {"opt": DEFAULT | {"lr": 0.001}})


def test_a_member_that_is_not_searched_in_a_trial_has_the_groups_default(any_group, load):
    space = "space: {opt.kind: [sgd, adam], opt.momentum: {choices: [0.5], when: {opt.kind: sgd}}}"
    spec = load(any_group + "params: {opt.momentum: 0.25}\n" + space)
    assert [group(spec, point)["momentum"] for point in (None, *spec.search_space.grid())] == [0.25, 0.5, 0.9]
    assert load(any_group + space, "params.opt.kind=adam").space == {}
    assert list(load(any_group + space, "params.opt.kind=sgd").space) == ["opt.momentum"]


def test_a_mapping_is_the_whole_group_and_fixes_only_what_it_names(model, load):
    for spec in (load(model + "params: {opt: {kind: ADAM}}"), load(model, "params.opt={kind: adam}")):
        assert group(spec, {"opt.lr": 1}) == {"kind": "adam", "lr": 1, "momentum": 0, "step": 1}
        assert list(spec.space) == ["opt.lr"]
    assert load(model + "params: {opt.lr: 1}", "params.opt={lr: 2}").params["opt"]["lr"] == 2
    assert load(model + "params: {opt: {lr: 1}}", "params.opt.lr=2").params["opt"]["lr"] == 2


def test_a_member_may_have_the_name_of_an_entrys_key(model, load):
    spec = load(model, "space.opt.step={low: 1, high: 5}", "space.opt.step.step=2", "space.opt.lr=null")
    assert spec.search_space.grid() == [{"opt.step": step} for step in (1, 3, 5)]
    assert load(model, "space.opt.lr.when.opt.kind=sgd").space["opt.lr"].when == {"opt.kind": ("sgd",)}


def test_enqueued_members_are_dotted_or_nested(model, load):
    spec = load(model + "search: {enqueue: [{opt.lr: 2}, {opt: {lr: '3', kind: sgd}}]}")
    assert spec.search.enqueue == [{"opt.lr": 2}, {"opt.lr": 3}]


def test_groups_in_groups_and_what_they_derive(method, load):
    above = """
        class Inner(BaseModel):
            lr: float = 1
            decay: float = 0
            head_lr: float = Field(default_factory=lambda given: 10 * given["lr"])
        class Outer(BaseModel):
            inner: Inner = Inner(decay=0.5)
    """
    spec = load(method("a: Outer = Outer()", above=above) + "space: {a.inner.lr: [2]}")
    assert vars(received(spec, {"a.inner.lr": 2}).a.inner) == {"lr": 2, "decay": 0.5, "head_lr": 20}


def test_the_kind_of_a_union_is_searched(method, load):
    above = """
        class Sgd(BaseModel): kind: Literal["sgd"] = "sgd"; momentum: float = 0
        class Adam(BaseModel): kind: Literal["adam"] = "adam"; eps: float = 1
    """
    line = method("opt: Sgd | Adam = Field(Sgd(), discriminator='kind')", above=above)
    spec = load(line + "space: {opt.kind: [sgd, adam], opt.eps: {choices: [2], when: {opt.kind: adam}}}")
    assert [trial_params(spec, point) for point in spec.search_space.grid()] == [
        {"opt": {"momentum": 0}, "opt.kind": "sgd"},
        {"opt": {}, "opt.kind": "adam", "opt.eps": 2},
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("space: {opt.lrr: [1]}", ":2: space.opt.lrr: Mine has no such parameter. Did you mean opt.lr?"),
        ("space: {width.x: [1]}", "width has no members."),
        ("params: {opt.step: 0.5}", ":2: params.opt.step: must be a valid integer"),
        ("params: {opt.step: true}", ":2: params.opt.step: true is not a number"),
        ("params: {opt: {lr: 1}, opt.lr: 2}", "params.opt.lr: is given in opt too."),
        ("space: {opt: [{}], opt.lr: [1]}", "space.opt.lr: the space also has opt as a whole."),
        ("space: {opt: {lr: [1]}}", "is searched by its dotted name"),
        ("space: {extra.lr: [1]}", "space.extra.lr: needs a value for trial 0 under params"),
        ("search: {enqueue: {opt.step: 2}}", "opt.step: is not searched"),
    ],
)
def test_refusals(text, message, model, refusal):
    assert message in refusal(model + text)


def test_a_default_that_a_validator_supplies_is_not_replaced_by_the_classs(method, refusal):
    body = (
        "s: Schedule = Schedule()\n_own = model_validator(mode='before')(lambda g: {'s': {'warmup': 5}} | g)"
    )
    assert "Write the whole group under params" in refusal(method(body) + "space: {s.warmup: [1]}")


def compared(row, setting, *flags):
    text = f"""
        data: {{source: digits}}
        params: {{opt.step: 2}}
        methods: {{replay: , mine: {{method: 'spec_method:Mine', {row}}}}}
        settings: {{a: {{{setting}}}}}
    """
    Path("table.yaml").write_text(text)
    return load_comparison("table.yaml", flags).cells[-1].spec


def test_a_comparison_sets_members_one_by_one(model):
    spec = compared("params: {opt.kind: adam}", "params.opt.momentum: 0.5", "space.opt.lr.high=3")
    assert group(spec, {"opt.lr": 3}) == {"kind": "adam", "lr": 3, "momentum": 0.5, "step": 2}
    assert spec.space["opt.lr"].high == 3
    spec = compared("params: {opt: {lr: 4}}, space: {opt.lr: [1]}", "params.opt.kind: adam")
    assert (trial_params(spec, None)["opt.lr"], list(spec.space)) == (4, ["opt.lr"])
    assert compared("params: {opt.lr: 4}", "space.opt.lr: [1]").space == {}


@pytest.mark.parametrize(
    ("row", "setting"),
    [
        ("params: {opt.lr: 1}", "params.opt.lr: 2"),
        ("params: {opt: {lr: 1}}", "params.opt.lr: 2"),
        ("params: {opt.lr: 1}", "params: {opt: {kind: adam}}"),
        ("space: {opt.lr: [1, 2]}", "params: {opt: {lr: 1}}"),
        ("space: {opt: [{lr: 1}, {lr: 2}]}", "params.opt.kind: adam"),
    ],
)
def test_a_setting_does_not_replace_a_rows_member(row, setting, model):
    with pytest.raises(InputError, match=r'settings.a.params.opt.*: would replace \w+.opt.* the row "mine"'):
        compared(row, setting)
