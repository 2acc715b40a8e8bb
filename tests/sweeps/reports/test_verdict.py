from dataclasses import replace

import pytest

from sweep.exports.tables import results_table
from sweep.reports.caveats import caveats
from sweep.results.verdict import in_brief, verdict_of
from sweep.tracking.notes import sweep_description
from tests.sweeps.records import trial_of
from tests.sweeps.reports.fabricated import confirmed, results, trial

SWEEP = results(trial(0.80, 0.05), trial(0.83, 0.01), folder="my sweeps/one")
START = [(0.70, 0.10), (0.75, 0.12), (0.80, 0.14)]


def moved(accuracy, forgetting):
    """Trial 0's seeds, each changed by about that much. Only pairing by seed can tell 2 points from noise."""
    wobbles = (-0.001, 0, 0.001)
    return [(a + accuracy + w, f + forgetting + w) for (a, f), w in zip(START, wobbles, strict=True)]


def test_an_unconfirmed_winner_is_said_to_rest_on_one_seed():
    found = verdict_of(SWEEP)
    assert (found.tone, found.headline) == ("unsure", "Trial 1 leads, but is not confirmed")
    assert "83.00% accuracy and 1.00 points of forgetting" in found.reasons
    assert "+3.00 points of accuracy and -4.00 points of forgetting" in found.reasons
    assert "one seed" in found.reasons
    assert found.next_command == "instaparam confirm 'my sweeps/one'"


def test_a_grids_first_sentence_says_how_little_its_lead_shows():
    grid = results(trial(0.21), trial(0.217), images=500, objective={"maximize": "average_accuracy"})
    sentence = (
        "Trial 1 leads on one seed only, and trial 0 is within noise of it: 21.70% accuracy and 0.00 points "
        "of forgetting (validation, one seed)."
    )
    assert in_brief(grid)[0] == sentence
    assert sentence in sweep_description(grid)
    assert [row[0] for row in results_table(grid, 2).rows] == ["1 (leads)", "0 (tie)"]


def test_nothing_is_claimed_if_the_test_sets_size_is_unknown():
    sweep = confirmed(SWEEP, {1: moved(0.02, -0.02), 0: START})
    for contender in sweep.confirmation.contenders:
        contender.test_images.clear()
    found = verdict_of(sweep)
    assert (found.gist, "run `confirm` again" in found.reasons) == ("leads within noise", True)


def test_no_gain_is_claimed_over_a_failed_trial_0():
    assert "the gain is unknown" in verdict_of(results(trial(state="failed"), trial())).reasons


@pytest.mark.parametrize(
    ("seeds", "tone", "headline"),
    [
        (moved(0.02, -0.02), "good", "The gain is real: trial 1 beats trial 0 in accuracy and forgetting"),
        (
            moved(0, -0.02),
            "good",
            "The gain is real: trial 1 beats trial 0 in forgetting, "
            "with +0.00 [-0.25, +0.25] points of accuracy",
        ),
        (
            [(0.5, 0.0), (0.62, 0.02), (0.74, 0.04)],
            "unsure",
            "Trial 1 may be a trade: better than trial 0 in forgetting, "
            "with -13.00 [-30.39, +4.39] points of accuracy",
        ),
        (
            moved(-0.02, -0.02),
            "unsure",
            "Trial 1 is a trade: better than trial 0 in forgetting, worse in accuracy",
        ),
        (moved(-0.02, 0), "bad", "Trial 1 won on validation, but tests worse than trial 0 in accuracy"),
        (moved(0.001, 0), "unsure", "Trial 1's lead over trial 0 cannot be told from noise"),
        (START, "unsure", "Trial 1 tests the same as trial 0"),
    ],
)
def test_a_confirmed_winner_is_judged_by_its_paired_difference(seeds, tone, headline):
    found = verdict_of(confirmed(SWEEP, {1: seeds, 0: START}))
    assert (found.tone, found.headline) == (tone, headline)


@pytest.mark.parametrize(
    ("sweep", "headline"),
    [
        (confirmed(SWEEP, {0: START, 1: START}), "The search did not improve on trial 0"),
        (confirmed(SWEEP, {1: START, 0: START}, tested=False), "Trial 1 leads, but is not yet tested"),
        (confirmed(SWEEP, {1: START, 0: [*START[:2], None]}), "Trial 1 wins, but its gain is unknown"),
        (results(trial(state="failed")), "There is no winner"),
        (results(trial(0.8), objective={"min_accuracy": 0.9}), "There is no winner"),
        (replace(results(trial(state="running")), live=True), "There is no winner yet"),
    ],
)
def test_other_outcomes_are_never_called_good(sweep, headline):
    assert verdict_of(sweep).headline == headline
    assert verdict_of(sweep).tone != "good"


def test_a_sound_sweep_has_no_caveats():
    assert list(caveats(confirmed(SWEEP, {1: START, 0: START}))) == []


def test_a_confirmation_that_the_sweep_has_outgrown_is_flagged():
    before = confirmed(SWEEP, {1: START, 0: START})
    after = replace(before, trials={**before.trials, 2: trial_of(*trial(0.9).runs, number=2)})
    assert list(caveats(after)) == [
        "Trial 2 has taken the lead since `confirm` ran without it. Run `confirm` again."
    ]


def test_a_confirmation_under_other_conditions_is_flagged():
    sweep = confirmed(SWEEP, {1: START, 0: START}, protocol={"batch_size": 20, "evaluate_every": 5})
    assert list(caveats(sweep)) == [
        "`confirm` ran under other conditions than the sweep: protocol.batch_size 20 in place of 10."
    ]


def test_the_terminal_and_mlflow_quote_the_verdict():
    checked = confirmed(SWEEP, {1: moved(0.02, -0.02), 0: START})
    assert in_brief(checked)[1:] == [
        "It is the only trial with an accuracy of at least 82.00%.",
        "Noise is the 95% margin of 20,000 validation images. That of the seeds comes on top, and has not "
        "been measured.",
        "Trial 1 wins on validation, over 3 fresh seeds.",
    ]
    for sweep, opening in ((SWEEP, 0), (checked, -1)):
        assert verdict_of(sweep).reasons.startswith(in_brief(sweep)[opening])
        assert verdict_of(sweep).reasons in sweep_description(sweep)
