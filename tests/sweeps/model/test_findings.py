import random

import pytest

from sweep.model.findings import directions_in
from sweep.reports.page import report_html
from sweep.results.quantities import ACCURACY, FORGETTING
from tests.sweeps.records import run_record, trial_of
from tests.sweeps.reports.fabricated import UNIT, matrix, random_search, results, trial, words

pytestmark = pytest.mark.filterwarnings("error")


def x_for_accuracy_and_y_for_forgetting(x, y, z):
    noise = random.Random(z).gauss
    return 0.8 - (x - 0.4) ** 2 + noise(0, 0.005), 0.1 * abs(y - 0.5) + noise(0, 0.002)


def directions(sweep):
    return {(name, q): (value, rises) for name, value, q, rises in directions_in(sweep, sweep.winner)}


def test_each_quantity_is_put_down_to_its_parameter():
    sweep = random_search(40, x_for_accuracy_and_y_for_forgetting)
    found = directions(sweep)
    assert found.keys() == {("x", ACCURACY), ("y", FORGETTING)}
    assert found["x", ACCURACY] == (0.9, False)
    assert found["y", FORGETTING] in [(0.1, True), (0.9, True)]
    assert directions(sweep) == found

    page = words(report_html([sweep]))
    assert "parameter chosen accuracy (points) forgetting (points) evidence x" in page
    assert f"x {sweep.trials[sweep.winner].params['x']:.3g} lower at 0.9 – expected" in page
    assert "too little evidence on the effect of z." in page


def test_noise_alone_gives_no_effect():
    assert directions(random_search(40, lambda x, y, z: (random.Random(x).gauss(0.7, 0.03), 0))) == {}


def test_few_trials_give_one_line_in_place_of_a_table():
    page = words(report_html([random_search(7, x_for_accuracy_and_y_for_forgetting)]))
    assert "The parameters There is too little evidence on the effect of x, y and z." in page
    assert "instaparam confirm sweeps/made --vary x" in page


def test_the_effect_is_that_on_the_whole_stream_where_short_runs_show_the_opposite():
    trials = []
    for number, made in random_search(50, lambda x: (0.5, 0), names="x").trials.items():
        short = run_record(matrix(0.6 - made.params["x"] / 5, 0), made.params, short_length=20)
        full = trial(0.6 + made.params["x"] / 5, **made.params).runs if number < 10 else ()
        trials.append(trial_of(short, *full, pruned_at=1))
    value, rises = directions(results(*trials, space={"x": UNIT}))["x", ACCURACY]
    assert value <= 0.2
    assert not rises


@pytest.mark.parametrize("with_sgd", [0, 20, 41])
def test_a_conditional_entry_has_an_effect_only_if_the_winner_uses_it(with_sgd):
    space = {"optimizer": ["adam", "sgd"], "momentum": UNIT | {"when": {"optimizer": "sgd"}}}
    trials = [
        trial(0.9 - n / 400, optimizer="sgd" if n < with_sgd else "adam", momentum=0.1 + n / 60)
        for n in range(41)
    ]
    assert (("momentum", ACCURACY) in directions(results(*trials, space=space))) == (with_sgd > 0)


def test_a_cost_that_spans_four_powers_of_ten_has_a_direction():
    trials = [trial(measured={"cpu_seconds": 10 ** (n / 4)}, x=0.1 + n / 20) for n in range(17)]
    sweep = results(*trials, space={"x": UNIT}, objective={"minimize": "cpu_seconds"})
    assert [*directions(sweep).values()] == [(0.9, True)]
