"""A fault of the machine is no score of a Learner's parameters, and nor is a point that it rejects."""

from pathlib import Path

import pytest

import sweep
from sweep import InputError
from sweep.spec import dump_spec, load_spec
from tests.commands import instaparam, wait_until
from tests.sweeps.scripts.test_folder import install
from tests.sweeps.scripts.test_scripts import has_ended

METHOD = """
import os, pathlib, signal, subprocess, time
from typing import Literal
import torch
from pydantic import BaseModel, Field, field_validator, model_validator
from instaparam_core import Learner

NOTES = pathlib.Path(os.environ["NOTES"])

class Mine(Learner):
    class Params(BaseModel):
        low: float = Field(0.2, le=1)
        high: float = 0.8
        size: int = 3
        schedule: str | None = "step"
        name: str = ""
        decay: Literal["none", "cosine"] = "cosine"
        limits: list[int | None] = []

        @field_validator("size")
        @classmethod
        def odd(cls, size):
            assert size % 2, "must be odd"
            return size

        @model_validator(mode="after")
        def ordered(self):
            if self.low >= self.high:
                raise ValueError("low must be below high")
            return self

    def observe(self, x, y):
        self.log("gap", self.params.high - self.params.low)
    def predict(self, x, task):
        return torch.zeros(len(x), self.stream_info.num_classes)
    def state_dict(self):
        return {{}}
    def load_state_dict(self, state):
        pass
    def end_task(self, task):
        if self.params.size != {size}:
            return
"""
SPEC = "data: {source: digits, samples_per_task: 20}\nmethod: mine:Mine\n"
GRID = "space: {size: [3, 5, 7, 9]}\nsearch: {sampler: grid, idle_seconds: 2}"
DAEMON = 'subprocess.run(f"sleep 600 & echo $! >> {NOTES}/pids", shell=True, start_new_session=True)'


def write(project, keys, *lines, size=9):
    """The trial of that size runs the lines after each task. The check does not try the last of the grid."""
    (notes := project.parent / "notes").mkdir(exist_ok=True)
    text = METHOD.format(size=size)
    Path("mine.py").write_text(text + "".join(f"        {line}\n" for line in lines))
    Path("mine.yaml").write_text(SPEC + keys)
    return notes


@pytest.fixture(autouse=True)
def _notes(project, monkeypatch):
    monkeypatch.setenv("NOTES", str(project.parent / "notes"))


def swept(**options):
    return sweep.sweep("mine.yaml", out="out", quiet=True, **options)


def assert_all_have_ended(notes):
    pids = (notes / "pids").read_text().split()
    wait_until(lambda: pids and all(has_ended(int(pid)) for pid in pids), timeout=20)


def test_deaths_with_progress_between_them_do_not_count_and_leave_no_process_behind(project):
    once = ["if not (mark := NOTES / str(task)).exists():", "    mark.touch()", f"    {DAEMON}"]
    notes = write(project, GRID, *once, "    signal.raise_signal(signal.SIGKILL)")
    assert {trial.state for trial in swept().trials} == {"complete"}
    assert len((notes / "pids").read_text().split()) == 5
    assert_all_have_ended(notes)


def test_what_the_check_and_a_finished_run_have_started_ends_too(project):
    notes = write(project, "space: {size: [3]}", DAEMON, size=3)
    swept(trials=1)
    assert len((notes / "pids").read_text().split()) > 5
    assert_all_have_ended(notes)


def test_one_that_hangs_fails_with_its_place_and_is_tried_again_at_the_next_launch(project):
    notes = write(project, GRID, "while not (NOTES / 'free').exists():", "    time.sleep(600)")
    hung = swept().trials[3]
    assert "has hung: it neither printed nor computed for 2 s (search.idle_seconds)" in hung.error
    assert "end_task" in hung.traceback
    (notes / "free").touch()
    assert {trial.state for trial in swept().trials} == {"complete"}


def test_the_check_does_not_wait_for_ever_either(project):
    write(project, "space: {size: [3]}\nsearch: {idle_seconds: 1}", "time.sleep(600)", size=3)
    said = instaparam("sweep", "mine.yaml", "--out", "out", "--trials", 1, expect=1).stderr
    assert "It was not checked, since it has hung" in said
    assert "Trial 0: it has hung" in said


def test_one_that_waits_but_prints_has_not_hung(project):
    write(project, GRID, "for _ in range(8 * (task == 0)):", "    print('waiting'), time.sleep(0.5)")
    assert swept().trials[3].state == "complete"


