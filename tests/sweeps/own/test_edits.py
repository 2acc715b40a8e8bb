"""Runs of different code are never pooled."""

import json
import os
import shutil
import sys
from unittest import mock

import pytest

import sweep
from sweep.schedule.schedule import Schedule
from sweep.user_code import modules
from tests.commands import instaparam
from tests.sweeps.own.methods import MEANS, write_method

PREDICT = "def predict(self, x, task):\n    return sign * super().predict(x, task)"
OBJECTIVE = {"maximize": "average_accuracy"}


@pytest.fixture
def library(project, monkeypatch):
    """A folder on the path, away from the spec."""
    (folder := project.parent / "library").mkdir()
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("LAB", str(folder))
    monkeypatch.setenv("LAB_SIGN", str(folder / "first.txt"))
    yield folder
    for name in [name for name in sys.modules if name.startswith("lab")]:
        del sys.modules[name]


def in_its_file(project, library):
    return write_method(project, PREDICT, "sign = +1", objective=OBJECTIVE), project / "mine.py"


def in_a_package(project, library):
    (library / "lab").mkdir()
    (library / "lab/__init__.py").write_text("from lab_signs import sign")
    (library / "lab_signs.py").write_text("sign = +1")
    return write_method(
        project, PREDICT, "from lab import sign", objective=OBJECTIVE
    ), library / "lab_signs.py"


def in_a_file_elsewhere(project, library):
    for folder in (library, project):  # the one beside the spec must not be taken for it
        (folder / "sign.txt").write_text("+1")
    top = f"sign = int(open({str(library / 'sign.txt')!r}).read())"
    return write_method(project, PREDICT, top, objective=OBJECTIVE), library / "sign.txt"


def in_a_packages_own_file(project, library):
    spec, module = in_a_package(project, library)
    module.write_text("import pathlib; sign = int(pathlib.Path(__file__).with_name('sign.txt').read_text())")
    (library / "sign.txt").write_text("+1")
    return spec, library / "sign.txt"


def in_a_file_beside_it(project, library):
    (project / "sign.txt").write_text("+1")
    top = "sign = int(open('sign.txt').read())"
    return write_method(project, PREDICT, top, objective=OBJECTIVE), project / "sign.txt"


def in_a_file_that_a_variable_names(project, library):
    (library / "first.txt").write_text("+1")
    top = "import os; sign = int(open(os.environ['LAB_SIGN']).read())"
    return write_method(project, PREDICT, top, objective=OBJECTIVE), library / "first.txt"


def in_a_folder_that_a_variable_names(project, library):
    (library / "sign.txt").write_text("+1")
    top = "import os; sign = int(open(os.path.expandvars('${LAB}/sign.txt')).read())"
    return write_method(project, PREDICT, top, objective=OBJECTIVE), library / "sign.txt"


def edit(file, old="+1", new="-1"):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def competing(status):
    return [trial.number for trial in status.trials if trial.state == "complete" and not trial.outdated]


@pytest.mark.parametrize(
    "place",
    [
        in_its_file,
        in_a_packages_own_file,
        in_a_file_beside_it,
        in_a_file_elsewhere,
        in_a_folder_that_a_variable_names,
    ],
)
def test_after_an_edit_the_earlier_trials_stay_on_view_and_do_not_compete(project, library, request, place):
    if place not in (in_its_file, in_a_packages_own_file):
        request.getfixturevalue("unchecked")
    spec, file = place(project, library)
    before = sweep.sweep(spec, trials=2, quiet=True)
    edit(file)
    with pytest.raises(sweep.InputError, match=rf"{file.name} has changed.*--trials 4.*--same-code"):
        sweep.sweep(spec, trials=2, quiet=True)
    assert sweep.status(before.directory).best == before.best

    after = sweep.sweep(spec, trials=4, quiet=True)
    assert [trial.validation for trial in after.trials[:2]] == [trial.validation for trial in before.trials]
    assert [trial.params for trial in after.trials[2:3]] == [before.trials[0].params]
    assert competing(after) == [2, 3]
    assert after.trials[after.best].validation.average_accuracy < 0.1
    assert {trial.number for trial in after.study().best_trials} <= {2, 3}

    edit(file, "-1", "+1")
    assert competing(sweep.sweep(spec, trials=4, quiet=True)) == [0, 1]


