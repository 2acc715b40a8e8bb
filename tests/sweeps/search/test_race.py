import random
from collections import Counter
from dataclasses import replace
from statistics import fmean, median
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from instaparam_core.errors import InputError
from sweep.schedule.recorder import Recorder
from sweep.schedule.schedule import Schedule
from sweep.search.lengths import StreamLengths
from sweep.search.race import Race
from sweep.search.sampling import Sampler
from tests.core.builders import digit_stream
from tests.sweeps.search.scripted import LENGTHS, cost, peak, queue_of, race, reports_of, story, unstarted


def soak(*values):
    return [pytest.param(value, marks=pytest.mark.soak) for value in values]


def x_of(sweep, number):
    return sweep.trials[number].params["lr_decay"]


def with_a_cliff(x, seed, short):
    return None if x > 0.8 + 0.1 * short or (x > 0.75 and seed) else peak(x, seed, short)


@pytest.fixture(scope="module")
def unbroken():
    return race(unstarted())


def test_the_default_budget_is_spent_and_the_winner_has_run_in_full_on_several_seeds(unbroken):
    runs = Counter((run.short_length, run.seed) for run in unbroken.runs)
    assert runs.keys() == {(100, 0), (None, 0), (None, 10_000)}
    assert runs[None, 10_000] == len(unbroken.standings.leaders) == 2
    assert 19 < cost(unbroken) <= 20
    assert unbroken.states.keys() == {"complete", "pruned"}
    assert (unbroken.trials[0].state, unbroken.seeds(unbroken.winner), unbroken.unfinished) == (
        "complete",
        2,
        0,
    )


def test_it_finds_the_peak_of_the_whole_stream_where_the_short_one_misleads():
    sweeps = [race(unstarted(), seed=seed) for seed in range(4)]
    assert median(abs(x_of(sweep, sweep.winner) - 0.7) for sweep in sweeps) < 0.07


def test_short_runs_get_less_of_the_budget_where_they_tell_nothing():
    def short_runs(in_short_runs):
        def outcome(x, seed, short):
            noise = random.Random(f"{x} {seed} {short}").gauss(0, 0.02)
            return (in_short_runs(x) if short else 0.8 - (x - 0.6) ** 2) + noise, 0.0

        sweeps = [race(unstarted(), outcome, seed=seed) for seed in range(3)]
        return fmean(sum(bool(run.short_length) for run in sweep.runs) for sweep in sweeps)

    faithful = short_runs(lambda x: 0.6 - (x - 0.6) ** 2)
    assert short_runs(lambda x: random.Random(x).uniform(0.3, 0.6)) < 0.8 * faithful


def test_failed_runs_teach_it_where_not_to_go():
    sweep = race(unstarted(), lambda x, seed, short: None if x > 0.5 else (0.5 + x / 2, 0.0))
    later = [trial.state for trial in sweep.trials.values()][len(sweep.trials) // 2 :]
    assert later.count("failed") < len(later) / 3  # the accuracy alone would lead all of them there
    assert 0.35 < x_of(sweep, sweep.winner) <= 0.5


def test_progress_is_the_share_of_the_budget_that_is_done(unbroken):
    before_the_last_run = race(unstarted(), stop_after=2 * len(unbroken.runs) - 2)  # a report for each task
    headline, share = Race(before_the_last_run, LENGTHS).progress(before_the_last_run)
    assert share == pytest.approx((cost(unbroken) - 1) / 20)
    assert headline == f"{len(unbroken.trials)} trials, {cost(unbroken) - 1:.1f} of 20 full runs"


@pytest.mark.parametrize("slots", [7, *soak(2, 100)])
def test_a_race_does_not_depend_on_the_order_in_which_its_runs_end(unbroken, slots):
    assert story(race(unstarted(), slots=slots)) == story(unbroken)


@pytest.mark.parametrize("search", [{"budget": 12}, {"trials": 14}, {"budget": 12, "sampler": "tpe"}])
def test_nor_does_one_in_which_runs_fail(search):
    alone = race(unstarted(), with_a_cliff, **search)
    together = race(unstarted(), with_a_cliff, slots=9, **search)
    assert alone.states["failed"]
    assert [trial[:3] for trial in story(together)] == [trial[:3] for trial in story(alone)]


def stopped_and_resumed(stops, slots):
    sweep = unstarted()
    for reports in stops:
        sweep = race(sweep, slots=slots, stop_after=reports)
    return race(sweep)


def test_a_race_that_is_stopped_again_and_again_ends_as_an_unbroken_one(unbroken):
    assert story(stopped_and_resumed([0, 1, 2, 5, 8, 13, 21, 13, 8, 5, 2, 1], slots=3)) == story(unbroken)


@pytest.mark.soak
@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 60), min_size=1, max_size=3), st.integers(1, 3))
def test_a_race_that_is_stopped_anywhere_ends_as_an_unbroken_one(unbroken, stops, slots):
    assert story(stopped_and_resumed(stops, slots)) == story(unbroken)


