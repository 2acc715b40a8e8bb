"""Real processes are stopped or starved, and the sweep must end as an unbroken one does."""

import os
import shutil
import signal
import subprocess
import time
from contextlib import suppress

import psutil
import pytest

import sweep
from instaparam_core.methods.replay import Replay
from sweep.results import Results
from tests.commands import instaparam, start, wait_until
from tests.sweeps.in_process import in_process, without_ray
from tests.sweeps.toy import assert_whole, mlflow_runs, sweep_in_process

pytestmark = [pytest.mark.system, pytest.mark.usefixtures("quick_pictures")]


def test_a_sweep_outlasts_ctrl_c_a_move_a_killed_worker_and_sigterm(make_sweep):
    running = make_sweep()

    def stop(driver, send, sent):
        assert "running" in {trial.state for trial in sweep.status(running.out).trials}
        assert "in use" in instaparam("sweep", running.spec, "--out", running.out, expect=2).stderr
        family = psutil.Process(driver.pid).children(recursive=True)
        send(driver.pid, sent)
        assert driver.wait() == 128 + sent
        assert not [process for process in family if process.is_running() and process.status() != "zombie"]
        assert "Traceback" not in running.output()
        assert {trial.state for trial in sweep.status(running.out).trials} == {"complete", "waiting"}
        assert "RUNNING" not in {run.info.status for run in mlflow_runs(running.out)[1]}

    driver = running.start()
    held = running.wait_at_gate()
    stop(driver, os.killpg, signal.SIGINT)  # a terminal sends Ctrl-C to the whole group

    running.out = running.spec = running.out.rename(running.folder / "moved")
    (running.folder / "toy_method.py").unlink()
    driver = running.start()
    wait_until(lambda: running.tasks_begun(held["params"]) == [0, 1, 2, 2])
    os.kill(running.log()[-1]["pid"], signal.SIGKILL)
    wait_until(lambda: running.tasks_begun(held["params"]) == [0, 1, 2, 2, 2])
    os.kill(running.log()[-1]["worker"], signal.SIGKILL)
    wait_until(lambda: running.tasks_begun(held["params"]) == [0, 1, 2, 2, 2, 2])
    stop(driver, os.kill, signal.SIGTERM)  # Slurm's warning of the time limit goes to the driver alone

    running.open_gate()
    running.finish_in_process()
    assert running.tasks_begun(running.finished()[0].params) == [0, 1, 2, 3, 4]
    assert running.tasks_begun(held["params"]) == [0, 1, 2, 2, 2, 2, 2, 3, 4]
    assert_whole(running.out, 3)


def test_sigterm_for_a_whole_job_stops_it_in_order_whichever_process_has_it_first(make_sweep):
    """As from `scancel`, a preemption or systemd. A run's process must still take it, as users expect."""
    running = make_sweep()
    driver = running.start()
    held = running.wait_at_gate()
    family = psutil.Process(driver.pid).children(recursive=True)
    [raylet] = (process for process in family if process.name() == "raylet")
    raylet.terminate()
    os.kill(held["pid"], signal.SIGTERM)
    wait_until(lambda: driver.poll() is not None or running.tasks_begun(held["params"]) == [0, 1, 2, 2])
    for process in family:
        with suppress(psutil.NoSuchProcess):
            process.terminate()
    driver.terminate()
    assert driver.wait() == 128 + signal.SIGTERM
    assert "died" not in running.output()
    assert not running.survivors()
    assert [trial.state for trial in sweep.status(running.out).trials] == ["complete", "waiting"]
    assert {run.info.status for run in mlflow_runs(running.out)[1]} == {"FINISHED", "KILLED"}


def test_torn_files_cost_no_finished_trial(make_sweep):
    running = make_sweep()
    driver = running.start()
    held = running.wait_at_gate()
    driver.kill()
    driver.wait()
    for file in [running.out / "study.journal", *(running.out / "checkpoints").iterdir()]:
        file.write_bytes(file.read_bytes()[:-40])
    wait_until(lambda: not psutil.pid_exists(held["pid"]) or psutil.Process(held["pid"]).status() == "zombie")
    running.open_gate()
    running.finish_in_process()
    assert running.tasks_begun(running.finished()[0].params) == [0, 1, 2, 3, 4]
    assert running.tasks_begun(held["params"]) == [0, 1, 2, 0, 1, 2, 3, 4]
    assert_whole(running.out, 3)