@pytest.mark.parametrize("said_at_once", [True, False])
@pytest.mark.usefixtures("unchecked")
def test_they_compete_if_the_user_says_that_the_last_edit_changed_nothing(project, library, said_at_once):
    spec, file = in_its_file(project, library)
    wide = ["space.rate={low: 0.1, high: 0.9}"]
    sweep.sweep(spec, trials=1, overrides=wide, quiet=True)
    edit(file)
    sweep.sweep(spec, trials=2, overrides=wide, quiet=True)
    edit(file, "-1", "-1  # a comment")
    sweep.sweep(spec, trials=3, overrides=wide, same_code=said_at_once, quiet=True)
    for _ in range(2):  # the same command again does not reach further back
        assert competing(sweep.sweep(spec, trials=3, overrides=wide, same_code=True, quiet=True)) == [1, 2]
    assert competing(sweep.sweep(spec, trials=4, overrides=wide, quiet=True)) == [1, 2, 3]


@pytest.mark.usefixtures("unchecked")
def test_a_race_neither_promotes_an_earlier_trial_nor_gives_it_seeds_of_the_new_code(project, library):
    spec, file = in_its_file(project, library)
    racing = {"space.rate": {"low": 0.01, "high": 0.9}, "search.pruner": "race"}
    before = sweep.sweep(spec, trials=8, overrides=racing, quiet=True)
    edit(file)
    after = sweep.sweep(spec, trials=16, overrides=racing, quiet=True)
    assert [trial.runs for trial in after.trials[:8]] == [trial.runs for trial in before.trials]
    assert min(competing(after)) >= 8
    assert after.trials[after.best].seeds > 1
    shown = instaparam("status", after.directory).stdout
    assert "8 with earlier code" in shown
    assert "earlier code" in sweep.report(after.directory).read_text()


@pytest.mark.parametrize("pruner", ["race", pytest.param("median", marks=pytest.mark.soak)])
@pytest.mark.usefixtures("unchecked")
def test_the_trial_that_runs_the_start_again_takes_the_place_of_trial_0(project, pruner):
    body = "def predict(self, x, task):\n    return sign(self.params.rate) * super().predict(x, task)"
    space, search = {"rate": {"low": 0.2, "high": 0.9}}, {"pruner": pruner}
    spec = write_method(
        project, body, "sign = lambda rate: +1", objective=OBJECTIVE, space=space, search=search
    )
    sweep.sweep(spec, trials=2, quiet=True)
    edit(project / "mine.py", "+1", "1 if rate > 0.1 else -1")
    after = sweep.sweep(spec, trials=10, quiet=True)
    assert (after.trials[2].params, after.trials[2].state) == ({"rate": 0.1}, "complete")
    assert (
        "Against trial 2, where the search started: accuracy +"
        in instaparam("status", after.directory).stdout
    )

    winner, start = sweep.confirm(after.directory, top=1, seeds=2, quiet=True).trials
    assert (start.number, start.test_minus_trial_0) == (2, None)
    gain = winner.test.average_accuracy.mean - start.test.average_accuracy.mean
    assert winner.test_minus_trial_0.average_accuracy.mean == pytest.approx(gain)
    assert "trial 2" in (table := instaparam("export", after.directory, "--format", "markdown").stdout)
    assert "trial 0" not in (table + instaparam("status", after.directory).stdout).lower()


@pytest.mark.usefixtures("unchecked")
def test_a_start_that_wins_after_an_edit_is_confirmed_once_and_shown_with_the_new_codes_scores(
    project, library
):
    spec, file = in_its_file(project, library)
    sweep.sweep(spec, trials=2, quiet=True)
    edit(file)
    directory = sweep.sweep(spec, trials=3, quiet=True).directory
    confirmed = sweep.confirm(directory, top=1, seeds=2, quiet=True)
    assert (confirmed.winner, [trial.number for trial in confirmed.trials]) == (2, [2])
    assert "The search did not improve on trial 2." in instaparam("status", directory).stdout
    exported = sweep.train(sweep.export(directory, "export/best.yaml")[0], quiet=True)
    assert exported.validation == sweep.status(directory).trials[confirmed.winner].validation


