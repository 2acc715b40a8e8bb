"""A race with real training, and how it is judged and shown."""

import csv
import io
import json
from collections import Counter
from statistics import fmean

import pytest

import sweep
from sweep.cluster.submitting import submitted_spec
from sweep.results import Results, in_brief, verdict_of
from sweep.results.explanations import how_it_was_chosen
from sweep.spec import load_spec
from sweep.store.checkpoints import Checkpoints
from sweep.user_code.code import Code
from tests.commands import instaparam
from tests.core.builders import digit_stream
from tests.sweeps.in_process import in_process
from tests.sweeps.records import run_record, trial_of
from tests.sweeps.reports.fabricated import matrix, results, trial, words
from tests.sweeps.toy import SPACE, mlflow_runs, sweep_in_process, toy_spec
from tests.sweeps.tracking.fabricated import runs_of

TWO_TASKS = {"source": "digits", "tasks": 2}


def on_seeds(*metrics):
    """A complete trial, from its accuracy and forgetting on each seed."""
    return trial_of(*(run_record(matrix(*m), seed=seed) for seed, m in enumerate(metrics)))


def around(accuracy, forgetting):
    """Three seeds with those means, and standard deviations of 0.2 and 1 point."""
    return on_seeds(*((accuracy + 0.002 * side, forgetting + 0.01 * side) for side in (-1, 0, 1)))


@pytest.mark.parametrize(("forgetting", "best"), [(0.058, 1), (0.059, 0)])
def test_forgetting_within_its_standard_error_is_a_tie_that_accuracy_breaks(forgetting, best):
    """The standard error of a difference is 1 × √(1/3 + 1/3) = 0.816 points."""
    trials = around(0.80, 0.05), around(0.805, forgetting)
    assert results(*trials).winner == best
    assert results(*trials, search={"pruner": "median"}).winner == 0


def test_a_trial_on_one_seed_neither_wins_nor_sets_the_threshold():
    ranks = results(trial(0.9, 0.0), around(0.80, 0.05), around(0.7, 0.0)).standings
    assert (ranks.order, ranks.eligible, ranks.threshold) == ([1, 2, 0], {1}, 0.79)


def test_the_summary_says_which_trials_tie_and_what_was_gained():
    """With 6 degrees of freedom t is 2.447, so the margins between two leaders are 0.40 and 2.00 points."""
    trials = trial(0.7, 0.1), around(0.80, 0.05), around(0.797, 0.069), around(0.80, 0.071)
    sweep = results(*trials, images=10**9)
    assert in_brief(sweep)[:3] == [
        "Best: trial 1, accuracy 80.00%, forgetting 5.00 points (validation, mean of 3 seeds).",
        "Trial 2 is within noise of it, and may be as good.",
        "Against trial 0, where the search started: accuracy +10.00 points (95% interval +9.43 to +10.57), "
        "forgetting -5.00 points (95% interval -7.83 to -2.17).",
    ]
    leaders, threshold, choice, noise = how_it_was_chosen(sweep)
    assert leaders == "The leaders (trials 1, 2 and 3) run on further seeds, and only they can win."
    assert "at least 79.00%, which is 1 point below the most accurate leader." in threshold
    assert choice == "Of the 3 leaders that are accurate enough, trial 1 has the lowest forgetting."
    assert noise.endswith(
        "2,000,000,000 validation images. Between seeds, the standard deviation is 0.20 points in accuracy "
        "and 1.00 points in forgetting."
    )


@pytest.mark.parametrize(
    ("images", "sureness"),
    [(5000, "It beats the other complete trials by more than noise"), (500, "Trial 1 is within noise")],
)
def test_a_lead_of_two_points_is_clear_only_on_enough_validation_images(images, sureness):
    """The images' margins are 1.96 √((0.8 × 0.2 + 0.78 × 0.22) / (2 × images)): 1.13 and 3.57 points."""
    sweep = results(around(0.80, 0.05), around(0.78, 0.05), images=images)
    assert verdict_of(sweep).reasons.startswith(sureness)


def test_less_forgetting_does_not_beat_a_trial_that_is_far_more_accurate():
    sweep = results(around(0.5, 0.0), around(0.9, 0.08), objective={"min_accuracy": 0.4})
    assert (sweep.winner, in_brief(sweep)[1]) == (0, "Trial 1 is ahead of it in one score.")


@pytest.fixture(scope="module")
def raced(tmp_path_factory):
    folder = tmp_path_factory.mktemp("raced")
    spec = toy_spec(folder, data={"source": "digits", "tasks": 3}, protocol={"task_known": False}, search={})
    with in_process():
        printed = instaparam("sweep", spec, "--out", folder / "out", "--budget", 10).stdout
    return folder / "out", sweep.status(folder / "out"), printed


