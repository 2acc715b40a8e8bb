import random

import pytest

from sweep.model.findings import findings_in
from sweep.reports.page import report_html
from sweep.results.quantities import ACCURACY, FORGETTING
from tests.sweeps.records import run_record, trial_of
from tests.sweeps.reports.fabricated import UNIT, matrix, random_search, results, trial, words

pytestmark = pytest.mark.filterwarnings("error")


def x_for_accuracy_and_y_for_forgetting(x, y, z):
    noise = random.Random(z).gauss
    return 0.8 - (x - 0.4) ** 2 + noise(0, 0.005), 0.1 * abs(y - 0.5) + noise(0, 0.002)


def clear_changes(sweep):
    effects = findings_in(sweep, sweep.winner).effects
    return {(name, q): c for name, effect in effects.items() for q, c in effect.changes.items() if c.is_clear}


def test_each_quantity_is_put_down_to_its_parameter_with_an_interval_that_holds_the_truth():
    sweep = random_search(40, x_for_accuracy_and_y_for_forgetting)
    found = clear_changes(sweep)
    assert found.keys() == {("x", ACCURACY), ("y", FORGETTING)}
    change, chosen = found["x", ACCURACY], sweep.trials[sweep.winner].params["x"]
    assert change.value == 0.9
    assert change.low - 0.02 < (chosen - 0.4) ** 2 - 0.25 < change.high + 0.02
    assert clear_changes(sweep) == found

    page = words(report_html([sweep]))
    assert (
        "parameter chosen largest change in accuracy (points) largest change in forgetting (points) x" in page
    )
    assert f"x {chosen:.3g} {ACCURACY.show(change.expected)} [" in page
    assert page.count("cannot tell: [") == 4


def test_noise_alone_gives_no_effect_and_no_edge():
    sweep = random_search(40, lambda x, y, z: (random.Random(x).gauss(0.7, 0.03), 0))
    assert clear_changes(sweep) == {}
    assert {effect.edge for effect in findings_in(sweep, sweep.winner).effects.values()} == {None}


def test_few_trials_give_no_findings():
    sweep = random_search(7, x_for_accuracy_and_y_for_forgetting)
    assert findings_in(sweep, sweep.winner) is None
    assert "There are too few trials to tell which parameters matter" in words(report_html([sweep]))


def test_the_effect_is_that_on_the_whole_stream_where_short_runs_show_the_opposite():
    trials = []
    for number, made in random_search(50, lambda x: (0.5, 0), names="x").trials.items():
        short = run_record(matrix(0.6 - made.params["x"] / 5, 0), made.params, short_length=20)
        full = trial(0.6 + made.params["x"] / 5, **made.params).runs if number < 10 else ()
        trials.append(trial_of(short, *full, pruned_at=1))
    change = clear_changes(results(*trials, space={"x": UNIT}))["x", ACCURACY]
    assert change.value <= 0.2
    assert change.expected == pytest.approx(-0.14, abs=0.04)


def test_more_budget_pays_only_where_much_of_the_space_is_unknown():
    def peak(**point):
        return 0.9 - sum((value - 0.5) ** 2 for value in point.values()), 0

    known, unknown = random_search(30, peak, names="x"), random_search(20, peak, names="uvwxyz")
    assert [findings_in(sweep, sweep.winner).more_budget_pays for sweep in (known, unknown)] == [False, True]
    assert "More budget is unlikely to pay" in words(report_html([known]))


@pytest.mark.parametrize("with_sgd", [0, 1, 20, 41])
def test_a_conditional_entry_has_an_effect_only_if_the_winner_uses_it(with_sgd):
    space = {"optimizer": ["adam", "sgd"], "momentum": UNIT | {"when": {"optimizer": "sgd"}}}
    trials = [
        trial(0.9 - n / 400, optimizer="sgd" if n < with_sgd else "adam", momentum=0.1 + n / 60)
        for n in range(41)
    ]
    sweep = results(*trials, space=space)
    assert ("momentum" in findings_in(sweep, sweep.winner).effects) == (with_sgd > 0)


def test_a_cost_is_modelled_by_its_ratios():
    trials = [trial(measured={"cpu_seconds": 10 ** (n / 4)}, x=0.1 + n / 20) for n in range(17)]
    sweep = results(*trials, space={"x": UNIT}, objective={"minimize": "cpu_seconds"})
    [change] = clear_changes(sweep).values()
    assert change.low < 10**4 < change.high < 3 * 10**4


def test_a_grid_that_has_been_run_is_not_told_to_go_on():
    noise = random.Random(0).gauss
    sweep = results(
        *(trial(noise(0.7, 0.05), x=x, y=0.5) for x in range(10)),
        space={"x": [*range(10)], "y": {"low": 0.5, "high": 0.5}},
    )
    assert findings_in(sweep, sweep.winner).effects.keys() == {"x"}
    page = words(report_html([sweep]))
    assert "All configurations that may be the best have had a full run" in page
    assert "budget" not in page.partition("The parameters")[2].partition("Complete trials")[0]


def test_no_more_is_promised_than_an_accuracy_of_100_percent():
    made = random_search(10, lambda **point: (0.99 - 0.6 * random.Random(point["x"]).random() ** 3, 0))
    sweep = results(*made.trials.values(), space=made.spec.space, objective={"maximize": ACCURACY.name})
    assert findings_in(sweep, sweep.winner).room[1] < 0.05
