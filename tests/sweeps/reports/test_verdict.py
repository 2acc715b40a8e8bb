from dataclasses import replace

import pytest

from sweep.display import tables
from sweep.display.live import console
from sweep.exports.tables import results_table
from sweep.reports.caveats import caveats
from sweep.results.verdict import confirmation_of, in_brief, verdict_of
from sweep.tracking.notes import sweep_description
from tests.sweeps.records import trial_of
from tests.sweeps.reports.fabricated import confirmed, results, trial

SWEEP = results(trial(0.80, 0.05), trial(0.83, 0.01), folder="my sweeps/one")
START = [(0.70, 0.10), (0.75, 0.12), (0.80, 0.14)]


def moved(accuracy, forgetting):
    """Trial 0's seeds, each changed by about that much. Only pairing by seed can tell 2 points from noise."""
    wobbles = (-0.001, 0, 0.001)
    return [(a + accuracy + w, f + forgetting + w) for (a, f), w in zip(START, wobbles, strict=True)]


def printed(renderable):
    terminal = console()
    with terminal.capture() as captured:
        terminal.print(renderable)
    return captured.get()


def test_an_unconfirmed_winner_is_said_to_rest_on_one_seed():
    found = verdict_of(SWEEP)
    assert found.lines == [
        "Best: trial 1, accuracy 83.00%, forgetting 1.00 points (validation, one seed).",
        "It leads on one seed only, and another seed may favour another trial.",
        "Against trial 0, where the search started: accuracy +3.00 points, forgetting -4.00 points.",
        "This is not confirmed on test data: the best of several trials is partly the luckiest, so its "
        "scores tend to be too good.",
    ]
    assert (found.tone, found.next_command) == ("unsure", "instaparam confirm 'my sweeps/one'")


def test_the_line_after_a_grids_answer_says_how_little_its_lead_shows():
    grid = results(trial(0.21), trial(0.217), images=500, objective={"maximize": "average_accuracy"})
    doubt = "Trial 0 is within noise of it, and may be as good. It leads on one seed only"
    assert in_brief(grid)[1].startswith(doubt)
    assert doubt in sweep_description(grid)
    assert [row[0] for row in results_table(grid, 2).rows] == ["1 (leads)", "0 (tie)"]


@pytest.mark.parametrize(
    ("objective", "source"),
    [
        (
            {},
            "82.00%, which is 1 point below the most accurate complete trial. That distance is the default",
        ),
        (
            {"accuracy_within": 0.05},
            "complete trial, as objective.accuracy_within says",
        ),
        ({"min_accuracy": 0.5}, "at least 50.00%, as objective.min_accuracy says"),
    ],
)
def test_the_accuracy_that_is_needed_is_traced_to_its_source(objective, source):
    assert source in printed(tables.summary(results(trial(0.80), trial(0.83), objective=objective)))


@pytest.mark.parametrize("forgetting", [-0.02, 0.0])
def test_negative_forgetting_is_explained_where_it_is_shown(forgetting):
    searched = results(trial(0.8, 0.05), trial(0.9, forgetting))
    tested = confirmed(SWEEP, {1: [(0.8, forgetting)] * 3, 0: START})
    for text in (
        printed(tables.summary(searched)),
        printed(tables.status(searched)),
        printed(tables.confirmation_summary(confirmation_of(tested))),
        *(results_table(sweep, 2).caption for sweep in (searched, tested)),
        *map(sweep_description, (searched, tested)),
    ):
        assert ("Negative forgetting means" in text) == (forgetting < 0)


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
        (results(trial(state="failed")), "The search has no winner"),
        (results(trial(0.8), objective={"min_accuracy": 0.9}), "The search has no winner"),
        (replace(results(trial(state="running")), live=True), "The search has no winner yet"),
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
    assert in_brief(checked)[0] == "The gain is real: trial 1 beats trial 0 in accuracy and forgetting."
    assert in_brief(checked)[-2].startswith("Best in the search: trial 1, accuracy 83.00%")
    assert "The noise between seeds comes on top, and has not been measured." in sweep_description(SWEEP)
    assert printed(tables.confirmation_summary(confirmation_of(checked))).startswith(in_brief(checked)[0])
    for sweep in (SWEEP, checked):
        assert printed(tables.summary(sweep)).lstrip().startswith("\n".join(verdict_of(sweep).lines))
        assert verdict_of(sweep).reasons in sweep_description(sweep)
