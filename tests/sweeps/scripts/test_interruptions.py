"""What becomes of a script's run that is killed or stopped, or that meets a fault of the machine."""

import json
import shlex
import sys
from pathlib import Path

import pytest
import yaml

import sweep
from sweep import SweepError
from tests.commands import wait_until
from tests.sweeps.in_process import WorkerRunner, with_runner, without_mlflow
from tests.sweeps.scripts.test_scripts import has_ended

HEAD = """
import json, os, pathlib, signal, subprocess, sys, time
lr, seed, split, *others = sys.argv[1:]
def report(level):
    json.dump([[level], [level, level]], open(os.environ["INSTAPARAM_RESULT"], "w"))
def calls():
    return len(pathlib.Path(".calls").read_text())
with open(".calls", "a") as file:
    file.write("x")
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a script of these lines, and its spec. Sweeps run on one real worker."""

    def written(body, more="", **keys):
        Path("main.py").write_text(HEAD + body)
        command = f"{shlex.quote(sys.executable)} -IS main.py {{lr}} {{seed}} {{split}} {more}"
        spec = {"method": {"command": command}, "space": {"lr": [0.1]}, "search": {"sampler": "grid"}}
        Path("mine.yaml").write_text(
            yaml.safe_dump(spec | {"objective": {"maximize": "average_accuracy"}} | keys)
        )

    monkeypatch.chdir(tmp_path)
    with with_runner(WorkerRunner), without_mlflow():
        yield written


def swept(**options):
    return sweep.sweep("mine.yaml", out="out", quiet=True, **options)


def calls():
    return len(Path(".calls").read_text())


def accuracy(trial):
    return trial.means["average_accuracy"]


RESUMING = """
last = pathlib.Path(others[0], "last.json")
if not last.exists():
    level = 0.5 + 0.4 * float(others[1]) + 0.001 * (int(seed) % 7)
    last.write_text(json.dumps(level - 0.2 * (split == "test")))
report(json.loads(last.read_text()))
"""


def test_each_length_seed_and_split_has_a_folder_of_its_own(write):
    write(RESUMING, "{run_dir} {fraction}", space={"lr": {"low": 0.0, "high": 1.0}}, search={"budget": 4})
    runs = [run for trial in swept().trials for run in trial.runs]
    assert {(run.samples_per_task, round(run.validation.average_accuracy, 1)) for run in runs} == {
        (111, 0.5),
        (None, 0.9),
    }
    tested = sweep.confirm("out", top=1, seeds=2, quiet=True).trials[0]
    assert tested.test.average_accuracy.mean == pytest.approx(0.7015)
    assert len(list(Path("out/checkpoints").glob("*/*/last.json"))) == calls()

    trained = sweep.train("mine.yaml", quiet=True)
    assert (trained.validation.average_accuracy, trained.test.average_accuracy) == pytest.approx((0.9, 0.7))
    assert len(list(Path("sweeps/trained").glob("mine-*/*/last.json"))) == 2


def test_the_folder_is_kept_across_kills_which_do_not_count_while_the_script_gets_further(write):
    body = """
done = len(os.listdir(others[0]))
if done < 6:
    pathlib.Path(others[0], f"task-{done}").touch()
    signal.raise_signal(signal.SIGKILL)
report(0.1 * done)
"""
    write(body, "{run_dir}")
    assert (accuracy(swept().trials[0]), calls()) == (pytest.approx(0.6), 7)


@pytest.mark.parametrize("code", [0, 1])
def test_a_script_that_a_scheduler_stops_is_run_again_whatever_its_exit_code(write, code):
    """A scheduler signals all of the job's processes, and so the script's parent too."""
    body = f"""
signal.signal(signal.SIGTERM, lambda *_: (report(0.2), sys.exit({code})))
if calls() < 6:
    os.kill(os.getppid(), signal.SIGTERM)
    signal.raise_signal(signal.SIGTERM)
report(0.9)
"""
    write(body)
    assert (accuracy(swept().trials[0]), calls()) == (0.9, 6)


def test_a_script_that_always_stops_itself_fails_in_the_end(write):
    write("signal.raise_signal(signal.SIGTERM)")
    with pytest.raises(SweepError, match="was ended by signal 15"):
        swept()
    assert calls() == 21


@pytest.mark.parametrize("ending", ["report(0.5)", "sys.exit(1)", "os.kill(os.getppid(), signal.SIGKILL)"])
def test_even_a_daemon_ends_with_it(write, ending):
    body = """
if lr == "0.1":
    subprocess.run("sleep 600 & echo $! >> .pids", shell=True, start_new_session=True, env={})
    %s
report(0.5)
"""
    write(body % ending, space={"lr": [0.2, 0.1]})
    swept()
    pids = Path(".pids").read_text().split()
    wait_until(lambda: pids and all(has_ended(int(pid)) for pid in pids), timeout=20)


FULL_DISK = """
if lr == "0.5" and os.path.exists(".full"):
    pathlib.Path(others[0], "torn").touch()
    raise OSError(28, "No space left on device")
assert not os.listdir(others[0])
report(float("nan") if lr == "0.9" else 0.98 if lr == "0.5" else 0.58 + 0.001 * (int(seed) % 7))
"""


def test_a_failure_is_tried_again_in_an_empty_folder_and_a_divergence_is_not(write):
    write(FULL_DISK, "{run_dir}", space={"lr": [0.1, 0.5, 0.9]})
    Path(".full").touch()
    assert [trial.state for trial in swept().trials] == ["complete", "failed", "failed"]
    Path(".full").unlink()
    status = swept()
    assert ([trial.state for trial in status.trials], status.best) == (["complete", "complete", "failed"], 1)
    assert (swept().best, calls()) == (1, 4)


def test_in_a_race_that_has_spent_its_budget_the_trial_still_catches_up_with_the_finalists(write):
    search = {"budget": 6, "enqueue": {"lr": 0.5}}
    write(FULL_DISK, "{run_dir} {fraction}", space={"lr": {"low": 0.0, "high": 0.8}}, search=search)
    Path(".full").touch()
    assert swept().trials[1].state == "failed"
    Path(".full").unlink()
    status, before = swept(), calls()
    assert (status.best, accuracy(status.trials[1])) == (1, 0.98)
    assert (swept().best, calls()) == (1, before)


def test_a_transposed_matrix_stops_the_sweep_so_that_no_misread_trial_wins(write):
    """Where all is forgotten, the matrix reads the same either way."""
    matrices = {"0.1": [[0.9, 0.5], [0.5, 0.9]], "0.2": [[0.9, 0.85], [0.5, 0.9]]}
    body = f'json.dump({json.dumps(matrices)}[lr], open(os.environ["INSTAPARAM_RESULT"], "w"))'
    write(body, space={"lr": [0.1, 0.2]})
    for _ in range(2):
        with pytest.raises(SweepError, match="Transpose it"):
            swept()