@pytest.fixture
def small_disk(tmp_path):
    if os.geteuid() and not os.environ.get("CI"):
        pytest.skip("mounting needs root")
    (disk := tmp_path / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", disk], check=True)
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk_stops_the_sweep_and_it_resumes_once_there_is_room(make_sweep, small_disk):
    running = make_sweep(out=small_disk / "out")
    driver = running.start()
    running.wait_at_gate()
    with suppress(OSError), (small_disk / "filler").open("wb", buffering=0) as filler:
        while True:
            filler.write(bytes(4096))
    assert shutil.disk_usage(small_disk).free < 2**20
    running.open_gate()
    assert driver.wait() == 1
    assert "No space left on device" in running.output()
    assert "run the same command again" in running.output()
    assert "Traceback" not in running.output()
    assert not running.survivors()

    (small_disk / "filler").unlink()
    running.finish_in_process()
    assert running.tasks_begun(running.finished()[0].params) == [0, 1, 2, 3, 4]
    assert_whole(running.out, 3)


def test_a_race_whose_driver_is_killed_ends_as_an_unbroken_one(make_sweep, tmp_path):
    running = make_sweep(search={"trials": 8, "max_concurrent": 1})
    running.open_gate()
    driver = running.start(within=without_ray)
    wait_until(lambda: len({str(line["params"]) for line in running.log()}) >= 5)
    driver.kill()
    driver.wait()
    killed_at = time.time()
    before, orphans = {line["worker"] for line in running.log()}, set(running.survivors())
    assert running.start().wait() == 0
    assert set(running.survivors()) <= orphans
    workers = {line["worker"] for line in running.log()} - before
    resumed, unbroken = Results.read(running.out), sweep_in_process(running.spec, tmp_path / "unbroken")
    assert resumed.winner == unbroken.winner
    for trials in zip(resumed.trials.values(), unbroken.trials.values(), strict=True):
        ours, theirs = ({(run.label, str(run.scores)) for run in trial.runs} for trial in trials)
        assert ours == theirs
    runs = mlflow_runs(running.out)[1]
    assert len(runs) == 1 + sum(1 + len(trial.runs) for trial in resumed.trials.values())
    assert "RUNNING" not in {run.info.status for run in runs}
    # The second launch went through all three rungs, and kept its one worker between them.
    later = [run for run in resumed.runs if run.ended_at > killed_at]
    assert {(run.short_length, run.seed) for run in later} == {(40, 0), (None, 0), (None, 10_000)}
    assert len(workers) == 1


def test_a_run_whose_driver_is_killed_inside_a_task_goes_on_from_there(tmp_path, monkeypatch):
    spec, out = tmp_path / "spec.yaml", tmp_path / "out"
    spec.write_text(
        "{data: {source: digits, tasks: 2}, protocol: {batch_size: 2}, method: replay, space: {}}"
    )
    sized = ["--set", "params={backbone: mlp, width: 8}", "--trials", 1, "--set", "search.pruner=none"]
    env = {"INSTAPARAM_CHECKPOINT_SECONDS": "0"}
    driver = start("sweep", spec, "--out", out, *sized, log=tmp_path / "output", env=env)
    wait_until(lambda: list(out.glob("checkpoints/*.inside.checkpoint")) or driver.poll() is not None)
    family = psutil.Process(driver.pid).children(recursive=True)
    driver.kill()
    wait_until(lambda: not [each for each in family if "Trainable" in _command_of(each)])

    batches, observe = [], Replay.observe
    monkeypatch.setattr(Replay, "observe", lambda own, x, y: batches.append(own.task) or observe(own, x, y))
    with in_process():
        [resumed] = sweep.sweep(out, quiet=True).trials
        after_the_kill, batches[:] = batches.count(0), []
        [unbroken] = sweep.sweep(out / "spec.yaml", out=tmp_path / "unbroken", quiet=True).trials
    assert 0 < after_the_kill < batches.count(0)
    assert resumed.validation == unbroken.validation


def _command_of(process):
    with suppress(psutil.Error):
        return "".join(process.cmdline())
    return ""
