"""What a comparison trains, and what it does not train again."""

import json
import os
import signal
from collections import defaultdict
from statistics import fmean

import pytest

import sweep
from sweep.runner.training import JobRun
from sweep.store.directory import SweepDirectory
from tests.commands import instaparam, start, wait_until
from tests.sweeps.compare.comparisons import METHODS, compare_in_process, runs_in, table_of, toy_comparison
from tests.sweeps.in_process import in_process, with_runner, without_mlflow
from tests.sweeps.toy import logged


def folders(paths):
    return {path.parts[0] for path in paths}


def test_each_cell_is_its_sweeps_best_on_the_same_fresh_seeds(finished):
    cells = json.loads(instaparam("status", finished / "out", "--json").stdout)["cells"]
    assert [(cell["method"], cell["setting"]) for cell in cells] == [
        (m, s) for m in METHODS for s in ("M=2", "M=100")
    ]
    for cell in cells:
        own = sweep.status(cell["directory"])
        assert cell["params"] == own.trials[own.best].params
        tests = [
            sweep.train(
                own.directory / "spec.yaml", overrides={"params": cell["params"], "seed": seed}, quiet=True
            ).test
            for seed in (1, 2, 3)
        ]
        for name in ("average_accuracy", "average_forgetting", "task_incremental_accuracy"):
            assert cell["test"][name]["mean"] == fmean(getattr(test, name) for test in tests)


def test_a_method_that_no_setting_changes_is_run_once(finished):
    assert folders(runs_in(finished / "out")) == {"joint", "toy", "idle", "replay-m-2", "replay-m-100"}
    assert len(list(finished.glob("out/cells/*/runs/*.npz"))) == 5 * 3


@pytest.mark.parametrize("source", ["table.yaml", "out"])
def test_a_finished_comparison_starts_no_runner(copy, source):
    before = table_of(sweep.status(copy / "out"))
    with with_runner(pytest.fail), without_mlflow():
        assert table_of(sweep.compare(copy / source, out=copy / "out", quiet=True)) == before


def test_only_what_is_new_is_trained(copy):
    before = runs_in(copy / "out")
    (copy / "other.py").write_text("from instaparam_core import BackboneLearner as Other\n")
    renamed = {"ours" if label == "toy" else label: entry for label, entry in METHODS.items()}
    settings = {"small": {"params.buffer_size": 2}, "M=50": {"params.buffer_size": 50}}
    spec = toy_comparison(copy, methods={"other": "other:Other"} | renamed, settings=settings)
    assert {cell.state for cell in compare_in_process(spec, copy / "out").cells} == {"complete"}
    after = runs_in(copy / "out")
    assert before.items() <= after.items()
    assert folders(after.keys() - before.keys()) == {"other", "replay-m-50"}

    assert compare_in_process(spec, copy / "out", seeds=4).seeds == 4
    added = runs_in(copy / "out").items() - after.items()
    assert [json.loads(run)["config"]["seed"] for _, run in added] == [4] * 6


def test_a_budget_can_grow_but_not_shrink(copy):
    grown = compare_in_process(copy / "out", trials=4)
    assert {cell.method: cell.trials for cell in grown.cells} == {
        "joint": 4,
        "toy": 4,
        "idle": 1,
        "replay": 4,
    }
    with pytest.raises(sweep.InputError, match="was tuned with trials: 4"):
        compare_in_process(copy / "table.yaml", copy / "out")


def test_a_new_budget_column_takes_no_other_columns_sweep(tmp_path):
    def compared(*budgets):
        settings = {f"{trials} runs": {"search.trials": trials} for trials in budgets}
        spec = toy_comparison(tmp_path, methods=["joint"], settings=settings, seeds=2)
        return {cell.trials: cell.directory for cell in compare_in_process(spec, tmp_path / "out").cells}

    first = compared(2)
    assert first.items() < compared(1, 3, 2).items()


def test_a_run_that_several_cells_want_is_trained_once(tmp_path, monkeypatch):
    trained, begin = [], JobRun.__init__
    monkeypatch.setattr(
        JobRun, "__init__", lambda run, job, *rest: trained.append(job.name) or begin(run, job, *rest)
    )
    settings = {f"{trials} runs": {"search.trials": trials} for trials in (1, 2, 3)}
    spec = toy_comparison(tmp_path, methods=["joint"], settings=settings, seeds=2)
    cells = compare_in_process(spec, tmp_path / "out").cells
    stored = [path.stem for path in runs_in(tmp_path / "out")]
    assert sorted(trained) == sorted(set(stored))
    assert len(stored) > len(trained) + 3
    for cell in cells:
        assert sweep.status(cell.directory).trials[0].state == cell.state == "complete"
    monkeypatch.setattr("sweep.commands.train.build_trainer", pytest.fail)
    sweep.export(cells[1].directory, tmp_path / "winner.pt")


