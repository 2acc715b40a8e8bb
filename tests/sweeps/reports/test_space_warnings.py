import pytest

from sweep.model.findings import findings_in
from sweep.reports.caveats import space_warnings
from tests.sweeps.reports.fabricated import results, trial

pytestmark = pytest.mark.filterwarnings("error")

LOG = {"low": 1e-4, "high": 0.1, "log": True}


def warned(sweep):
    return list(space_warnings(sweep, findings_in(sweep, sweep.winner)))


def ranked(name, entry, values, method="mine:Mine"):
    """A sweep of one parameter, whose values are given from best to worst. Each is tried twice."""
    trials = [trial(0.9 - 0.02 * rank, **{name: value}) for rank, value in enumerate(values)]
    trials += [trial(0.899 - 0.02 * rank, **{name: value}) for rank, value in enumerate(values)]
    return results(*trials, space={name: entry}, method=method)


@pytest.mark.parametrize(
    ("sweep", "edge"),
    [
        (ranked("lr", LOG, [0.09, 0.05, 0.02, 0.003, 0.001, 0.0002]), "upper"),
        (ranked("lr", LOG, [0.00011, 0.0002, 0.0005, 0.003, 0.01, 0.1]), "lower"),
        (ranked("steps", {"low": 1, "high": 4}, [4, 4, 3, 2, 1, 1]), "upper"),
        (ranked("weight", [70, 0, 10], [70, 70, 10, 10, 0, 0]), "upper"),
        (ranked("gamma", {"low": 0.0, "high": 0.5}, [0.5, 0.45, 0.4, 0.2, 0.1, 0.0], "instaparam"), "upper"),
        (ranked("beta", {"low": 0.0, "high": 1.0}, [1.0, 0.9, 0.8, 0.2, 0.1, 0.0], "instaparam"), "upper"),
    ],
)
def test_a_winner_at_an_edge_is_flagged(sweep, edge):
    (warning,) = warned(sweep)
    assert f"is near the {edge} edge" in warning


@pytest.mark.parametrize(
    "sweep",
    [
        pytest.param(
            ranked("lr", LOG, [0.003, 0.002, 0.001, 0.05, 0.1, 0.0001]), id="mid-way on a log scale"
        ),
        pytest.param(ranked("lr", LOG, [0.09, 0.05, 0.02]), id="few trials"),
        pytest.param(ranked("lr", LOG, [0.09, 0.02, 0.05, 0.0002, 0.1, 0.07]), id="no trend"),
        pytest.param(
            results(*(trial(0.9, lr=lr, n=lr) for lr in range(2, 12)), space={"lr": [*range(2, 12)]}),
            id="a grid of equal scores",
        ),
        pytest.param(ranked("width", [16, 32], [32, 32, 32, 16, 16, 16]), id="two values"),
        pytest.param(ranked("kind", ["a", "b", "c"], "aaabbc"), id="words"),
        pytest.param(ranked("steps", {"low": 1, "high": 4}, [1, 1, 2, 3, 4, 4]), id="a count of 1"),
        pytest.param(ranked("weight", [0, 10, 70], [0, 0, 0, 10, 70, 70]), id="a weight of 0"),
        pytest.param(
            ranked("gamma", LOG | {"high": 1.0}, [0.9, 0.8, 0.5, 0.1, 0.01, 0.001], "instaparam"),
            id="the method's maximum",
        ),
        pytest.param(
            ranked("alpha", {"low": 0.5, "high": 1.0}, [0.5, 0.55, 0.6, 0.8, 0.9, 1.0], "instaparam"),
            id="the method's minimum",
        ),
    ],
)
def test_no_edge_is_flagged_at_a_natural_limit_or_on_thin_evidence(sweep):
    assert warned(sweep) == []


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
