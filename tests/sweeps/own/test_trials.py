"""A trial has a process of its own: what it changes, prints or hangs in stays with it."""

import json
import re
import shutil
from contextlib import suppress

import psutil
import pytest

import sweep
from sweep.messages.output import FIRST_CHARACTERS, LAST_CHARACTERS, extended
from sweep.results import Results
from sweep.runner import worker
from sweep.spec import load_spec
from sweep.tracking import artifacts
from tests.commands import instaparam
from tests.sweeps.own.methods import accuracies, line_of, write_method


def test_a_trial_inherits_nothing_from_the_one_before(project):
    body = """
    def end_task(self, task):
        leaked.append(task)
        print(len(leaked), torch.get_default_dtype(), torch.is_grad_enabled(), os.environ.get("LEFT"))
        if task == 1 and self.stream_info.batches_per_task[0] > 5:
            torch.set_default_dtype(torch.float64), torch.set_grad_enabled(False)
            os.environ["LEFT"] = "behind"
    """
    trials = sweep.sweep(write_method(project, body, "import os; leaked = []"), quiet=True).trials
    assert [trial.output for trial in trials] == [
        "1 torch.float32 True None\n2 torch.float32 True None\n"
    ] * 3


def test_a_failed_trial_shows_its_parameters_matrix_output_and_traceback(project):
    body = """
    def begin_task(self, task):
        print(f"task {task} [bold]\\x1b[31mγ")
        os.write(2, b"from compiled code\\n")
        assert task == 0 or self.params.rate != 0.2, "unlucky"
    """
    [failed] = (
        t for t in sweep.sweep(write_method(project, body, "import os"), quiet=True).trials if t.error
    )
    shown = instaparam("status", "sweeps/mine", "--trial", failed.number).stdout
    output = "task 0 [bold]γ\nfrom compiled code\ntask 1 [bold]γ\nfrom compiled code\n"
    file, line = line_of(project / "mine.py", "unlucky").split(":")
    for part in (
        "rate",
        "0.2",
        f"{100 * failed.partial_matrix[0][0]:.1f}",
        output,
        f'File "{file}", line {line}',
    ):
        assert part in shown
    assert (
        json.loads(instaparam("status", "sweeps/mine", "--trial", failed.number, "--json").stdout)["output"]
        == output
    )
    assert "has 3 trials" in instaparam("status", "sweeps/mine", "--trial", 3, expect=2).stderr

    results = Results.read("sweeps/mine")
    artifacts.of_trial(results, results.trials[failed.number], project)
    assert (project / "output.txt").read_text(encoding="utf-8") == output


def test_output_can_be_read_while_a_task_is_being_learned(project, monkeypatch):
    monkeypatch.setattr(worker, "_SECONDS_BETWEEN_OUTPUTS", 0)
    body = """
    def begin_task(self, task):
        print("begun", task)
        while OUT.exists() and f"begun {task}" not in sweep.status(OUT).trials[0].output:
            pass
    """
    top = f"import pathlib, sweep; OUT = pathlib.Path({str(project / 'out')!r})"
    spec = write_method(project, body, top, search={"pruner": "median", "trial_timeout_seconds": 60})
    [trial] = sweep.sweep(spec, out="out", trials=1, quiet=True).trials
    assert (trial.state, trial.output) == ("complete", "begun 0\nbegun 1\n")


def test_a_race_keeps_the_output_of_each_run(project):
    spec = write_method(
        project,
        "def end_task(self, task):\n    print(self.seed)",
        search={"trials": 9},
        space={"rate": {"low": 0.1, "high": 0.9}},
    )
    output = sweep.sweep(spec, quiet=True).trials[0].output
    assert "images a task]\n0\n0\n" in output
    assert "[seed 0]\n0\n0" in output


def test_of_much_output_the_beginning_and_the_end_are_kept(project):
    body = "def end_task(self, task):\n    for n in range(50_000):\n        print(task, n)"
    [trial] = sweep.sweep(write_method(project, body), trials=1, quiet=True).trials
    assert trial.output.startswith("0 0\n0 1\n")
    assert trial.output.endswith("1 49998\n1 49999\n")
    assert trial.output.count("left out") == 1
    assert len(trial.output) < FIRST_CHARACTERS + LAST_CHARACTERS + 100


def test_of_a_progress_bar_the_last_state_is_kept():
    assert extended(extended("a\r\n1%\r2%\r", "3%"), "\r100%\nb") == "a\n100%\nb"