def test_a_copied_run_keeps_the_start_that_mlflow_knows_it_by(tmp_path, monkeypatch):
    """With another start, the mirror would delete the run that was waiting, and make a new one."""
    starts, write = defaultdict(set), SweepDirectory.write_run

    def noting(directory, run):
        starts[directory.path, run.name].add(run.created_at)
        assert run.ended_at is None or run.ended_at >= run.created_at
        write(directory, run)

    monkeypatch.setattr(SweepDirectory, "write_run", noting)
    settings = {f"{trials} runs": {"search.trials": trials} for trials in (1, 2)}
    compare_in_process(
        toy_comparison(tmp_path, methods=["joint"], settings=settings, seeds=2), tmp_path / "out"
    )
    assert len(starts) > len({name for _, name in starts})
    assert set(map(len, starts.values())) == {1}


def test_unequal_budgets_are_named_in_the_table(copy):
    assert "equal budgets" not in sweep.export(copy / "out")
    with in_process():
        sweep.sweep(copy / "out/cells/toy", trials=4, quiet=True)
    assert "were not tuned on equal budgets" in sweep.export(copy / "out")


def test_cells_that_share_code_resume_from_a_moved_directory_and_changed_code_is_tuned_afresh(tmp_path):
    (folder := tmp_path / "code").mkdir()
    (folder / "shared_part.py").write_text("from instaparam_core import BackboneLearner as Base\n")
    (folder / "plain_one.py").write_text("from shared_part import Base as Plain\n")
    (folder / "varied_one.py").write_text("import plain_one\nclass Varied(plain_one.Plain): pass\n")
    methods = {"varied": "varied_one:Varied", "plain": "plain_one:Plain"}
    spec = toy_comparison(folder, methods=methods, settings={}, search={"trials": 1}, seeds=2)
    compare_in_process(spec, tmp_path / "first")
    moved = (tmp_path / "first").rename(tmp_path / "moved")
    before = runs_in(moved)
    assert start("compare", moved, log=tmp_path / "output", within=in_process).wait() == 0
    compare_in_process(moved)
    assert runs_in(moved) == before
    assert len(sweep.export(moved / "cells/varied", tmp_path / "export/best.yaml")) == 1 + 3

    (folder / "varied_one.py").write_text("from plain_one import Plain as Varied\n")
    compare_in_process(spec, moved)
    assert folders(path for path, _ in runs_in(moved).items() - before.items()) == {"varied-2"}


def test_a_lost_manifest_costs_no_run(copy):
    before = runs_in(copy / "out"), table_of(sweep.status(copy / "out"))
    sweep.export(copy / "out", copy / "out/table.md")
    (copy / "out/comparison.json").unlink()
    table = table_of(compare_in_process(copy / "table.yaml", copy / "out"))
    assert (runs_in(copy / "out"), table) == before


@pytest.mark.parametrize("pruner", ["race", "none"])
def test_a_budget_in_cpu_time_buys_a_cheap_method_more_trials(tmp_path, monkeypatch, pruner):
    step = JobRun.step

    def at_a_set_price(run):
        progress, spec = step(run), run._job.run
        share = spec.data.samples_per_task / 120 * len(progress.measurements.validation) / 2
        progress.measurements.cpu_seconds = share * (1 + spec.params["seconds_a_task"] * 2e9)
        return progress

    monkeypatch.setattr(JobRun, "step", at_a_set_price)
    methods = {"cheap": METHODS["toy"], "dear": METHODS["toy"] | {"params": {"seconds_a_task": 1e-9}}}
    search = {"cpu_budget_seconds": 18, "pruner": pruner}
    spec = toy_comparison(tmp_path, methods=methods, params={}, settings={}, search=search)
    cheap, dear = compare_in_process(spec, tmp_path / "out").cells
    assert cheap.trials > 2 * dear.trials > 2
    assert [cell.search_cpu_seconds for cell in (cheap, dear)] == pytest.approx([18, 18], abs=3)
    before = runs_in(tmp_path / "out")
    compare_in_process(spec, tmp_path / "out")
    assert runs_in(tmp_path / "out") == before


