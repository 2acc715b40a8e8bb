"""A race with real training, and how it is judged and shown."""

import csv
import io
import json
from statistics import fmean

import pytest

import sweep
from instaparam_core.measurements import Measurements
from sweep.results import in_brief, verdict_of
from sweep.store.checkpoints import Checkpoints
from sweep.store.records import RaceRun, RunRecord
from tests.commands import instaparam
from tests.sweeps.in_process import in_process
from tests.sweeps.reports.fabricated import matrix, results, trial, words
from tests.sweeps.toy import logged, mlflow_runs, sweep_in_process, toy_spec
from tests.sweeps.tracking.fabricated import runs_of


def on_seeds(*metrics):
    """A complete trial, from its accuracy and forgetting on each seed."""
    first = trial(*metrics[0])
    fields = {name: getattr(first, name) for name in RunRecord.model_fields}
    runs = [
        RaceRun(
            seed=seed, samples_per_task=None, **fields | {"measurements": Measurements(validation=matrix(*m))}
        )
        for seed, m in enumerate(metrics)
    ]
    return first.changed(runs=runs)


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
    """With 6 degrees of freedom t is 2.447, so the margins between two finalists are 0.40 and 2.00 points."""
    sweep = results(trial(0.7, 0.1), around(0.80, 0.05), around(0.797, 0.069), around(0.80, 0.071))
    assert in_brief(sweep) == [
        "Trial 1 is best: the least forgetful of 3 finalists with a validation accuracy of at least 79.00%.",
        "The choice is not sure: trial 2 ties with it, within noise (95%). Its means are over 3 seeds, and a "
        "seed's standard deviation is 0.20 points of accuracy and 1.00 points of forgetting.",
        "Against trial 0, where the search started, that is +10.00 [+9.43, +10.57] points of accuracy and "
        "-5.00 [-7.83, -2.17] points of forgetting.",
    ]
    assert "The choice is clear" in verdict_of(results(around(0.80, 0.05), around(0.795, 0.05))).reasons


@pytest.fixture(scope="module")
def raced(tmp_path_factory):
    folder = tmp_path_factory.mktemp("raced")
    spec = toy_spec(folder, data={"source": "digits", "tasks": 3}, protocol={"task_known": False}, search={})
    with in_process():
        printed = instaparam("sweep", spec, "--out", folder / "out").stdout
    return folder / "out", sweep.status(folder / "out"), printed


def test_a_spec_without_search_races_and_each_run_is_one_that_train_repeats(raced):
    out, status, _ = raced
    best = status.trials[status.best]
    assert (len(status.trials), best.seeds, [run.samples_per_task for run in best.runs]) == (
        30,
        3,
        [48, *[None] * 3],
    )
    for run in best.runs:
        settings = {"params": best.params, "seed": run.seed, "data.samples_per_task": run.samples_per_task}
        assert sweep.train(out / "spec.yaml", overrides=settings, quiet=True).validation == run.validation
    assert best.validation == best.runs[1].validation
    assert best.means["average_forgetting"] == fmean(
        run.validation.average_forgetting for run in best.runs[1:]
    )
    assert best.cpu_seconds == pytest.approx(sum(run.cpu_seconds for run in best.runs))


def test_every_output_agrees_on_the_best_its_means_and_its_ties(raced):
    out, status, printed = raced
    mean = status.trials[status.best].means["average_forgetting"]
    assert mean != status.trials[status.best].validation.average_forgetting
    assert status.tied
    page, table = words(sweep.report(out).read_text()), sweep.export(out, format="markdown", top=30)
    sure = next(line for line in printed.splitlines() if line.startswith("The choice is not sure"))
    for text in (printed, instaparam("status", out).stdout, page, table):
        assert f" {100 * mean:.2f}" in text
        assert sure in text or text is table
    assert [n for n in range(30) if f"| {n} (tie) |" in table] == sorted(status.tied)
    assert "first round, on 48 images a task" in page
    assert "PED-ANOVA, on 30 trials" in page

    origin = json.loads(sweep.export(out, format="json"))["origin"]
    assert (origin["trial"], origin["tied"], origin["validation"]["average_forgetting"]) == (
        status.best,
        status.tied,
        mean,
    )
    rows = list(csv.DictReader(io.StringIO(sweep.export(out, format="csv"))))
    assert (len(rows), float(rows[status.best]["average_forgetting"]), rows[status.best]["seeds"]) == (
        30,
        mean,
        "3",
    )
    assert status.study().trials[status.best].values[1] == mean

    sweep.sync(out)
    _, parent, trials = runs_of(out)
    assert (len(trials), trials[status.best].data.metrics["average_forgetting"]) == (30, mean)
    assert sure in parent.data.tags["mlflow.note.content"]
    assert [n for n, run in trials.items() if run.data.tags["tied"] == "true"] == sorted(status.tied)
    runs = mlflow_runs(out)[1]
    for number, own in trials.items():
        below = [run.data for run in runs if run.data.tags.get("mlflow.parentRunId") == own.info.run_id]
        assert len(below) == len(status.trials[number].runs)
        assert not any("average_forgetting" in run.metrics for run in below)


def test_the_winners_weights_are_kept_and_no_other_runs(raced, tmp_path, capsys):
    out, status, _ = raced
    names = Checkpoints(str(out / "checkpoints")).names()
    assert f"trial-{status.best}" in names <= {f"trial-{t.number}" for t in status.trials if t.seeds}
    sweep.export(out, tmp_path / "best.pt")
    assert "trained again" not in capsys.readouterr().err


def test_a_stored_sweep_keeps_its_pruner_when_the_spec_names_none(tmp_path):
    spec = toy_spec(tmp_path, search={"trials": 5})
    sweep_in_process(spec, tmp_path / "out", ["search.pruner=median"])
    resumed = sweep_in_process(spec, tmp_path / "out", ["search.trials=8"])
    assert (resumed.spec.search.pruner, resumed.raced, len(resumed.trials)) == ("median", False, 8)


def test_a_method_that_needs_the_whole_stream_is_told_what_to_set(tmp_path, monkeypatch):
    monkeypatch.setenv("TOY_LOG", str(tmp_path / "log"))
    spec, code = toy_spec(tmp_path, search={"trials": 6}), tmp_path / "toy_method.py"
    picky = "        assert self.stream_info.batches_per_task[0] > 9, 'too few'\n        self._log(task)"
    code.write_text(code.read_text().replace("        self._log(task)", picky))
    with pytest.raises(sweep.SweepError, match=r"(?s)too few \(at 40 images a task\).*search\.pruner=median"):
        sweep_in_process(spec, tmp_path / "out")
    assert "failed" not in sweep_in_process(spec, tmp_path / "out", ["search.pruner=median"]).states
    assert {line["seed"] for line in logged(tmp_path / "log")} == {0}
