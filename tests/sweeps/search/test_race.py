from collections import Counter
from dataclasses import replace
from statistics import fmean, median

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sweep.search.race import Race
from sweep.search.rungs import StreamLengths
from sweep.search.sampling import Sampler
from tests.core.builders import digit_stream
from tests.sweeps.search.scripted import LENGTHS, cost, peak, race, story, unstarted


def x_of(sweep, number):
    return sweep.trials[number].params["lr_decay"]


@pytest.fixture(scope="module")
def unbroken():
    return race(unstarted())


def test_all_run_short_a_fifth_in_full_and_three_with_trial_0_on_three_seeds(unbroken):
    runs = Counter((run.short_length, run.seed) for t in unbroken.trials.values() for run in t.runs)
    assert 7 <= runs.pop((None, 0)) <= 11  # with trial 0, and those of the first bracket that were overtaken
    assert runs == {(100, 0): 30, (None, 10_000): 4, (None, 20_000): 4}
    assert unbroken.states.keys() == {"complete", "pruned"}
    assert (unbroken.trials[0].state, unbroken.seeds(unbroken.winner), unbroken.unfinished) == (
        "complete",
        3,
        0,
    )
    assert cost(unbroken) < 23


def test_progress_counts_the_full_runs_that_a_later_bracket_adds(unbroken):
    assert cost(unbroken) > LENGTHS.usual_cost(30, 30)
    reports = 2 * sum(len(trial.runs) for trial in unbroken.trials.values())  # one for each task
    before_the_last_run = race(unstarted(), stop_after=reports - 2)
    standing = Race(before_the_last_run, LENGTHS).standing(before_the_last_run)
    assert standing.share_done == pytest.approx(1 - 1 / cost(unbroken))


@pytest.mark.parametrize("slots", [2, 7, 100])
def test_a_race_does_not_depend_on_the_order_in_which_its_runs_end(unbroken, slots):
    assert story(race(unstarted(), slots=slots)) == story(unbroken)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 60), min_size=1, max_size=3), st.integers(1, 3))
def test_a_race_that_is_stopped_anywhere_ends_as_an_unbroken_one(unbroken, stops, slots):
    sweep = unstarted()
    for reports in stops:
        sweep = race(sweep, slots=slots, stop_after=reports)
    assert story(race(sweep)) == story(unbroken)


def test_a_finished_race_has_nothing_more_to_run(unbroken):
    assert race(unbroken).trials == unbroken.trials


@pytest.mark.parametrize("stages", [(1, 2, 9, 30), (20, 30), (24, 30)])
def test_a_race_that_is_extended_tries_and_runs_what_an_unbroken_one_does(unbroken, stages):
    sweep = unstarted()
    for trials in stages:
        sweep = race(sweep, trials=trials)
    for (params, *_, runs), (expected, *_, least) in zip(story(sweep), story(unbroken), strict=True):
        assert params == expected
        assert {run for run in runs if not run[1]} >= {run for run in least if not run[1]}
    assert sweep.seeds(sweep.winner) == 3


@pytest.mark.parametrize("lengths", [LENGTHS, StreamLengths(30, 10), StreamLengths(12, None)])
@pytest.mark.parametrize("trials", [1, 2, 3, 4, 5, 6, 8, 13, 21, 30])
def test_a_race_costs_no_more_than_a_full_run_for_each_trial(trials, lengths):
    def ever_better(x, seed, short):
        return 0.5 + 0.4 * x, 0.0

    sweep = race(unstarted(), ever_better, trials=trials, lengths=lengths)
    assert len(sweep.trials) == trials
    assert cost(sweep, lengths) <= trials + 1e-9
    assert x_of(sweep, sweep.winner) == max(x_of(sweep, number) for number in sweep.trials)


def test_a_trial_that_is_lucky_on_one_seed_does_not_win():
    def outcome(x, seed, short):
        return (0.82 if seed == 0 else 0.7) if x == 0.5 else 0.8 - x / 10, 0.0

    space = "space={lr_decay: [0.25, 0.5, 0.75]}"
    single = race(unstarted(space), outcome, pruner="none")
    assert x_of(single, single.winner) == 0.5
    for sweep in (race(unstarted(space), outcome), race(single, outcome, pruner="race")):
        assert x_of(sweep, sweep.winner) == 0
        assert {run.short_length for trial in sweep.trials.values() for run in trial.runs} == {None}


def test_pruning_follows_forgetting_and_spares_no_trial_that_learns_nothing():
    def outcome(x, seed, short):
        return (0.5, 0.0) if x < 0.2 else (0.8 + x / 200, 0.02 + abs(x - 0.4) / 2)

    sweep = race(unstarted(), outcome)
    assert abs(x_of(sweep, sweep.winner) - 0.4) < 0.05
    assert all(x_of(sweep, number) >= 0.2 for number in sweep.complete if number)


def test_later_brackets_follow_the_whole_stream_where_the_short_one_misleads():
    sweeps = [race(unstarted(), trials=60, seed=seed) for seed in range(4)]
    assert 0.6 < median(x_of(sweep, number) for sweep in sweeps for number in range(30, 60)) < 0.87
    assert fmean(x_of(sweep, sweep.winner) for sweep in sweeps) < 0.82


