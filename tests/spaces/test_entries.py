import re

import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FixedTrial

from search_spaces import parse_entry


@pytest.mark.parametrize(
    ("written", "distribution"),
    [
        ({"low": 0.0, "high": 1.0}, FloatDistribution(0, 1)),
        ({"low": 1e-4, "high": 1, "log": True}, FloatDistribution(1e-4, 1, log=True)),
        ({"low": 0, "high": 1, "step": 0.25}, FloatDistribution(0, 1, step=0.25)),
        ({"low": 1, "high": 4}, IntDistribution(1, 4)),
        ({"low": 1, "high": 64, "log": True}, IntDistribution(1, 64, log=True)),
        ({"low": 8, "high": 32, "step": 8}, IntDistribution(8, 32, step=8)),
        (["adam", None, 3], CategoricalDistribution(["adam", None, 3])),
        ({"choices": [1, 2], "when": {"a": "x", "b": [1, 2]}}, CategoricalDistribution([1, 2])),
        ([None, [8, 8], {"a": True}], CategoricalDistribution([None, "[8, 8]", '{"a": true}'])),
        ([[8], "[8]"], CategoricalDistribution(["[8]", '"[8]"'])),
        ([1, True], CategoricalDistribution(["1", "true"])),
        ({"choices": [1], "when": {"a": [[8]], "b": {"c": 1}, "d": [[]]}}, CategoricalDistribution([1])),
    ],
)
def test_an_entry_has_an_optuna_form_and_is_written_back_unchanged(written, distribution):
    entry = parse_entry(written)
    assert entry.distribution() == distribution
    assert entry.written() == written


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ({"low": 2, "high": 1}, "low (2) is above high (1)"),
        ({"low": 0, "high": 1, "log": True}, "a log range cannot start at 0"),
        ({"low": 1, "high": 9, "log": True, "step": 2}, "a log range cannot have a step"),
        ({"low": 0, "high": 1, "step": 0}, "step: must be above 0"),
        ({"low": 0, "high": 1, "step": 0.3}, "End at 0.9 or 1.2"),
        ({"low": 0, "high": 1, "step": 1e-300}, "too fine"),
        ({"low": 0, "high": 1e300}, "must stay within"),
        ({"low": False, "high": 1}, "false is not a number"),
        ({"low": 0, "high": float("inf")}, "must be a finite number"),
        ({"low": 0, "hihg": 1}, "hihg: there is no such key. Did you mean high?"),
        ({"choices": [1], "log": True}, "log: belongs to a range"),
        ([], "at least one value"),
        ([1, 1.0], "holds 1.0 twice"),
        ([[1, 2], (1, 2.0)], "holds [1, 2.0] twice"),
        ([{"a": 1, "b": 2}, {"b": 2, "a": 1}], "twice"),
        (
            {"choices": [1], "when": {"a": [8, 8]}},
            "holds 8 twice. A value that is a list goes inside another",
        ),
        ([{1, 2}], "A choice is what JSON can hold"),
        ([float("nan")], "with finite numbers"),
        ([{"a": [float("inf")]}], "with finite numbers"),
        (list(range(1001)), "the limit is 1,000"),
        (0.5, "A fixed value goes under params"),
    ],
)
def test_a_wrong_entry_is_refused(written, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        parse_entry(written)


@pytest.mark.parametrize("written", [{"min": 1, "max": 4}, {"values": [1, 2]}, {"value": 3}])
def test_a_wandb_entry_is_refused_with_our_form(written):
    with pytest.raises(ValueError, match=r"W&B.*\{low: "):
        parse_entry(written)


def test_steps_are_decimal():
    tenths = parse_entry({"low": 0.1, "high": 0.7, "step": 0.1})
    assert [tenths.nth(i) for i in range(tenths.size)] == [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7]
    assert tenths.suggest(FixedTrial({"x": 0.1 + 0.2}), "x") == 0.3
    assert 0.3 in tenths
    assert 0.35 not in tenths


def test_true_is_not_one():
    assert True not in parse_entry([0, 1])
    assert True not in parse_entry({"low": 0, "high": 1})
    assert 1 not in parse_entry([True, False])
    assert {"a": [True]} not in parse_entry([{"a": [1]}])
    both = parse_entry([1, True])
    assert both.suggest(FixedTrial({"x": both.for_optuna(value=True)}), "x") is True
