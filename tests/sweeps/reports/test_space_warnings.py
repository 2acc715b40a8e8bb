import pytest

from sweep.reports.caveats import space_warnings
from tests.sweeps.reports.fabricated import results, trial

pytestmark = pytest.mark.filterwarnings("error")

LOG = {"low": 1e-4, "high": 0.1, "log": True}


def warned(sweep):
    return list(space_warnings(sweep))


def ranked(name, entry, values):
    """A sweep of one parameter, whose values are given from best to worst. Each is tried twice."""
    trials = [trial(0.9 - 0.02 * rank, **{name: value}) for rank, value in enumerate(values)]
    trials += [trial(0.899 - 0.02 * rank, **{name: value}) for rank, value in enumerate(values)]
    return results(*trials, space={name: entry})


def test_a_winner_inside_the_range_is_not_flagged():
    assert warned(ranked("lr", LOG, [0.1, 0.05, 0.02, 0.003])) == []


def test_a_winning_trial_0_outside_the_range_is_flagged():
    (warning,) = warned(ranked("lr", LOG, [0.5, 0.05, 0.02, 0.003, 0.001, 0.0002]))
    assert warning.startswith(
        "lr: the chosen 0.5 is not among the searched values (0.0001 to 0.1, log scale)"
    )


def test_a_grid_shows_exactly_which_parameter_does_nothing():
    trials = [trial(0.7 + width / 100, width=width, mode=mode) for width in (1, 2) for mode in "ab"]
    (warning,) = warned(results(*trials, space={"width": [1, 2], "mode": ["a", "b"]}))
    assert warning.startswith("mode did nothing")


def test_a_parameter_did_nothing_only_if_all_its_values_were_compared():
    trials = [trial(0.7 + width / 100, width=width, mode=mode) for width in (1, 2) for mode in "ab"]
    space = {"width": [1, 2, 3], "mode": ["a", "b", "c"]}
    assert warned(results(*trials, trial(0.9, width=3, mode="c"), space=space)) == []


def test_a_parameter_that_changes_only_a_cost_did_something_if_that_is_the_objective():
    trials = [trial(measured={"parameter_count": w}, width=w, mode=m) for w in (1, 2) for m in "ab"]
    space = {"width": [1, 2], "mode": ["a", "b"]}
    (warning,) = warned(results(*trials, space=space, objective={"minimize": "parameter_count"}))
    assert warning.startswith("mode did nothing")
