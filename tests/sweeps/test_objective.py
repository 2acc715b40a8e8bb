import math

from sweep.results.objective import Point, standings
from sweep.spec import Objective
from tests.sweeps.reports import fabricated
from tests.sweeps.toy import sweep_in_process, toy_spec


def rank(*metrics, **threshold):
    return standings({number: [Point(*pair)] for number, pair in enumerate(metrics)}, Objective(**threshold))


def test_the_least_forgetting_wins_among_the_accurate():
    ranks = rank((0.5, 0.0), (0.90, 0.05), (0.89, 0.02), (0.88, 0.01), (0.87, 0.03))
    assert (ranks.best, ranks.eligible, ranks.order) == (2, {1, 2}, [2, 1, 3, 4, 0])
    assert ranks.pareto_front == {0, 1, 2, 3}


def test_ties_go_to_accuracy_whatever_the_last_bits():
    assert rank((0.9, 0.3), (0.905, 0.1 + 0.2), (0.905, 0.3)).order == [1, 2, 0]


def test_a_trial_exactly_on_the_threshold_passes():
    assert rank((0.8, 0.1), (0.7, 0.0), accuracy_within=0.1).best == 1


def test_a_minimum_that_nothing_reaches_leaves_no_best():
    assert rank((0.7, 0.0), (0.8, 0.1), min_accuracy=0.85).best is None
    assert rank((0.7, 0.0), (0.8, 0.1), (0.9, 0.2), min_accuracy=0.75).best == 1


def test_metrics_that_are_not_finite_neither_win_nor_move_the_threshold():
    assert rank((math.inf, 0.0), (0.9, -math.inf), (0.9, math.nan), (0.6, 0.1)).order == [3]


def test_a_trial_that_learns_nothing_cannot_win(tmp_path):
    spec = toy_spec(
        tmp_path, params={"decay": 0.1}, space={"fault": ["none", "idle"]}, search={"sampler": "grid"}
    )
    results = sweep_in_process(spec, tmp_path / "out")
    learner, idler = (results.trials[number].scores for number in (0, 1))
    assert idler.average_forgetting == 0 < learner.average_forgetting
    assert results.standings.best == 0


def test_a_threshold_far_below_the_noise_is_warned_of_if_a_trial_lies_near_it():
    def warning(within, *accuracies):
        objective = {"minimize": "average_forgetting", "accuracy_within": within}
        trials = map(fabricated.trial, accuracies)
        return fabricated.results(*trials, images=200, objective=objective).threshold_warning()

    # The standard error of 80% on 400 images is 2 points.
    assert "(0.10 points) is well below the standard error" in warning(0.001, 0.8, 0.77)
    assert [warning(0.05, 0.8, 0.77), warning(0.001, 0.8, 0.5), warning(0.001, 0.8)] == [None] * 3
