from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

import sweep
from instaparam_core.measurements import Measurements
from sweep.results import Results
from sweep.runner.jobs import Progress, with_progress
from sweep.runner.training import JobRun
from sweep.schedule.schedule import Schedule
from sweep.store.checkpoints import Checkpoints
from tests.core.builders import digits
from tests.sweeps.in_process import in_process
from tests.sweeps.records import run_record, trial_of
from tests.sweeps.reports.fabricated import matrix
from tests.sweeps.search.quick import quick_spec
from tests.sweeps.search.scripted import queue_of, race, unstarted
from tests.sweeps.toy import logged, sweep_in_process, toy_spec

GRID = {"sampler": "grid", "pruner": "none"}


def test_a_trial_that_diverges_fails_once_and_never_wins(tmp_path, monkeypatch):
    monkeypatch.setenv("TOY_LOG", str(tmp_path / "log"))
    spec = quick_spec(tmp_path, params={"fault": "nan"}, space={"fault": ["idle"]}, search=GRID)
    for _ in range(2):
        sweep_in_process(spec, tmp_path / "out")
    status = sweep.status(tmp_path / "out")
    failed = status.trials[0]
    assert (failed.state, failed.error) == ("failed", "the loss became nan in batch 1 of task 2")
    assert (failed.validation, len(failed.partial_matrix), status.best) == (None, 1, 1)
    assert [line["task"] for line in logged(tmp_path / "log") if line["params"]["fault"] == "nan"] == [0, 1]


def test_the_sweep_stops_when_its_first_trials_fail_for_one_reason(tmp_path):
    with pytest.raises(
        sweep.SweepError, match=r"first 3 trials all failed .* the toy was told to fail"
    ) as stop:
        sweep_in_process(quick_spec(tmp_path, params={"fault": "raise"}), tmp_path / "out")
    assert "in begin_task" in str(stop.value)
    assert len(sweep.status(tmp_path / "out").trials) == 3


def test_failures_after_a_success_do_not_stop_the_sweep(tmp_path):
    spec = quick_spec(tmp_path, space={"fault": ["raise"], "lr": [0.1, 0.2, 0.3, 0.4]}, search=GRID)
    assert [t.state for t in sweep_in_process(spec, tmp_path / "out").trials.values()] == ["complete"] + [
        "failed"
    ] * 4


def test_only_the_best_and_the_pareto_front_keep_their_checkpoints(tmp_path):
    results = sweep_in_process(quick_spec(tmp_path, search={"trials": 12}), tmp_path / "out")
    front = results.standings.pareto_front | {results.standings.best}
    assert front < results.complete.keys()
    assert Checkpoints(str(tmp_path / "out" / "checkpoints")).names() == {
        results.trials[number].main_run.name for number in front
    }


def test_no_trial_starts_once_the_time_is_spent(tmp_path):
    spec = quick_spec(tmp_path, search={"trials": 50, "time_budget_seconds": 1e-6})
    first, *others = sweep_in_process(spec, tmp_path / "out").runs
    assert (first.state, first.short_length, {run.state for run in others}) == ("complete", None, {"waiting"})


def test_tune_tasks_shows_a_sweep_only_the_first_tasks(tmp_path):
    spec = toy_spec(tmp_path, protocol={"tune_tasks": 2}, search={"trials": 1})
    results = sweep_in_process(spec, tmp_path / "out")
    assert results.manifest.task_classes == [["0", "1"], ["2", "3"]]
    assert len(results.trials[0].scores.accuracy_matrix) == 2
    assert len(sweep.train(spec, quiet=True).test.accuracy_matrix) == 5


def test_a_sweep_is_the_same_when_the_test_labels_are_scrambled(tmp_path):
    data, outcomes = digits(), []
    for name, labels in [
        ("true", data.y_test),
        ("scrambled", np.random.RandomState(0).permutation(data.y_test)),
    ]:
        np.savez(
            tmp_path / name, x_train=data.x_train, y_train=data.y_train, x_test=data.x_test, y_test=labels
        )
        search = {"trials": 8}
        spec = toy_spec(
            tmp_path, data={"source": "npz", "path": f"{name}.npz", "samples_per_task": 60}, search=search
        )
        sweep_in_process(spec, tmp_path / name)
        status = sweep.status(tmp_path / name)
        trials = [
            (t.params, t.state, t.validation, [run.validation for run in t.runs]) for t in status.trials
        ]
        outcomes.append((status.best, trials, sweep.train(spec, quiet=True).test.average_accuracy))
    assert outcomes[0][:2] == outcomes[1][:2]
    assert outcomes[0][2] > 0.9 > 0.7 > outcomes[1][2]


def test_trials_that_diverged_are_run_again_once_the_methods_code_has_changed(tmp_path):
    spec, code = quick_spec(tmp_path, search={"trials": 2}), tmp_path / "toy_method.py"
    assert {t.state for t in sweep_in_process(spec, tmp_path / "out").trials.values()} == {"complete"}
    results = Results.read(tmp_path / "out")
    results.directory.write_run(
        results.trials[0].main_run.changed(state="failed", error="NaN", diverged=True)
    )
    assert sweep_in_process(spec, tmp_path / "out").trials[0].state == "failed"

    code.write_text(code.read_text() + "# fixed\n")
    fixed = sweep_in_process(spec, tmp_path / "out")
    assert (fixed.trials[0].error, fixed.trials[0].scores) == (None, results.trials[0].scores)
    assert fixed.trials[1] == results.trials[1]