def test_tpe_is_shown_a_race_in_order_of_age_and_no_more_than_a_few_of_its_trials():
    sweep = race(unstarted(), trials=150, sampler="random")
    view = Sampler(sweep.spec)._view(150, sweep)
    numbers = {x_of(sweep, number): number for number in sweep.trials}
    shown = [numbers[trial.params["lr_decay"]] for trial in view]
    assert shown == sorted(shown)
    assert set(range(25)) <= {trial.value for trial in view}
    assert 75 <= len(view) <= 100


@pytest.mark.parametrize("slots", [1, 9])
def test_a_leader_that_fails_on_a_seed_gives_its_place_to_the_next(unbroken, slots):
    def outcome(x, seed, short):
        return None if (x, seed) == (x_of(unbroken, unbroken.winner), 10_000) else peak(x, seed, short)

    sweep = race(unstarted(), outcome, slots=slots)
    failed = sweep.trials[unbroken.winner]
    assert (failed.state, failed.error, failed.means) == ("failed", "the loss became nan (seed 10000)", {})
    assert (len(sweep.standings.leaders), sweep.seeds(sweep.winner), sweep.unfinished) == (4, 3, 0)


def test_a_race_can_be_called_off_midway():
    begun = race(unstarted(), slots=2, stop_after=9, trials=8)
    sweep = race(begun, pruner="none")
    assert [trial.state for trial in sweep.trials.values()] == ["complete"] * 8
    assert sweep.winner == max(sweep.trials, key=lambda number: peak(x_of(sweep, number), 0, False)[0])


def test_a_trial_whose_record_was_deleted_runs_again(unbroken):
    for lost in (0, 7, unbroken.winner):
        trials = {number: trial for number, trial in unbroken.trials.items() if number != lost}
        sweep = race(replace(unbroken, trials=trials))
        assert (list(sweep.trials), sweep.unfinished) == (list(range(30)), 0)
        assert sweep.trials[lost].short_run


def test_half_of_a_time_budget_is_kept_for_the_higher_rungs(monkeypatch):
    clock = [0.0]

    def outcome(x, seed, short):
        clock[0] += 1 if short else 9
        return peak(x, seed, short)

    monkeypatch.setattr("sweep.schedule.lane.time.monotonic", lambda: clock[0])
    sweep = race(unstarted(), outcome, trials=1000, time_budget_seconds=200)
    # The second bracket ends after 100 s, so no third begins, and the rest pays for all the further seeds.
    assert (len(sweep.trials), sweep.seeds(sweep.winner), sweep.unfinished) == (30, 3, 0)
    assert 100 + 72 < clock[0] <= 200  # four trials on two further seeds take 72 s

    clock[0] = 0.0
    cut = race(unstarted(), outcome, time_budget_seconds=30)
    # Trial 0 takes 10 s, and six more begin within 15 s. Of the full runs of 9 s, two begin within 30 s.
    assert (len(cut.trials), clock[0], cut.seeds(cut.winner)) == (7, 16 + 2 * 9, 1)
    resumed = race(cut, time_budget_seconds=None)
    assert (len(resumed.trials), resumed.seeds(resumed.winner), resumed.unfinished) == (30, 3, 0)


@pytest.mark.parametrize(
    ("stream", "short"),
    [
        ({"tasks": 2}, 72),  # a ninth
        ({"samples_per_task": 200}, 40),  # four batches
        ({"samples_per_task": 60}, 20),  # a third
        ({"samples_per_task": 20}, None),
        ({"samples_per_task": 200, "protocol": {"batch_size": 100}}, None),
    ],
)
def test_the_length_of_the_short_stream(stream, short):
    assert StreamLengths.of(digit_stream(**stream)).short == short


@pytest.mark.parametrize("objective", [[], ["objective.min_accuracy=0.45"]])
def test_trials_that_learn_little_do_not_lead_where_forgetting_falls_faster_than_accuracy(objective):
    """As in class-incremental fine-tuning, which forgets all that it learns."""

    def outcome(x, seed, short):
        return 0.1 + 0.4 * x - 0.05 * short, 0.9 * x

    sweep = race(unstarted(*objective), outcome)
    assert 0.87 < x_of(sweep, sweep.winner) <= max(x_of(sweep, number) for number in sweep.complete)


def test_a_fixed_threshold_is_lowered_for_the_short_stream_by_what_trial_0_loses_there():
    def outcome(x, seed, short):
        return 0.6 + 0.3 * x - 0.3 * short, 0.9 * x

    sweep = race(unstarted("objective.min_accuracy=0.66"), outcome)
    assert 0.2 <= x_of(sweep, sweep.winner) < 0.3


@pytest.mark.parametrize("trials", [8, 12, 20])
def test_a_far_better_trial_that_comes_after_the_further_seeds_wins(trials):
    def outcome(x, seed, short):
        return (0.95, 0.0) if x == 0.123 else peak(x, seed, short)

    lengths = StreamLengths(60, 20)
    sweep = race(unstarted(), outcome, trials=trials, lengths=lengths)
    later = race(
        sweep, outcome, trials=trials + 1, lengths=lengths, enqueue=[{"lr_decay": 0.123, "lr_warmup": 0.5}]
    )
    assert (later.winner, later.seeds(trials)) == (trials, sweep.seeds(sweep.winner))
    assert race(later, outcome, lengths=lengths).trials == later.trials


def test_leaders_that_fail_on_the_whole_stream_are_replaced_only_within_the_budget():
    sweep = race(unstarted(), lambda x, seed, short: peak(x, seed, short) if short or not x else None)
    assert (sweep.winner, len(sweep.trials)) == (0, 30)
    assert 20 < cost(sweep) <= 31