@pytest.mark.usefixtures("unchecked")
def test_a_grid_is_run_again_and_a_confirmation_of_the_earlier_code_chooses_no_winner(project, library):
    spec, file = in_its_file(project, library)
    grid = ["search.sampler=grid"]
    directory = sweep.sweep(spec, overrides=grid, quiet=True).directory
    sweep.confirm(directory, top=1, seeds=2, quiet=True)
    edit(file)
    after = sweep.sweep(spec, overrides=grid, quiet=True)
    assert sorted(after.trials[number].params["rate"] for number in competing(after)) == [0.1, 0.2, 0.3]
    assert after.confirmed is None
    with pytest.raises(sweep.InputError, match="ran code that the sweep no longer has"):
        sweep.export(directory, "old/best.yaml", confirmation=1)
    again = sweep.confirm(directory, top=1, seeds=2, quiet=True)
    assert max(trial.test.average_accuracy.mean for trial in again.trials) < 0.1


def test_notes_the_spec_a_script_and_what_the_runs_write_are_no_part_of_the_code(project, library):
    body = f"""
    def end_task(self, task):
        print(task, file=open({str(library / "runs.log")!r}, "a"))
        if self.stream_info.batches_per_task[0] > 5:
            open({str(library / "cache.txt")!r}, "a")
        print(task, file=open(__import__("os").environ["LAB"] + "/tasks.log", "a"))
    """
    for trials in (1, 2, 3):
        for name in ("notes.txt", "plot.py"):
            (project / name).write_text(f"{trials}")
        status = sweep.sweep(
            write_method(project, body, search={"trials": trials, "pruner": "none"}), quiet=True
        )
    assert competing(status) == [0, 1, 2]


def test_what_a_run_wrote_after_its_last_report_and_before_a_stop_is_no_edit(project, library):
    cache = library / "cache.txt"
    body = f"""
    def begin_task(self, task):
        if task == 1 and self.params.rate == 0.25:
            __import__("time").sleep(0.05)
            open({str(cache)!r}, "a")
    """
    search = {"trials": 2, "pruner": "none", "enqueue": {"rate": 0.25}}
    spec, record = write_method(project, body, search=search), Schedule.record

    def stopped_once_it_is_written(schedule, job, progress):
        if cache.exists():
            raise KeyboardInterrupt
        return record(schedule, job, progress)

    with mock.patch.object(Schedule, "record", stopped_once_it_is_written), pytest.raises(KeyboardInterrupt):
        sweep.sweep(spec, quiet=True)
    assert competing(sweep.sweep(spec, quiet=True)) == [0, 1]


@pytest.mark.usefixtures("unchecked")
def test_the_file_that_a_variable_names_counts_by_its_content_and_is_not_copied(
    project, library, monkeypatch
):
    spec, _ = in_a_file_that_a_variable_names(project, library)
    (project / "same.txt").write_text("+1")
    (library / "other.txt").write_text("-1")
    sweep.sweep(spec, trials=1, quiet=True)
    monkeypatch.setenv("LAB_SIGN", "same.txt")
    status = sweep.sweep(spec, trials=2, quiet=True)
    assert competing(status) == [0, 1]
    assert (status.directory / "method_files.txt").read_text().split() == ["mine.py"]

    monkeypatch.setenv("LAB_SIGN", str(library / "other.txt"))
    with pytest.raises(sweep.InputError, match=r"\$LAB_SIGN has changed"):
        sweep.sweep(spec, trials=2, quiet=True)


@pytest.mark.usefixtures("unchecked")
def test_a_file_that_only_new_trials_need_is_no_edit(project, library):
    spec, _ = in_its_file(project, library)
    sweep.sweep(spec, trials=1, quiet=True)
    (project / "late.txt").touch()
    assert competing(sweep.sweep(spec, trials=2, overrides=["files=late.txt"], quiet=True)) == [0, 1]


@pytest.mark.parametrize(
    ("name", "at_first"),
    [
        pytest.param("override.txt", False, id="a file appears"),
        pytest.param("override.py", True, id="a module goes"),
        pytest.param("override.txt", True, id="a file goes", marks=pytest.mark.soak),
        pytest.param("override.py", False, id="a module appears", marks=pytest.mark.soak),
    ],
)
@pytest.mark.usefixtures("unchecked")
def test_an_optional_file_that_goes_or_appears_is_an_edit(project, library, name, at_first):
    loading = "from override import sign" if name.endswith(".py") else "exec(open('override.txt').read())"
    top = f"try:\n    {loading}\nexcept (OSError, ImportError):\n    sign = 1"
    spec, file = write_method(project, PREDICT, top, objective=OBJECTIVE), project / name
    for trials, present in ((1, at_first), (2, not at_first), (3, not at_first)):
        if not present:
            file.unlink(missing_ok=True)
        elif not file.exists():
            file.write_text("sign = -1")
        os.utime(project / "mine.py")  # so that it is imported again, as in a new process
        status = sweep.sweep(spec, trials=trials, quiet=True)
    assert competing(status) == [1, 2]