@pytest.mark.parametrize("rate", [0.1, 0.2], ids=["trial 0, and so the check", "a later trial"])
def test_a_hung_trial_fails_where_it_hung_and_the_sweep_goes_on(project, rate):
    body = f"""
    def end_task(self, task):
        if self.params.rate == {rate}:
            print("about to hang")
            while True: pass
    """
    spec = write_method(project, body, search={"pruner": "median", "trial_timeout_seconds": 3})
    load_spec(spec, searching=True)  # starts the fork server, which stays
    before = psutil.Process().children()
    trials = sweep.sweep(spec, out="out", quiet=True).trials
    [hung] = (trial for trial in trials if trial.state == "failed")
    assert (hung.params["rate"], len(trials)) == (rate, 3)
    assert hung.error == "it ran past search.trial_timeout_seconds, which is 3"
    assert f'mine.py", line {line_of(project / "mine.py", "while True").split(":")[1]}' in hung.traceback
    assert hung.output == "about to hang\n"
    assert psutil.Process().children() == before


def test_a_trial_that_ran_out_of_time_is_run_again_only_with_more(project):
    spec = write_method(
        project, "def end_task(self, task):\n    time.sleep(self.params.rate * task)", "import time"
    )
    for limit, state in ((0.05, "failed"), (0.05, "failed"), ("null", "complete")):
        with suppress(sweep.SweepError):
            sweep.sweep(spec, trials=1, overrides=[f"search.trial_timeout_seconds={limit}"], quiet=True)
        assert sweep.status("sweeps/mine").trials[0].state == state


def test_a_crash_is_tried_again_and_then_named(project):
    body = """
    def end_task(self, task):
        if self.params.rate == 0.2 and task:
            print("again")
            __import__("ctypes").string_at(0)
    """
    status = sweep.sweep(write_method(project, body), quiet=True)
    [crashed] = (trial for trial in status.trials if trial.error)
    assert crashed.error == "its worker died 4 times without getting further, the last by SIGSEGV."
    assert crashed.output == "again\n" * 4
    assert "in end_task" in crashed.traceback
    assert len(accuracies(status)) == 3


DYING = """
def begin_task(self, task):
    print("task", task)
    if task == 2 and self.params.rate == 0.2 and not DIED.exists():
        DIED.touch()
        os._exit(9)
"""
# By name: the rest of the class, and the tasks that are begun.
STATES = {
    "whole": ("", "0122"),
    "whole but for what each task sets anew": (
        "transient = ('last',)\ndef end_task(self, task):\n    self.last = task",
        "0122",
    ),
    "lacking what only this trial uses": (
        "drift = 0.0\ndef observe(self, x, y):\n    if self.params.rate == 0.2: self.drift += 0.2\n"
        "    super().observe(x + self.drift, y)",
        "012012",
    ),
    "lacking a global": (
        "def __init__(self, *given):\n    super().__init__(*given); DRIFT[:] = [0.0]\n"
        "def observe(self, x, y):\n    DRIFT[0] += 0.2\n    super().observe(x + DRIFT[0], y)",
        "012012",
    ),
}


@pytest.mark.parametrize("state", STATES)
def test_an_interrupted_trial_resumes_only_if_its_state_is_whole_and_ends_as_an_unbroken_one(project, state):
    body, begun = STATES[state]
    top = f"import os, pathlib; DRIFT, DIED = [], pathlib.Path({str(project.parent / 'died')!r})"
    data = {"source": "digits", "tasks": 3, "samples_per_task": 60}
    spec = write_method(project, DYING + body, top, data=data, space={"rate": [0.2]})
    trial = sweep.sweep(spec, quiet=True).trials[1]
    assert "".join(re.findall(r"task (\d)", trial.output)) == begun
    assert trial.validation == sweep.train(spec, overrides=["params.rate=0.2"], quiet=True).validation


def test_weights_are_not_exported_if_the_winners_state_lacks_what_it_predicts_by(project):
    body = """
    bias = 0.0

    def end_task(self, task):
        self.bias = torch.arange(10) * (self.params.rate - 0.1)
        self.log("rate", self.params.rate)

    def predict(self, x, task):
        return super().predict(x, task) + self.bias
    """
    sweep.sweep(write_method(project, body, objective={"maximize": "rate"}), out="out", quiet=True)
    for _ in ("from the checkpoint", "by training again"):
        with pytest.raises(sweep.SweepError, match="predicts otherwise than it did"):
            sweep.export("out", "export/best.pt")
        shutil.rmtree(project / "out/checkpoints", ignore_errors=True)
