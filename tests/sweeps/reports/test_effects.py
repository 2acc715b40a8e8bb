"""What the report makes of `confirm --vary`."""

from dataclasses import replace

import numpy as np
from scipy import stats

from sweep.reports.effects import Effects
from sweep.reports.page import report_html
from sweep.store.records import SensitivityRecord
from tests.sweeps.reports.fabricated import confirmed, results, trial, words

CHOSEN = [0.90, 0.92, 0.88]
SPACE = {"x": [0, 1, 2], "y": [0, 1]}


def varied(by_value, number=1, other_values=None, **spec):
    """Trial 1 wins. `by_value` holds the accuracies of trial `number` on each seed, at each value of x."""
    sweep = results(trial(0.7, x=1, y=1), trial(0.9, x=1, y=0), space=SPACE, **spec)
    own, contenders = sweep.trials[number].params, []
    for value, accuracies in by_value.items():
        record = confirmed(sweep, {number: [(accuracy, 0) for accuracy in accuracies]}).confirmation
        (made,) = record.contenders
        runs = [
            run.model_copy(update={"other_values": (other_values or {}).get(value, {})}) for run in made.runs
        ]
        contenders.append(made.model_copy(update={"params": own | {"x": value}, "runs": runs}))
    record = SensitivityRecord(parameter="x", winner_params=own, contenders=contenders, spec=record.spec)
    return replace(sweep, sensitivities={"x": record})


def test_a_clear_change_goes_before_a_larger_one_within_noise():
    lower = [0.85, 0.86, 0.84]
    effects = Effects(varied({0: lower, 1: CHOSEN, 2: [0.5, 0.9, 0.7]}), 1)
    low, high = 100 * np.array(stats.ttest_rel(lower, CHOSEN).confidence_interval(1 - 0.05 / 2))
    change = f"-5.00 [{low:.2f}, {high:.2f}] at 0"
    assert effects.table.rows == [
        ["x", "1", change, "the same at every value", "measured: 3 values on 3 seeds"]
    ]
    assert effects.unknown == ["y"]


def test_a_change_within_noise_is_called_so():
    (row,) = Effects(varied({1: CHOSEN, 2: [0.5, 0.9, 0.7]}), 1).table.rows
    assert row[2].startswith("-20.00 [")
    assert row[2].endswith("at 2, within noise")


def test_what_was_measured_on_another_trial_is_no_effect_for_the_winner():
    effects = Effects(varied({0: [0.1, 0.11, 0.12], 1: CHOSEN}, number=0), 1)
    assert (effects.table.rows, effects.unknown) == ([], ["x", "y"])


def test_a_varied_cost_is_not_called_a_test_score():
    counts = {0: {"parameter_count": 10}, 1: {"parameter_count": 30}}
    sweep = varied({0: CHOSEN, 1: CHOSEN}, other_values=counts, objective={"minimize": "parameter_count"})
    trials = [trial(x=1, y=y, measured={"parameter_count": count}) for y, count in ((1, 50), (0, 30))]
    page = words(report_html([replace(sweep, trials=results(*trials).trials)]))
    assert "-20 on every seed at 0" in page
    assert page.count("The figures for parameters come from training, and not from test data.") == 2