@pytest.mark.parametrize(
    "search", ["{trials: 8, sampler: random, pruner: none}", "{trials: 8, pruner: none}", "{budget: 6}"]
)
def test_points_that_its_validators_reject_cost_no_trial(project, search):
    """The objective draws the search to the edge of what is allowed, and beyond."""
    space = "space: {low: {low: 0.0, high: 1.0}, high: {low: 0.0, high: 1.0}, size: {low: 1, high: 8}}"
    write(project, f"{space}\nobjective: {{minimize: gap}}\nsearch: {search}")
    trials = swept().trials
    assert len(trials) >= (4 if "budget" in search else 8)
    assert "failed" not in {trial.state for trial in trials}


def test_a_grid_has_only_the_points_that_they_accept_and_says_so(project):
    write(project, "space: {low: [0.2, 0.8], high: [0.2, 0.8, 0.9]}\nsearch: {sampler: grid}")
    assert "rejected 3 configurations" in instaparam("sweep", "mine.yaml", "--out", "out").stderr
    tried = [(trial.params["low"], trial.params["high"]) for trial in sweep.status("out").trials]
    assert tried == [(0.2, 0.8), (0.2, 0.9), (0.8, 0.9)]


def test_where_hardly_any_point_is_accepted_trials_stay_near_the_start_or_the_space_is_refused(project):
    search = "\nsearch: {trials: 2, sampler: random, pruner: none}"
    write(project, "space: {low: {low: 0.0, high: 1.0}, high: {low: -1e6, high: 0.8}}" + search)
    assert [trial.state for trial in swept().trials] == ["complete"] * 2
    write(project, "space: {low: {low: 0.9, high: 1.0}}" + search)
    with pytest.raises(sweep.SweepError, match="validators reject all of 2,000 points"):
        sweep.sweep("mine.yaml", out="other", quiet=True)


def test_trial_0_leaves_a_default_that_they_reject_beside_a_fixed_value(project):
    write(project, "params: {high: 0.15}\nspace: {size: [5, 7], low: {low: 0.0, high: 0.1}}")
    params = load_spec("mine.yaml", searching=True).params
    assert (params["low"], params["size"]) == (0.05, 3)
    with pytest.raises(InputError, match="low must be below high"):
        load_spec("mine.yaml", searching=False)


def test_a_value_out_of_bounds_still_refuses_the_space(project):
    write(project, "space: {low: {low: 0.0, high: 2.0}}")
    with pytest.raises(InputError, match=r"space\.low: must be less than or equal to 1"):
        swept()


def test_none_is_null_wherever_that_is_taken_and_text_in_quotes(project):
    params = "params: {schedule: None, name: None, decay: None, limits: [1, None]}\n"
    space = "space: {schedule: [None, step], size: {choices: [3], when: {schedule: None}}}\n"
    write(project, params + space + "search: {enqueue: {schedule: None}, trial_timeout_seconds: None}")
    spec = load_spec("mine.yaml", ["data.samples_per_task=None"], searching=True)
    assert [spec.params[name] for name in ("schedule", "name", "decay", "limits")] == [
        None,
        "None",
        "none",
        [1, None],
    ]
    assert (spec.space["schedule"].choices, spec.space["size"].when) == (
        (None, "step"),
        {"schedule": (None,)},
    )
    assert (spec.search.enqueue[0]["schedule"], spec.data.samples_per_task) == (None, None)
    Path("again.yaml").write_text(dump_spec(spec))
    assert load_spec("again.yaml", searching=True) == spec
    given = {"params.schedule=None": None, 'params.schedule="None"': "None"}
    assert {
        flag: load_spec("mine.yaml", [flag], searching=False).params["schedule"] for flag in given
    } == given


def test_the_version_of_a_library_that_it_imports_counts_as_its_code(project, monkeypatch):
    write(project, "space: {size: [3, 5]}\nsearch: {sampler: grid}", "import fnets")
    install(site := project.parent / "site", "1.0")
    monkeypatch.syspath_prepend(site)
    swept(trials=1)
    install(site, "2.0")
    for going_on in (swept, lambda: sweep.confirm("out", quiet=True)):
        with pytest.raises(InputError, match=r"^fast-nets \(1\.0 before, 2\.0 now\) has changed"):
            going_on()
    assert [trial.outdated for trial in swept(same_code=True).trials] == [False, False]