@pytest.mark.parametrize("writes", [1, 30, *soak(9, 41, 52)])
def test_a_race_that_is_killed_while_it_stores_a_round_ends_as_an_unbroken_one(unbroken, writes):
    queue, put_trial, left = queue_of(unstarted()), Recorder._put_trial, iter(range(writes))

    def until_the_kill(recorder, record):
        if next(left, None) is None:
            raise KeyboardInterrupt
        put_trial(recorder, record)

    def run():
        schedule = Schedule([queue])
        while job := schedule.next_job():
            for progress in reports_of(job.run, peak):
                schedule.record(job, progress)

    with mock.patch.object(Recorder, "_put_trial", until_the_kill), pytest.raises(KeyboardInterrupt):
        run()
    assert story(race(queue.results)) == story(unbroken)


@pytest.mark.parametrize("batch", [None, 8])
def test_a_round_is_handed_out_while_the_one_before_it_still_runs(batch):
    schedule = Schedule([queue := queue_of(unstarted("search.budget=70", f"search.batch={batch or 'null'}"))])
    running, widths = [], []
    while cost(queue.results) < 50:
        running += iter(schedule.next_job, None)
        widths.append((cost(queue.results), sum(LENGTHS.cost(j.run.data.samples_per_task) for j in running)))
        job = running.pop(0)
        for progress in reports_of(job.run, peak):
            schedule.record(job, progress)
    size = batch or 5
    exploring = [width for asked_for, width in widths if 20 < asked_for < 50]
    assert size <= min(exploring)
    assert max(exploring) < 2 * (size + 1)


def test_a_finished_race_has_nothing_more_to_run(unbroken):
    assert race(unbroken).trials == unbroken.trials


def test_a_larger_budget_goes_on_from_what_was_run(unbroken):
    sweep = race(unbroken, budget=32)
    assert {run.name for run in unbroken.runs} < {run.name for run in sweep.runs}
    assert (30 < cost(sweep) <= 32, sweep.seeds(sweep.winner), sweep.unfinished) == (True, 3, 0)


def test_a_small_extension_is_spent_and_what_is_enqueued_goes_first(unbroken):
    assert cost(unbroken) < cost(race(unbroken, budget=22)) <= 22
    sweep = race(unbroken, budget=23, enqueue=[{"lr_decay": 0.123, "lr_warmup": 0.5}])
    assert x_of(sweep, len(unbroken.trials)) == 0.123


def test_a_count_of_trials_does_not_pass_for_an_earlier_budget_of_that_number():
    lengths = StreamLengths(12, None)
    sweep = race(race(unstarted(), budget=8, lengths=lengths), trials=8, lengths=lengths)
    assert 8 < cost(sweep, lengths) <= sweep.rounds[-1].budget


@pytest.mark.parametrize(("budget", "room"), [(23, False), (24, True)])
def test_after_the_finals_only_one_more_finalists_seed_is_kept_back(unbroken, budget, room):
    """Beside it, two runs are kept for the last look, and 19.9 are spent."""
    extended = replace(unbroken, spec=unstarted(f"search.budget={budget}").spec)
    assert Race(extended, LENGTHS).wants_more_trials(extended) == room


def test_a_start_that_waits_after_an_edit_is_not_said_to_be_enqueued(unbroken):
    edited = replace(unbroken, outdated=frozenset({0}))
    (note,) = Race(edited, LENGTHS).closing_notes(edited, 0)
    assert note == "Raise search.budget to run the spec's own parameters with the code as it is now."


def test_nothing_more_is_spent_outside_a_range_that_was_narrowed(unbroken):
    sweep = race(replace(unbroken, spec=unstarted("space.lr_decay.high=0.3").spec), budget=28)
    added = [run for run in sweep.runs if run.name not in {earlier.name for earlier in unbroken.runs}]
    assert len(added) > 6
    assert max(run.params["lr_decay"] for run in added) <= 0.3