def test_early_failures_do_not_stop_a_sweep_whose_first_trial_is_still_at_work():
    schedule = Schedule([queue_of(unstarted("search={trials: 5, pruner: none}"))])
    first, *others = (schedule.next_job() for _ in range(5))
    assert [schedule.record(job, Progress(error="the loss became nan")) for job in others] == [False] * 4
    with pytest.raises(sweep.SweepError, match="all failed for one reason"):
        schedule.record(first, Progress(error="the loss became inf"))


def test_a_secret_in_a_methods_error_is_not_stored(tmp_path):
    trial = sweep_in_process(quick_spec(tmp_path, search={"trials": 1}), tmp_path / "out").trials[0]
    message = "cannot reach https://me:hunter2@host/data"
    assert (
        "hunter2"
        not in with_progress(trial.main_run, Progress(error=message, traceback=message)).model_dump_json()
    )


def test_a_trial_whose_record_was_deleted_finds_its_runs_again(tmp_path, monkeypatch):
    spec = quick_spec(tmp_path, search={"trials": 8})
    before = sweep_in_process(spec, tmp_path / "out")
    (before.directory.trials / f"trial-{before.winner:04}.json").unlink()
    monkeypatch.setattr(JobRun, "step", pytest.fail)
    after = sweep_in_process(spec, tmp_path / "out")
    assert after.trials[before.winner].runs == before.trials[before.winner].runs


def test_only_a_run_whose_weights_could_be_exported_is_saved_at_its_end(tmp_path, monkeypatch):
    saved = []
    monkeypatch.setattr(Checkpoints, "save", lambda _, name, owner, state: saved.append(name))
    spec = {"data": {"source": "digits", "tasks": 2}, "method": "slda", "search": {"budget": 8}}
    with in_process():
        sweep.sweep(spec, out=tmp_path / "out", quiet=True)
    results = Results.read(tmp_path / "out")
    full = {run.name: run.seed for run in results.runs if not run.short_length}
    assert len(saved) < len(results.runs)
    assert set(saved) == {name for name, seed in full.items() if seed == results.spec.seed}


def test_a_run_whose_record_was_deleted_is_the_only_one_to_be_made_again(tmp_path):
    spec = quick_spec(tmp_path, search={"trials": 8})
    before = sweep_in_process(spec, tmp_path / "out")
    lost = before.trials[before.winner].runs[-1]
    (before.directory.runs / f"{lost.name}.json").unlink()
    [again] = [run for run in sweep_in_process(spec, tmp_path / "out").runs if run not in before.runs]
    assert (again.name, again.scores) == (lost.name, lost.scores)


def test_a_kill_just_after_a_failure_does_not_hold_up_the_race():
    begun = race(unstarted("search.trials=8"), stop_after=0)
    first, *others = begun.trials[0].runs
    failed = replace(begun.trials[0], runs=(first.changed(state="failed", error="nan"), *others))
    sweep = race(replace(begun, trials={0: failed}))
    assert (len(sweep.trials), sweep.unfinished, sweep.trials[0].state) == (8, 0, "failed")


def test_a_deleted_trial_of_a_used_up_space_is_the_only_one_to_come_back(tmp_path):
    spec = quick_spec(tmp_path, space={"lr": [0.01, 0.02, 0.03]}, search={"trials": 8, "pruner": "none"})
    before = sweep_in_process(spec, tmp_path / "out")
    (before.directory.trials / "trial-0001.json").unlink()
    assert sweep_in_process(spec, tmp_path / "out").runs == before.runs


def test_deleting_a_failed_trial_has_it_tried_again_and_confirm_waits_for_trial_0(tmp_path):
    spec = quick_spec(tmp_path, search={"trials": 2, "pruner": "none"})
    before = sweep_in_process(spec, tmp_path / "out")
    before.directory.write_run(before.trials[0].main_run.changed(state="failed", error="no memory"))
    (before.directory.trials / "trial-0000.json").unlink()
    with pytest.raises(sweep.SweepError, match="The record of trial 0 is missing"):
        sweep.confirm(tmp_path / "out", quiet=True)
    assert sweep_in_process(spec, tmp_path / "out").trials[0].scores == before.trials[0].scores


def test_a_complete_trial_stays_complete_if_a_later_race_has_failed_its_short_run():
    full = run_record(matrix(0.8, 0.0)).changed(ended_at=1)
    short = run_record([], state="failed", error="it diverged", short_length=20)
    assert [trial_of(full, short.changed(created_at=at)).state for at in (0, 2)] == ["failed", "complete"]


def test_resuming_leaves_a_users_file_alone_that_has_the_name_of_an_old_record(tmp_path):
    spec = quick_spec(tmp_path, search={"trials": 1})
    sweep_in_process(spec, tmp_path / "out")
    (tmp_path / "out/confirmation.json").write_text("mine")
    sweep_in_process(spec, tmp_path / "out")
    assert (tmp_path / "out/confirmation.json").read_text() == "mine"


def test_rows_that_come_again_after_a_restart_are_not_judged_again():
    queue = queue_of(unstarted("search.pruner=median"))
    job, rows = Schedule([queue]).next_job(), matrix(0.9, 0.0)[:1]
    with mock.patch.object(queue._searcher, "stops", side_effect=[False, True]):
        assert [queue.record(job, Progress(measurements=Measurements(validation=rows))) for _ in "12"] == [
            True
        ] * 2
