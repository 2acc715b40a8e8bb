"""Real processes are stopped or starved, and the sweep must end as an unbroken one does."""

import os
import random
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from unittest import mock

import psutil
import pytest

import sweep
from sweep.results import Results
from tests.commands import instaparam, start, wait_until
from tests.sweeps.in_process import without_ray
from tests.sweeps.toy import assert_whole, logged, mlflow_runs, sweep_in_process, toy_spec


class Sweep:
    """A toy sweep whose trials, but for trial 0, wait before their third task until the gate is opened."""

    def __init__(self, folder, out=None, **spec):
        self.folder, self.out = folder, out or folder / "out"
        self.spec = toy_spec(
            folder, **{"search": {"trials": 3, "pruner": "none", "max_concurrent": 1}} | spec
        )
        self.env = {"TOY_LOG": str(folder / "log"), "TOY_GATE": str(folder / "gate")}
        self.processes = []
        (folder / "gate").touch()

    def start(self):
        self.processes.append(
            start("sweep", self.spec, "--out", self.out, log=self.folder / "output", env=self.env)
        )
        return self.processes[-1]

    def finish_in_process(self):
        """What a resumed sweep does with the files that it finds is up to the driver, and not to Ray."""
        with without_ray(), mock.patch.dict(os.environ, self.env):
            instaparam("sweep", self.spec, "--out", self.out)

    def wait_at_gate(self):
        """The log line of a trial that is held up, once trial 0 has finished."""
        wait_until(lambda: self.finished())
        return wait_until(lambda: [e for e in self.log() if e["task"] == 2 and e["params"]["lr"] != 0.01])[0]

    def open_gate(self):
        (self.folder / "gate").unlink()

    def log(self):
        return logged(self.folder / "log")

    def tasks_begun(self, params):
        return [line["task"] for line in self.log() if line["params"] == params]

    def finished(self):
        trials = sweep.status(self.out).trials if (self.out / "sweep.json").exists() else []
        return [trial for trial in trials if trial.state == "complete"]

    def output(self):
        return (self.folder / "output").read_text()

    def survivors(self):
        """Every process that a launch started has the launch's environment, whoever its parent is now."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.pid != os.getpid() and process.environ().get("TOY_LOG") == self.env["TOY_LOG"]:
                    found.append(process)
        return found


@pytest.fixture
def make_sweep(tmp_path):
    made = []
    yield lambda **settings: made.append(Sweep(tmp_path, **settings)) or made[-1]
    for process in [process for running in made for process in running.survivors()]:
        with suppress(psutil.Error):
            process.kill()


@pytest.mark.system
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
    stop(driver, os.kill, signal.SIGTERM)  # a scheduler sends it to the driver alone

    running.open_gate()
    running.finish_in_process()
    assert running.tasks_begun(running.finished()[0].params) == [0, 1, 2, 3, 4]
    assert running.tasks_begun(held["params"]) == [0, 1, 2, 2, 2, 2, 2, 3, 4]
    assert_whole(running.out, 3)


@pytest.mark.system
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
    orphans = set(running.survivors())  # of the kill
    assert running.start().wait() == 0
    assert set(running.survivors()) <= orphans
    assert running.tasks_begun(running.finished()[0].params) == [0, 1, 2, 3, 4]
    assert running.tasks_begun(held["params"]) == [0, 1, 2, 0, 1, 2, 3, 4]
    assert_whole(running.out, 3)


@pytest.mark.soak
def test_the_driver_is_killed_twenty_times(make_sweep):
    trials, moments = 60, random.Random(0)
    running = make_sweep(params={"seconds_a_task": 0.2}, search={"trials": trials, "pruner": "none"})
    running.open_gate()
    begun_when_finished = {}
    for kill in range(20):
        lines = len(running.log())
        driver = running.start()
        # Most kills fall while trials run. The others fall as the directory, Ray and MLflow are being set up.
        if kill % 4:
            wait_until(lambda lines=lines: len(running.log()) > lines)
        else:
            wait_until(
                lambda driver=driver: psutil.Process(driver.pid).children() or driver.poll() is not None
            )
        time.sleep(moments.uniform(0, 2))
        assert driver.poll() is None, running.output()
        driver.kill()
        driver.wait()
        for trial in running.finished():
            begun_when_finished.setdefault(trial.number, running.tasks_begun(trial.params))

    assert running.start().wait() == 0
    finished = running.finished()
    assert begun_when_finished
    assert {n: running.tasks_begun(finished[n].params) for n in begun_when_finished} == begun_when_finished
    assert_whole(running.out, trials)


@pytest.fixture
def small_disk(tmp_path):
    if os.geteuid() and not os.environ.get("CI"):
        pytest.skip("mounting needs root")
    (disk := tmp_path / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", disk], check=True)
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.system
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


@pytest.mark.system
def test_a_race_whose_driver_is_killed_ends_as_an_unbroken_one(make_sweep, tmp_path):
    running = make_sweep(search={"trials": 8})
    running.open_gate()
    driver = running.start()
    wait_until(lambda: len({str(line["params"]) for line in running.log()}) >= 5)
    driver.kill()
    driver.wait()
    assert running.start().wait() == 0
    resumed, unbroken = Results.read(running.out), sweep_in_process(running.spec, tmp_path / "unbroken")
    assert resumed.winner == unbroken.winner
    for trials in zip(resumed.trials.values(), unbroken.trials.values(), strict=True):
        ours, theirs = ({(run.label, str(run.scores)) for run in trial.runs} for trial in trials)
        assert ours == theirs
    runs = mlflow_runs(running.out)[1]
    assert len(runs) == 1 + sum(1 + len(trial.runs) for trial in resumed.trials.values())
    assert "RUNNING" not in {run.info.status for run in runs}
    assert (
        len({line["worker"] for line in running.log()} - {os.getppid()}) <= 2 * os.cpu_count()
    )  # none per round