@pytest.mark.parametrize("seed", [0, *soak(1, 2)])
def test_full_runs_move_away_from_where_only_they_diverge(seed):
    def outcome(x, seed, short):
        return None if x > 0.6 and not short else peak(x, seed, short)

    sweep = race(unstarted(), outcome, seed=seed)
    assert (0.2 < x_of(sweep, sweep.winner) <= 0.6, sweep.seeds(sweep.winner)) == (True, 2)


def test_finalists_that_fail_are_replaced_for_at_most_two_more_runs():
    assert 20 < cost(race(unstarted(), lambda x, seed, short: None if seed else peak(x, seed, short))) <= 22


def test_trials_that_are_added_to_a_search_of_full_runs_can_win():
    def outcome(x, seed, short):
        return (0.95, 0.0) if x == 0.123 else peak(x, seed, short)

    earlier, enqueue = race(unstarted(), trials=10, pruner="none"), [{"lr_decay": 0.123, "lr_warmup": 0.5}]
    sweep = race(earlier, outcome, trials=14, pruner="race", enqueue=enqueue)
    assert sweep.seeds(sweep.winner) == 2
    assert sweep.complete.keys() - earlier.trials.keys()


def ever_better(x, seed, short):
    return 0.5 + 0.4 * x, 0.0


@pytest.mark.parametrize("lengths", [LENGTHS, StreamLengths(30, 10), StreamLengths(12, None)])
@pytest.mark.parametrize("trials", [1, 2, 3, 4, 5, 6, 8, 13, *soak(30)])
def test_a_count_of_trials_is_kept_and_costs_no_more_than_a_full_run_each(trials, lengths):
    sweep = race(unstarted(), ever_better, trials=trials, lengths=lengths)
    assert (len(sweep.trials), sweep.unfinished) == (trials, 0)
    assert cost(sweep, lengths) <= trials + 1e-9
    assert len(sweep.complete) >= min(trials, 2)
    assert x_of(sweep, sweep.winner) == max(x_of(sweep, number) for number in sweep.complete)


@pytest.mark.parametrize("lengths", [LENGTHS, StreamLengths(30, 10), StreamLengths(12, None)])
@pytest.mark.parametrize(
    ("budget", "sampler"), [(1, "auto"), (2.5, "auto"), (4, "auto"), (5, "auto"), (9, "random")]
)
def test_a_small_budget_is_kept(budget, sampler, lengths):
    sweep = race(unstarted(), ever_better, budget=budget, sampler=sampler, lengths=lengths)
    assert budget - 1 < cost(sweep, lengths) <= budget + 1e-9
    assert (sweep.seeds(sweep.winner), sweep.unfinished) == (1 + (budget >= 5), 0)
    assert (len(sweep.complete) > 1) == (budget > 1)


def test_choices_and_conditions_are_searched():
    space = "{lr_decay: {low: 0, high: 1, when: {optimizer: sgd}}, optimizer: [adam, sgd], width: [8, 4, 16]}"
    sweep = race(unstarted(f"space={space}"))
    assert sweep.trials[sweep.winner].params["optimizer"] == "sgd"
    assert abs(x_of(sweep, sweep.winner) - 0.7) < 0.15
    tried = [repr(trial.params) for trial in sweep.trials.values()]
    assert len(set(tried)) == len(tried)
    assert (
        len({x_of(sweep, n) for n, t in sweep.trials.items() if n and t.params["optimizer"] == "adam"}) == 1
    )


def test_a_trial_that_is_lucky_on_one_seed_does_not_win():
    def outcome(x, seed, short):
        return (0.82 if seed == 0 else 0.7) if x == 0.5 else 0.8 - x / 10, 0.0

    space = "space={lr_decay: [0.25, 0.5, 0.75]}"
    single = race(unstarted(space), outcome, pruner="none")
    assert x_of(single, single.winner) == 0.5
    for sweep in (race(unstarted(space), outcome), race(single, outcome, pruner="race")):
        assert x_of(sweep, sweep.winner) == 0
        assert {run.short_length for trial in sweep.trials.values() for run in trial.runs} == {None}


def test_it_follows_forgetting_and_no_trial_that_learns_nothing_is_a_finalist():
    def outcome(x, seed, short):
        return (0.5, 0.0) if x < 0.2 else (0.8 + x / 200, 0.02 + abs(x - 0.4) / 2)

    sweep = race(unstarted(), outcome)
    assert abs(x_of(sweep, sweep.winner) - 0.4) < 0.05
    assert all(x_of(sweep, number) >= 0.2 for number in sweep.standings.leaders)