def test_a_failed_cell_does_not_stop_the_others_and_runs_once_it_is_mended(tmp_path):
    broken = "from toy_method import Toy\nclass Mine(Toy):\n    def observe(self, x, y): return 1 / 0\n"
    (tmp_path / "mended.py").write_text(broken)
    methods = {"mine": {"method": "mended:Mine", "space": {"lr": [0.1, 0.2, 0.3]}}, "joint": None}
    spec = toy_comparison(tmp_path, methods=methods, settings={})
    with in_process():
        done = instaparam("compare", spec, "--out", tmp_path / "out")
    assert "Warning: mine failed" in done.stdout
    mine, joint = sweep.status(tmp_path / "out").cells
    assert (mine.state, mine.test, joint.state) == ("failed", None, "complete")
    assert "ZeroDivisionError" in mine.error
    assert "| mine | failed | failed |" in sweep.export(tmp_path / "out")
    spec = toy_comparison(tmp_path, methods={"mine": methods["mine"]}, params={}, settings={})
    with pytest.raises(sweep.SweepError, match="Every method failed"):
        compare_in_process(spec, tmp_path / "out")

    (tmp_path / "mended.py").write_text("from toy_method import Toy as Mine\n")
    assert [cell.state for cell in compare_in_process(spec, tmp_path / "out").cells] == ["complete"]


def test_confirming_a_cell_by_hand_leaves_the_table_as_it_is(copy):
    before = table_of(sweep.status(copy / "out"))
    with in_process():
        sweep.confirm(copy / "out/cells/toy", seeds=2, overrides=["protocol.task_known=true"], quiet=True)
    assert table_of(sweep.status(copy / "out")) == before == table_of(compare_in_process(copy / "out"))


def test_a_backbone_beside_the_spec_travels_with_its_cell(tmp_path):
    (tmp_path / "own_net.py").write_text("import torch\ndef flat(info): return torch.nn.Flatten()\n")
    spec = toy_comparison(tmp_path, methods=["slda"], params={"backbone": "own_net:flat"}, settings={})
    [cell] = compare_in_process(spec, tmp_path / "out").cells
    assert [file.name for file in cell.directory.glob("*.py")] == ["own_net.py"]
    sweep.export(cell.directory, tmp_path / "elsewhere/winner.pt")
    assert (tmp_path / "elsewhere/own_net.py").exists()
    assert isinstance(sweep.load_model(tmp_path / "elsewhere/winner.pt").predict([[[0] * 8] * 8])[0], str)


def test_test_scores_cover_every_evaluation(tmp_path):
    protocol = {"task_known": False, "evaluate_every": 2, "forward_transfer": True}
    spec = toy_comparison(tmp_path, methods=["finetune"], protocol=protocol, settings={}, seeds=2)
    [cell] = compare_in_process(spec, tmp_path / "out", trials=1).cells
    runs = [sweep.train(cell.directory / "spec.yaml", overrides={"seed": s}, quiet=True).test for s in (1, 2)]
    for name in ("anytime_accuracy", "worst_case_accuracy", "forward_transfer"):
        assert getattr(cell.test, name).mean == fmean(getattr(run, name) for run in runs)


def test_a_dry_run_estimates_each_sweep_and_writes_nothing(tmp_path, copy):
    lines = instaparam("compare", toy_comparison(tmp_path), "--out", tmp_path / "new", "--dry-run").stdout
    assert "4 methods in 2 settings, from 5 sweeps, tested on 3 fresh seeds" in lines
    assert " at a time: about " in lines
    assert not (tmp_path / "new").exists()
    assert "about 0 s" in instaparam("compare", copy / "out", "--dry-run").stdout


def test_a_sweep_and_a_comparison_are_not_taken_for_each_other(finished):
    assert "`instaparam compare` runs" in instaparam("sweep", "baselines", expect=2).stderr
    for verb in ("sweep", "confirm"):
        assert "is a comparison" in instaparam(verb, finished / "out", expect=2).stderr
    refused = instaparam("compare", "baselines", "--out", finished / "out/cells/toy", expect=2)
    assert "is not a comparison directory" in refused.stderr


@pytest.mark.parametrize(
    "kills", [pytest.param(1, marks=pytest.mark.system), pytest.param(2, marks=pytest.mark.soak)]
)
def test_killed_on_ray_and_resumed_it_gives_the_table_of_an_unbroken_one(finished, tmp_path, kills):
    arguments = ["compare", toy_comparison(tmp_path), "--out", tmp_path / "out"]
    env, cells = {"TOY_LOG": str(tmp_path / "log")}, tmp_path / "out/cells"
    moments = (lambda: len(logged(tmp_path / "log")) > 3, lambda: list(cells.glob("replay*/runs/*.npz")))
    for reached in moments[-kills:]:
        process = start(*arguments, log=tmp_path / "output", env=env)
        wait_until(reached)
        os.killpg(process.pid, signal.SIGKILL)
        assert process.wait() == -signal.SIGKILL
        assert "To resume: instaparam compare" in instaparam("status", tmp_path / "out").stdout
    assert start(*arguments, log=tmp_path / "output", env=env).wait(300) == 0
    assert table_of(sweep.status(tmp_path / "out")) == table_of(sweep.status(finished / "out"))
