import pytest

from sweep.reports.caveats import space_warnings
from sweep.reports.importance import importance
from sweep.reports.page import report_html
from sweep.reports.searched import searched_parameters
from sweep.results.quantities import ACCURACY, FORGETTING
from tests.sweeps.records import run_record, trial_of
from tests.sweeps.reports.fabricated import UNIT, random_search, results, trial, words

pytestmark = pytest.mark.filterwarnings("error")

LOG = {"low": 1e-4, "high": 0.1, "log": True}


def warned(sweep):
    return list(space_warnings(sweep, importance(sweep)))


def ranked(name, entry, values, method="mine:Mine"):
    """A sweep of one parameter, whose values are given from best to worst."""
    trials = [trial(0.9 - 0.02 * rank, **{name: value}) for rank, value in enumerate(values)]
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
    assert f"is at the {edge} edge" in warning


@pytest.mark.parametrize(
    "sweep",
    [
        pytest.param(
            ranked("lr", LOG, [0.003, 0.002, 0.001, 0.05, 0.1, 0.0001]), id="mid-way on a log scale"
        ),
        pytest.param(ranked("lr", LOG, [0.09, 0.05, 0.02]), id="few trials"),
        pytest.param(ranked("lr", LOG, [0.09, 0.001, 0.002, 0.05, 0.02, 0.01]), id="the winner alone"),
        pytest.param(ranked("lr", LOG, [0.09, 0.02, 0.05, 0.0002, 0.1, 0.07]), id="no trend"),
        pytest.param(
            results(*(trial(0.9, lr=lr, n=lr) for lr in range(2, 8)), space={"lr": [*range(2, 8)]}),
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


def test_short_runs_give_no_advice_and_no_importance():
    """On the short stream z does nothing, and y is best at its edge. On the whole one, z is the gain."""
    searched, trials = random_search(60, lambda x, y, z: (0.5 + x / 50, y / 1000)), []
    for number, made in searched.trials.items():
        short = run_record(made.measurements.validation, made.params, short_length=20)
        full = trial(0.7 + made.params["z"] / 4, **made.params).runs if number < 3 else ()
        trials.append(trial_of(short, *full, pruned_at=1))
    assert [warning[:21] for warning in warned(searched)] == [
        "y: the chosen 0.101 i",
        "z seems to do nothing",
    ]
    page = words(report_html([results(*trials, space=dict.fromkeys("xyz", UNIT))]))
    assert "too few complete trials to tell which parameters matter: 3 can be used" in page
    assert "Short runs, by parameter" in page
    for claim in ("do nothing", "edge", "Importance"):
        assert claim not in page


def test_a_parameter_is_not_called_idle_while_the_best_trials_differ_by_points():
    sweep = random_search(40, lambda x, y, z: (0.9 - abs(x - 0.5) + z / 25, 0))
    shares = importance(sweep).shares[ACCURACY]
    assert shares["z"] < shares["x"] / 10
    assert warned(sweep) == []


def x_for_accuracy_and_y_for_forgetting(x, y, z):
    return 0.8 - 0.02 * abs(x - 0.5), 0.1 * abs(y - 0.5)


def test_importance_names_the_parameter_behind_each_figure():
    sweep = random_search(100, x_for_accuracy_and_y_for_forgetting)
    found = importance(sweep)
    assert found.shares[ACCURACY]["x"] > 0.8
    assert found.shares[FORGETTING]["y"] > 0.8
    assert sum(found.shares[ACCURACY].values()) == pytest.approx(1)
    assert importance(sweep) == found

    (warning,) = warned(sweep)
    assert warning.startswith("z seems to do nothing")


def test_few_trials_give_no_importance_and_condemn_no_parameter():
    found = importance(random_search(39, x_for_accuracy_and_y_for_forgetting))
    assert (found.trials, found.needed, found.shares) == (39, 40, {})
    assert warned(random_search(39, x_for_accuracy_and_y_for_forgetting)) == []


def test_a_parameter_that_the_search_has_settled_on_is_not_called_idle():
    """Every trial with sgd is pruned, so among the complete ones the optimiser explains nothing."""
    complete = random_search(40, lambda x: (0.8 - 0.1 * abs(x - 0.5), 0), names="x").trials.values()
    trials = [trial(made.means[ACCURACY.name], **made.params, optimizer="adam") for made in complete]
    trials.append(trial(0.5, state="pruned", x=0.5, optimizer="sgd"))
    sweep = results(*trials, space={"x": UNIT, "optimizer": ["adam", "sgd"]})
    assert importance(sweep).shares[ACCURACY]["optimizer"] < 0.05
    assert warned(sweep) == []


def test_a_metric_in_which_all_trials_tie_has_no_importance():
    found = importance(random_search(40, lambda x, y, z: (0.5 + x / 4, 0)))
    assert found.shares[FORGETTING] is None
    assert max(found.shares[ACCURACY], key=found.shares[ACCURACY].get) == "x"


def test_importance_is_left_out_where_ties_would_drown_the_best_trials():
    """Three gain by their x, eight tie at no forgetting, and the others forget."""
    sweep = random_search(40, lambda x, y, z: (0.5 + x / 4, 0))
    by_x = sorted(sweep.trials.values(), key=lambda made: made.params["x"])
    forgettings = [-0.03, -0.02, -0.01, *[0] * 8, *[0.01] * 29]
    trials = [trial(0.8 + n / 1000, forgettings[n], **made.params) for n, made in enumerate(by_x)]
    sweep = results(*trials, space=dict.fromkeys("xyz", UNIT))
    assert importance(sweep).left_out == [FORGETTING]
    page = words(report_html([sweep]))
    assert "It is left out for forgetting: so many trials tie" in page
    assert "importance for accuracy x" in page


@pytest.mark.parametrize("with_sgd", [0, 1, 20, 39, 41])
def test_a_conditional_entry_counts_only_where_it_was_active(with_sgd):
    space = {"optimizer": ["adam", "sgd"], "momentum": UNIT | {"when": {"optimizer": "sgd"}}}
    trials = [
        trial(0.7 + n / 400, optimizer="sgd" if n < with_sgd else "adam", momentum=0.1 + n / 60)
        for n in range(41)
    ]
    sweep = results(*trials, space=space)
    assert list(searched_parameters(sweep)[1].values) == list(range(with_sgd))
    assert ("momentum" in importance(sweep).shares[ACCURACY]) == (with_sgd > 1)


def test_an_entry_is_not_called_idle_because_its_condition_loses():
    trials = [
        trial(0.9 - n / 1000 - 0.2 * (n % 2), optimizer=["adam", "sgd"][n % 2], momentum=0.2 + n * 0.13 % 0.6)
        for n in range(60)
    ]
    space = {"optimizer": ["adam", "sgd"], "momentum": UNIT | {"when": {"optimizer": "sgd"}}}
    sweep = results(*trials, space=space)
    assert importance(sweep).shares[ACCURACY]["momentum"] == 0
    assert warned(sweep) == []