@pytest.mark.usefixtures("unchecked")
def test_runs_that_were_said_to_be_alike_count_again_when_a_later_edit_is_undone(project, library):
    spec, file = in_its_file(project, library)
    sweep.sweep(spec, trials=1, quiet=True)
    edit(file, "+1", "+1  # a comment")
    sweep.sweep(spec, trials=2, same_code=True, quiet=True)
    edit(file)
    sweep.sweep(spec, trials=3, quiet=True)
    assert "| 0 " not in sweep.export("sweeps/mine", format="markdown")
    edit(file, "-1", "+1")
    assert competing(sweep.sweep(spec, trials=3, quiet=True)) == [0, 1]


def test_other_code_is_not_confirmed_nor_trained_for_its_weights(project, library, capsys):
    spec, file = in_a_package(project, library)
    directory = sweep.sweep(spec, trials=1, quiet=True).directory
    edit(file, "+1", "+1  # a comment")
    with pytest.raises(sweep.InputError, match=r"lab_signs\.py has changed since the trials ran"):
        sweep.confirm(directory, seeds=2, quiet=True)
    assert sweep.confirm(directory, seeds=2, same_code=True, quiet=True).winner == 0
    shutil.rmtree(directory / "checkpoints")
    with pytest.raises(sweep.InputError, match="would give the weights of other code"):
        sweep.export(directory, "export/best.pt")
    assert "lab_signs.py has changed since trial 0 ran" in capsys.readouterr().err


@pytest.mark.parametrize(
    "installed", [pytest.param(False, marks=pytest.mark.soak), True], ids=["on the path", "installed"]
)
def test_a_comparison_never_averages_seeds_of_two_versions_of_a_package(
    project, library, monkeypatch, installed
):
    if installed:
        (library := library.parent / "site-packages").mkdir()
        monkeypatch.syspath_prepend(library)
    (library / "lab").mkdir()
    (library / "lab/__init__.py").touch()
    body = PREDICT.replace("\n", "\n    ")
    (file := library / "lab/ours.py").write_text(f"sign = -1\n{MEANS}    {body}\n")
    spec = {
        "data": {"source": "digits", "tasks": 2, "samples_per_task": 30},
        "methods": ["lab.ours:Mine"],
        "objective": OBJECTIVE,
    }

    def cell(**options):
        for name in ("lab", "lab.ours"):  # as in a new process
            sys.modules.pop(name, None)
        return sweep.compare(spec, trials=1, quiet=True, **options).cells[0]

    assert cell(seeds=2).test.average_accuracy.mean < 0.1
    edit(file, "-1", "+1.0")
    mended = cell(seeds=3)
    assert mended.test == cell(seeds=3, out="fresh").test
    edit(file, "+1.0", "+1.0  # a comment")
    assert cell(seeds=3, same_code=True).directory == mended.directory


def test_a_package_that_was_installed_from_a_folder_is_the_users(library):
    for name, origin in (("lab_own", {"dir_info": {}}), ("lab_wheel", {"archive_info": {}})):
        (record := library / f"{name}-1.dist-info").mkdir()
        (library / f"{name}.py").touch()
        (record / "direct_url.json").write_text(json.dumps({"url": "file:///source"} | origin))
        (record / "RECORD").write_text(f"{name}.py,,\n")
    assert {"lab_own", "lab_wheel"} & modules._installed_from_source.__wrapped__() == {"lab_own"}


def test_without_a_record_of_the_code_a_package_counts_as_edited_if_it_is_newer(project, library):
    spec, file = in_a_package(project, library)
    record = sweep.sweep(spec, trials=1, quiet=True).directory / "method_code.json"
    record.unlink()
    assert competing(sweep.sweep(spec, trials=1, quiet=True)) == [0]
    record.unlink()
    edit(file, "+1", "+1  # a comment")
    assert competing(sweep.sweep(spec, trials=2, quiet=True)) == [1]