def test_tpe_is_shown_a_race_in_order_of_age_and_no_more_than_a_few_of_its_trials():
    sweep = race(unstarted(), trials=150, sampler="random", batch=50)
    (sampler := Sampler(sweep.spec)).set_ranking(sweep.ranking, [])
    view = sampler._optuna_trials(150, sweep)
    numbers = {x_of(sweep, number): number for number in sweep.trials}
    shown = [numbers[trial.params["lr_decay"]] for trial in view]
    assert shown == sorted(shown)
    assert set(range(25)) <= {trial.value for trial in view}
    assert 75 <= len(view) <= 100


@pytest.mark.parametrize("slots", [1, 9])
def test_a_finalist_that_fails_on_a_seed_gives_its_place_to_the_next(unbroken, slots):
    def outcome(x, seed, short):
        fails = seed and x == x_of(unbroken, unbroken.winner) and not failures
        return failures.append(x) if fails else peak(x, seed, short)

    failures = []
    sweep = race(unstarted(), outcome, slots=slots)
    [failed] = (trial for trial in sweep.trials.values() if trial.state == "failed")
    assert (failed.error, failed.means) == ("the loss became nan (seed 10000)", {})
    assert (sweep.seeds(sweep.winner), sweep.unfinished) == (2, 0)


def test_a_race_can_be_called_off_midway():
    begun = race(unstarted(), slots=2, stop_after=9, trials=8)
    sweep = race(begun, pruner="none")
    assert [trial.state for trial in sweep.trials.values()] == ["complete"] * 8
    assert sweep.winner == max(sweep.trials, key=lambda number: peak(x_of(sweep, number), 0, False)[0])


@pytest.mark.parametrize("budget", [12, 40])
def test_without_a_pruner_the_rest_of_a_races_budget_goes_into_full_runs(budget):
    raced = race(unstarted(), budget=6)
    sweep = race(raced, pruner="none", budget=budget)
    assert budget - 1 < cost(sweep) <= budget
    assert (len(sweep.trials) > len(raced.trials)) == (budget == 40) == ("pruned" not in sweep.states)
    assert sweep.trials[next(n for n in raced.ranking if n not in raced.complete)].state == "complete"
    assert story(race(sweep)) == story(sweep)


@pytest.mark.parametrize("size", ["search.budget=1e12", "search.trials=1000001"])
def test_a_size_that_no_sweep_could_reach_is_refused(size):
    with pytest.raises(InputError, match="must be at most 1,000,000"):
        unstarted(size)


def test_a_trial_whose_record_was_deleted_runs_again(unbroken):
    for lost in (0, 7, unbroken.winner):
        trials = {number: trial for number, trial in unbroken.trials.items() if number != lost}
        sweep = race(replace(unbroken, trials=trials))
        assert story(sweep) == story(unbroken)


@pytest.fixture
def timed(monkeypatch):
    """Runs that take the clock's time. A short one takes less than the race reckons."""

    def outcome(x, seed, short):
        outcome.seconds += 1 if short else 9
        return peak(x, seed, short)

    outcome.seconds = 0.0
    monkeypatch.setattr("sweep.schedule.run_queue.time.monotonic", lambda: outcome.seconds)
    return outcome


@pytest.mark.parametrize("seconds", [100, *soak(200)])
def test_a_race_under_a_time_budget_keeps_time_for_the_further_seeds(timed, seconds):
    sweep = race(unstarted(), timed, budget=1000, time_budget_seconds=seconds)
    assert (sweep.seeds(sweep.winner) > 1, sweep.unfinished) == (True, 0)
    assert 0.75 * seconds <= timed.seconds <= seconds + 9


def test_a_race_that_ran_out_of_time_goes_on(timed):
    cut = race(unstarted(), timed, trials=30, time_budget_seconds=12)
    assert cut.unfinished
    resumed = race(cut, time_budget_seconds=None)
    assert (len(resumed.trials), resumed.seeds(resumed.winner), resumed.unfinished) == (30, 2, 0)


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


def test_a_fixed_threshold_is_only_just_reached_though_short_runs_miss_it():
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


def test_trials_that_fail_on_the_whole_stream_are_replaced_only_within_the_budget():
    sweep = race(unstarted(), lambda x, seed, short: peak(x, seed, short) if short or not x else None)
    assert not x_of(sweep, sweep.winner)
    assert 10 < cost(sweep) <= 20