def test_a_spec_without_search_races_and_each_run_is_one_that_train_repeats(raced):
    out, status, _ = raced
    best = status.trials[status.best]
    full = [run for run in best.runs if run.samples_per_task is None]
    assert (len(status.trials) > 10, best.seeds, len(full)) == (True, 2, 2)
    assert {run.samples_per_task for trial in status.trials for run in trial.runs} == {48, None}
    for own, run in [*((best, run) for run in full), (status.trials[1], status.trials[1].runs[0])]:
        settings = {"params": own.params, "seed": run.seed, "data.samples_per_task": run.samples_per_task}
        assert sweep.train(out / "spec.yaml", overrides=settings, quiet=True).validation == run.validation
    assert best.validation == full[0].validation
    assert best.means["average_forgetting"] == fmean(run.validation.average_forgetting for run in full)
    assert best.cpu_seconds == pytest.approx(sum(run.cpu_seconds for run in best.runs))


def test_every_output_agrees_on_the_best_its_means_and_its_ties(raced, quick_pictures):
    out, status, printed = raced
    mean = status.trials[status.best].means["average_forgetting"]
    assert mean != status.trials[status.best].validation.average_forgetting
    assert status.tied
    page, table = words(sweep.report(out).read_text()), sweep.export(out, format="markdown", top=30)
    sure = next(line for line in printed.splitlines() if "within noise of it" in line)
    for text in (printed, instaparam("status", out).stdout, page, table):
        assert f" {100 * mean:.2f}" in text
        assert sure in text or text is table
    assert [n for n in range(len(status.trials)) if f"| {n} (tie) |" in table] == sorted(status.tied)
    assert "a short run, on 48 images of each task" in page
    assert "Trials, by parameter" in page

    origin = json.loads(sweep.export(out, format="json"))["origin"]
    assert (origin["trial"], origin["tied"], origin["validation"]["average_forgetting"]) == (
        status.best,
        status.tied,
        mean,
    )
    rows = list(csv.DictReader(io.StringIO(sweep.export(out, format="csv"))))
    assert (len(rows), float(rows[status.best]["average_forgetting"]), rows[status.best]["seeds"]) == (
        len(status.trials),
        mean,
        "2",
    )
    assert status.study().trials[status.best].values[1] == mean

    sweep.sync(out)
    _, parent, trials = runs_of(out)
    assert (len(trials), trials[status.best].data.metrics["average_forgetting"]) == (len(rows), mean)
    assert trials[status.best].info.run_name.endswith(": validation, mean of 2 seeds; curves of seed 0")
    assert sure in parent.data.tags["mlflow.note.content"]
    assert [n for n, run in trials.items() if run.data.tags["tied"] == "true"] == sorted(status.tied)
    runs = mlflow_runs(out)[1]
    for number, own in trials.items():
        below = [run.data for run in runs if run.data.tags.get("mlflow.parentRunId") == own.info.run_id]
        searched = Results.read(out).trials[number]
        assert len(below) == len(searched.runs) * searched.raced
        assert not any("average_forgetting" in run.metrics for run in below)


def test_the_winners_weights_are_kept_and_no_other_runs(raced, tmp_path, capsys):
    out, status, _ = raced
    names = Checkpoints(str(out / "checkpoints")).names()
    complete = Results.read(out).complete
    assert complete[status.best].main_run.name in names <= {t.main_run.name for t in complete.values()}
    sweep.export(out, tmp_path / "best.pt")
    assert "trained again" not in capsys.readouterr().err


def test_a_stored_sweep_keeps_its_pruner_when_the_spec_names_none(tmp_path):
    spec = toy_spec(tmp_path, data=TWO_TASKS, search={"trials": 5})
    sweep_in_process(spec, tmp_path / "out", ["search.pruner=median"])
    resumed = sweep_in_process(spec, tmp_path / "out", ["search.trials=8"])
    assert (resumed.spec.search.pruner, resumed.raced, len(resumed.trials)) == ("median", False, 8)
    spec.write_text(submitted_spec(load_spec(spec, searching=True), [Code()]))
    assert sweep_in_process(spec, tmp_path / "out").spec.search.pruner == "median"


def test_a_method_that_needs_the_whole_stream_is_told_what_to_set(tmp_path):
    picky = "assert self.stream_info.batches_per_task[0] > 9, 'too few'"
    spec = with_toy(tmp_path, "self._log(task)", picky, search={"trials": 6})
    with pytest.raises(sweep.SweepError, match=r"(?s)too few.*40 images a task.*search\.pruner=median"):
        sweep_in_process(spec, tmp_path / "out")
    assert "failed" not in sweep_in_process(spec, tmp_path / "out", ["search.pruner=median"]).states


def test_a_trial_that_is_far_ahead_on_too_few_seeds_is_no_tie():
    sweep = results(around(0.80, 0.05), around(0.7, 0.05), trial(0.95, 0.05))
    assert sweep.tied == []
    assert (sweep.winner, in_brief(sweep)[1]) == (0, "Trial 2 is ahead of it in one score.")


def with_toy(folder, old, new, **spec):
    file, code = toy_spec(folder, **spec), folder / "toy_method.py"
    assert old in code.read_text()
    code.write_text(code.read_text().replace(old, new))
    return file


