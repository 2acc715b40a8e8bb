import itertools
import json
import re

import optuna
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st

from search_spaces import MAX_GRID_POINTS, Space, SpaceError

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=50)

CHAIN = {
    "nesterov": {"choices": [True, False], "when": {"momentum": 0.9}},
    "optimizer": ["adam", "sgd"],
    "momentum": {"choices": [0.0, 0.9], "when": {"optimizer": "sgd"}},
}


def test_the_grid_follows_a_chain_of_conditions():
    space = Space(CHAIN)
    assert tuple(space) == ("nesterov", "optimizer", "momentum")
    assert space.grid() == [
        {"optimizer": "adam"},
        {"optimizer": "sgd", "momentum": 0.0},
        {"optimizer": "sgd", "momentum": 0.9, "nesterov": True},
        {"optimizer": "sgd", "momentum": 0.9, "nesterov": False},
    ]


def test_the_grid_varies_the_last_entry_fastest():
    grid = Space({"b": {"low": 1, "high": 2}, "a": ["x", "y"]}).grid()
    assert [(point["b"], point["a"]) for point in grid] == [(1, "x"), (1, "y"), (2, "x"), (2, "y")]


def test_an_empty_space_has_one_point():
    assert Space({}).grid() == [{}]
    assert Space({}).locate({"a": 1}) == {}


def test_the_grid_has_a_limit():
    assert len(Space({"a": {"low": 1, "high": MAX_GRID_POINTS}}).grid()) == MAX_GRID_POINTS
    for high in (MAX_GRID_POINTS + 1, 10**14):
        with pytest.raises(SpaceError, match="more than 10,000 points"):
            Space({"a": {"low": 1, "high": high}}).grid()


def test_a_continuous_range_has_no_grid():
    with pytest.raises(SpaceError, match=r"^lr: .*continuous"):
        Space({"lr": {"low": 0.0, "high": 1.0}}).grid()


@pytest.mark.parametrize(
    ("params", "point"),
    [
        ({"optimizer": "adam", "momentum": 0.5, "width": 8}, {"optimizer": "adam"}),
        ({"optimizer": "sgd", "momentum": 0.0, "nesterov": True}, {"optimizer": "sgd", "momentum": 0.0}),
        ({"optimizer": "sgd", "momentum": 0.5}, None),
        ({"optimizer": "sgd"}, None),
        ({"optimizer": "lion"}, None),
    ],
)
def test_locate_looks_at_active_entries_only(params, point):
    assert Space(CHAIN).locate(params) == point


def test_a_condition_may_name_a_fixed_parameter():
    space = Space({"momentum": CHAIN["momentum"]}, fixed={"optimizer": "sgd"})
    assert space.grid() == [{"momentum": 0.0}, {"momentum": 0.9}]


def entry_when(**when):
    return {"choices": [1, 2], "when": when}


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"a": entry_when(a=1)}, "cycle: a needs a"),
        ({"a": entry_when(b=1), "b": entry_when(c=1), "c": entry_when(a=1)}, "a needs b needs c needs a"),
        ({"a": entry_when(b=1)}, "a.when.b: b is neither searched nor fixed"),
        ({"a": entry_when(width=16)}, "can never hold: width is fixed at 8"),
        ({"a": entry_when(b=[1, 3]), "b": [1, 2]}, "never gives b 3"),
        ({"a": entry_when(b=0.5), "b": {"low": 0.0, "high": 1.0}}, "b is continuous"),
        ({"a": [1, 2], "b": entry_when(a=1), "c": entry_when(a=2, b=1)}, "a to have two values at once"),
    ],
)
def test_an_impossible_condition_is_refused(entries, message):
    with pytest.raises(SpaceError, match=re.escape(message)):
        Space(entries, fixed={"width": 8})


@st.composite
def conditional_entries(draw):
    """Up to four entries over 0, 1, 2, in any order, each of which may depend on those drawn before it."""
    values = st.lists(st.integers(0, 2), min_size=1, unique=True)
    entries = {}
    for name in "abcd"[: draw(st.integers(1, 4))]:
        when = {parent: draw(values) for parent in entries if draw(st.booleans())}
        entries[name] = draw(st.sampled_from([{"low": 0, "high": 2}, {"choices": [2, 0, 1]}])) | {
            "when": when
        }
    return dict(draw(st.permutations(list(entries.items()))))


def brute_force_grid(entries):
    def active(name, full):
        return all(
            active(parent, full) and full[parent] in ok for parent, ok in entries[name]["when"].items()
        )

    product = (
        dict(zip(entries, row, strict=True)) for row in itertools.product(range(3), repeat=len(entries))
    )
    return {frozenset((name, full[name]) for name in full if active(name, full)) for full in product}


@seeded
@given(conditional_entries())
def test_the_grid_and_the_refusals_agree_with_brute_force(entries):
    expected = brute_force_grid(entries)
    if {name for point in expected for name, _ in point} != set(entries):
        with pytest.raises(SpaceError, match="can never hold"):
            Space(entries)
        return
    grid = Space(entries).grid()
    assert len(grid) == len(expected)
    assert {frozenset(point.items()) for point in grid} == expected


@st.composite
def ranges(draw):
    low, count, step = draw(st.integers(1, 50)), draw(st.integers(0, 20)), draw(st.integers(1, 7))
    numbers = {"low": low, "high": low + count * step, "step": step}
    if draw(st.booleans()):
        numbers = {key: number / 100 for key, number in numbers.items()}
    ends = {"low": numbers["low"], "high": numbers["high"]}
    return draw(st.sampled_from([numbers, ends, ends | {"log": True}]))


@seeded
@given(conditional_entries(), ranges(), st.integers(0, 1000))
def test_what_optuna_suggests_lies_in_the_space_even_after_storage(entries, extra, seed):
    try:
        space = Space(entries | {"x": extra})
    except SpaceError:
        reject()
    stored = Space(json.loads(json.dumps({name: entry.written() for name, entry in space.items()})))
    trial = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed)).ask()

    point = space.suggest(trial)

    assert stored.locate(point) == point
    assert type(point["x"]) is type(extra["low"])
    assert trial.distributions == {name: stored[name].distribution() for name in point}