def test_an_objective_that_only_full_runs_log_is_still_searched(tmp_path, quick_pictures):
    late = 'if self.stream_info.batches_per_task[0] > 9: self.log("train/distance"'
    settings = {"data": TWO_TASKS, "objective": {"minimize": "train/distance"}, "search": {"trials": 8}}
    spec = with_toy(tmp_path, 'self.log("distance"', late, **settings)
    found = sweep_in_process(spec, tmp_path / "out")
    assert not any("train/distance" in run.values for run in found.runs if run.short_length)
    assert (len(found.trials), len(found.complete) > 2, found.seeds(found.winner)) == (8, True, 2)
    sweep.sync(tmp_path / "out")
    assert {"mean/train/distance", "logged/train/distance"} <= runs_of(tmp_path / "out")[2][
        0
    ].data.metrics.keys()


def test_shared_pretraining_is_no_part_of_the_cpu_time_that_is_minimised(tmp_path):
    busy = 'self._log("pretraining"); sum(range(10**7))'
    spec = with_toy(
        tmp_path, 'self._log("pretraining")', busy, protocol={"pretrain_epochs": 1}, search={"trials": 2}
    )
    first, second = sweep_in_process(spec, tmp_path / "out").trials.values()
    assert first.measurements.pretraining_seconds > second.measurements.pretraining_seconds
    assert first.means["cpu_seconds"] == pytest.approx(
        first.cpu_seconds - first.measurements.pretraining_seconds
    )


def test_a_confirmed_winner_that_fails_later_leaves_every_output_in_order(tmp_path, capsys, quick_pictures):
    fails = "assert self.seed != 20_000 or self.params.lr == 0.01; self._log(task)"
    settings = {"data": TWO_TASKS, "objective": {"minimize": "distance"}, "search": {"trials": 8}}
    spec = with_toy(tmp_path, "self._log(task)", fails, **settings)
    out = tmp_path / "out"
    sweep_in_process(spec, out)
    with in_process():
        winner = sweep.confirm(out, top=1, seeds=2, quiet=True).winner
    sweep.sync(out)
    only_the_winner = [f"space.{name}=[{sweep.status(out).trials[winner].params[name]}]" for name in SPACE]
    assert (
        sweep_in_process(spec, out, [*only_the_winner, "search.budget=30"]).trials[winner].state == "failed"
    )
    sweep.export(out)
    assert f"trial {winner} has failed since `confirm` chose it" in capsys.readouterr().err
    assert f"The winner: trial {winner}" in words(sweep.report(out).read_text())
    sweep.sync(out)
    assert "mean/distance" not in runs_of(out)[2][winner].data.metrics

    (tmp_path / "toy_method.py").write_text((tmp_path / "toy_method.py").read_text() + "# fixed\n")
    retried = sweep_in_process(spec, out, ["search.trials=20", "search.pruner=none"])
    sweep.sync(out)
    below = [run for run in mlflow_runs(out)[1] if "run_of_trial" in run.data.tags]
    assert len(below) == sum(len(trial.runs) for trial in retried.trials.values() if trial.raced)


def test_a_short_run_is_scored_on_about_a_thousand_images():
    def scored(tasks, images, **data):
        run = load_spec({"data": {"source": "digits", "tasks": tasks, **data}}, searching=False).run()
        return run.shortened(images).data.validation_per_task

    assert [scored(5, 100), scored(100, 100), scored(5, 9000), scored(5, None)] == [200, 20, 1000, None]
    assert scored(5, 100, validation_per_task=30) == 30
    every, few = (digit_stream(validation=0.5, validation_per_task=count) for count in (None, 10))
    for whole, cut in zip(every.tasks, few.tasks, strict=True):
        assert (cut.train.tolist(), cut.validation.tolist()) == (
            whole.train.tolist(),
            whole.validation[:10].tolist(),
        )
    assert Counter(few.held_out_labels("validation", 0).tolist()) == {0: 5, 1: 5}


@pytest.mark.parametrize(
    ("written", "flags", "limits"),
    [
        ({"trials": 7}, ["search.budget=9"], (9, None, None)),
        ({"budget": 9}, ["search.trials=7"], (None, 7, None)),
        ({"pruner": "median"}, [], (None, 30, None)),
        ({"cpu_budget_seconds": 60}, [], (1000, None, 60)),
        ({"budget": None, "trials": None}, [], (20, None, None)),
    ],
)
def test_a_search_has_a_budget_or_a_count_of_trials(written, flags, limits):
    spec = {"data": {"source": "digits"}, "search": written}
    assert load_spec(spec, flags, searching=True).search.limits == limits


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"budget": 9, "trials": 7}, "Give --budget or --trials, not both"),
        ({"budget": 0.5}, "--budget must be a number of at least 1"),
        ({"budget": float("nan")}, "--budget must be a number of at least 1"),
        ({"overrides": {"search": {"budget": 9, "trials": 7}}}, "give budget or trials, not both"),
    ],
)
def test_a_size_that_cannot_be_meant_is_refused(tmp_path, given, message):
    with pytest.raises(sweep.InputError, match=message):
        sweep.sweep("demo", out=tmp_path / "out", **given)
    assert not (tmp_path / "out").exists()
