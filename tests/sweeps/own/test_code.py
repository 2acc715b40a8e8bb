"""Which code runs, and what goes with it into a sweep and an export."""

import os
import shutil
import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch

import sweep
from sweep.user_code import learner_code, notebook_code
from tests.commands import instaparam
from tests.core.builders import digits
from tests.sweeps.in_process import WorkerRunner, with_runner
from tests.sweeps.own.methods import accuracies, write_method

SIGNED = "def predict(self, x, task):\n    {}\n    return sign * super().predict(x, task)"


def accuracy(spec):
    return sweep.train(spec, quiet=True).validation.average_accuracy


def edit(file, old, new):
    """Within one second and to the same size, which Python's own cache does not notice."""
    before = file.stat()
    file.write_text(file.read_text().replace(old, new))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns + 1))


@pytest.fixture(params=["its file", "a helper", "a file read on import", "an editable package"])
def signed(request, project, monkeypatch):
    """A spec, and the file whose +1 makes the method right."""
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    (library := project.parent / "library").mkdir()
    monkeypatch.syspath_prepend(library)
    file, body, top = {
        "its file": (project / "mine.py", "sign = +1", ""),
        "a helper": (project / "signs.py", "from signs import sign", ""),
        "a file read on import": (project / "sign.txt", "pass", "sign = int(open('sign.txt').read()[7:])"),
        "an editable package": (library / "lab_signs.py", "pass", "from lab_signs import sign"),
    }[request.param]
    file.write_text("sign = +1")
    yield write_method(project, SIGNED.format(body), top), file
    sys.modules.pop("lab_signs", None)


def test_training_again_in_one_process_runs_the_new_code(signed):
    spec, file = signed
    assert accuracy(spec) > 0.8
    edit(file, "+1", "-1")
    assert accuracy(spec) < 0.1


def test_a_helper_that_is_edited_during_training_is_new_the_next_time(project):
    (project / "signs.py").write_text("sign = +1")
    editing = "from signs import sign; open('signs.py', 'w').write('sign = -1') if task else None"
    spec = write_method(project, SIGNED.format(editing))
    assert accuracy(spec) > 0.8
    assert accuracy(spec) < 0.1


def test_a_launch_runs_the_code_that_it_started_with(signed):
    spec, file = signed

    def editing_first(sweep_inputs):
        file.write_text(file.read_text().replace("+1", " -1"))
        return WorkerRunner(sweep_inputs)

    with with_runner(editing_first):
        assert min(accuracies(sweep.sweep(spec, trials=2, quiet=True))) > 0.8


def test_only_train_and_load_model_import_a_users_code_into_this_process(project):
    log = project.parent / "importers"
    top = f"import os; print(os.getpid(), file=open({str(log)!r}, 'a'), flush=True)"
    (project / "nets.py").write_text(f"{top}\nimport torch\ndef flat(info): return torch.nn.Flatten()")
    (project / "own_data.py").write_text(
        f"{top}\nfrom instaparam_core.data.sources.digits import load_digits as d\n"
        "def load(): return (d().x_train, d().y_train), (d().x_test, d().y_test)"
    )
    data = {"source": "own_data:load", "tasks": 3, "samples_per_task": 30}
    body = "@classmethod\ndef pretrain_key(cls, params): return {'kind': cls}"
    spec = write_method(project, body, top, data=data, protocol={"pretrain_epochs": 1})
    sweep.check(spec)
    instaparam("sweep", spec, "--dry-run")
    for trials in (1, 2):
        sweep.sweep(spec, trials=trials, overrides={"search.enqueue": {"rate": 0.3}}, quiet=True)
    sweep.confirm("sweeps/mine", top=1, seeds=2, quiet=True)
    sweep.export("sweeps/mine", "export/best.pt")
    shutil.rmtree("sweeps/mine/checkpoints")
    sweep.export("sweeps/mine", "export/best.pt")
    methods = {"Mine": {"method": "mine:Mine"}, "slda": {"params": {"backbone": "nets:flat"}}}
    compared = sweep.compare({"data": data, "methods": methods}, trials=1, seeds=2, quiet=True)
    assert [cell.state for cell in compared.cells] == ["complete"] * 2
    assert str(os.getpid()) not in log.read_text().split()
    assert not {"mine", "nets", "own_data"} & sys.modules.keys()
    sweep.load_model("export/best.pt")
    assert log.read_text().split()[-1] == str(os.getpid())


def test_a_project_and_its_export_each_run_their_own_files(project):
    (project / "signs.py").write_text("sign = +1")
    spec = write_method(project, SIGNED.format("from signs import sign"))
    sweep.sweep(spec, trials=1, quiet=True)
    model = sweep.load_model(sweep.export("sweeps/mine", "export/best.pt")[0])
    edit(project / "signs.py", "+1", "-1")
    assert accuracy(spec) < 0.1
    images = digits().x_test[digits().y_test == 0]
    assert model.predict(images, 0).count("0") > 0.8 * len(images)
    assert accuracy(spec) < 0.1


READS = {
    "a lazy import": "from lib.signs import sign",
    "a computed import": "sign = __import__('importlib').import_module(f'lib.{\"signs\"}').sign",
    "a folder on the path": "import sys; sys.path.append(__file__[:-7] + 'lib'); from signs import sign",
    "a cached read": "sign = cached('weights/sign.pt')",
    "a relative path": "sign = torch.load('weights/sign.pt')",
    "a path from its own file": "sign = torch.load(__file__.replace('mine.py', 'weights/sign.pt'))",
    "a path in parts": "sign = torch.load(__import__('pathlib').Path('weights') / 'sign.pt')",
    "a pattern": "[sign] = map(torch.load, __import__('glob').glob('weights/*.pt'))",
    "a name that is worked out": "sign = torch.load(f'weights/si{chr(103)}n.pt')",
    "compiled code": "from safetensors.torch import load_file; sign = load_file('sign.safetensors')['sign']",
}


GOING_ON = ("a folder on the path", "a name that is worked out")
"""For a module and for a file, the sweep also goes on from its own copy. Under `soak`, it does so for all."""


@pytest.mark.parametrize(
    ("way", "goes_on"),
    [(way, way in GOING_ON) for way in READS]
    + [pytest.param(way, True, marks=pytest.mark.soak) for way in READS if way not in GOING_ON],
)
def test_what_trains_here_also_sweeps_and_exports(project, monkeypatch, way, goes_on):
    from safetensors.torch import save_file

    for folder in ("lib", "weights"):
        (project / folder).mkdir()
    (project / "lib/signs.py").write_text("sign = 1")
    torch.save(torch.ones(1), project / "weights/sign.pt")
    save_file({"sign": torch.ones(1)}, project / "sign.safetensors")
    spec = write_method(
        project, SIGNED.format(READS[way]), "import functools, torch; cached = functools.cache(torch.load)"
    )
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delitem(sys.modules, "signs", raising=False)
    swept = accuracy(spec)
    assert accuracies(sweep.sweep(spec, out="../out", trials=1, quiet=True)) == [swept]

    monkeypatch.chdir(project.parent)
    shutil.rmtree(project)
    assert (
        len(sweep.export("out", "export/best.yaml")) == 3
    )  # with the method, and the one file that it needs
    assert accuracy("export/best.yaml") == swept
    if goes_on:
        sweep.export("out", "export/best.pt")
        assert len(sweep.load_model("export/best.pt").predict(np.zeros((2, 8, 8)))) == 2
        assert accuracies(sweep.sweep("out", trials=2, quiet=True))[1] > 0.8
        assert sweep.confirm("out", top=1, seeds=2, quiet=True).winner is not None


@pytest.mark.parametrize("name", ["sign.txt", ".cache/sign.txt", "../sign.txt"])
def test_a_relative_path_may_start_elsewhere_than_the_spec(project, capsys, name):
    (project / name).parent.mkdir(exist_ok=True)
    (project / name).write_text("1")
    spec = write_method(project / "configs", SIGNED.format(f"sign = int(open({name!r}).read())"))
    assert accuracies(sweep.sweep(spec, trials=1, quiet=True)) == [accuracy(spec)]
    sweep.export("sweeps/mine")
    assert ("sign.txt, which the export lacks" in capsys.readouterr().err) == (name != "sign.txt")


@pytest.mark.usefixtures("unchecked")
def test_the_file_that_any_searched_word_stands_for_is_copied(project):
    for word in "ab":
        (project / f"{word}.txt").touch()
    body = """
    class Params(Means.Params):
        start: str = "a"

    def __init__(self, params, *others):
        super().__init__(params, *others)
        open(f"{params.start}.txt").close()
    """
    sweep.sweep(write_method(project, body, space={"start": ["a", "b"]}), trials=1, quiet=True)
    assert (project / "sweeps/mine/method_files.txt").read_text().split() == ["mine.py", "a.txt", "b.txt"]


def test_neither_the_check_nor_a_trial_leaves_a_file_for_the_next_run(project):
    (project / "last.txt").write_text("the user's")
    body = """
    def end_task(self, task):
        if task == 0:
            print(pathlib.Path("cache.pt").exists())
            torch.save(self.means, "cache.pt")
        if self.stream_info.batches_per_task[0] < 6:
            pathlib.Path("last.txt").write_text("the check's")
    """
    trials = sweep.sweep(write_method(project, body, "import pathlib"), quiet=True).trials
    assert [trial.output for trial in trials] == ["False\n"] * 3
    assert ((project / "last.txt").read_text(), (project / "cache.pt").exists()) == ("the user's", False)


def test_a_constant_that_is_drawn_on_import_is_the_same_in_every_process(project):
    spec = write_method(project, SIGNED.format("sign = SCALES"), "import torch; SCALES = torch.rand(10)")
    assert accuracies(sweep.sweep(spec, trials=1, quiet=True)) == [accuracy(spec)]


def test_only_what_the_code_or_the_spec_names_is_copied(project):
    names = "late/a.txt late/a.bak .env ignored.txt log.txt notes.txt token data.npz results/all.txt"
    for name in (*names.split(), "venv/pyvenv.cfg", "venv/log.txt", "results/old/log.txt"):
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text("1")
    (project / ".instaparamignore").write_text("*.bak\nignored.txt")
    top = "KEYS = 'token', 'venv', '*.txt'\nif __name__ == '__main__': print('notes.txt')"
    body = """
    def end_task(self, task):
        open(".env").read(), open("ignored.txt").read(), open("log.txt", "a").write("x")
        open(f"results/{task}", "w").write("x")
    """
    stored = sweep.sweep(write_method(project, body, top, files="late"), trials=1, quiet=True).directory
    assert (stored / "method_files.txt").read_text().split() == ["mine.py", "late/a.txt", ".instaparamignore"]
    with pytest.raises(sweep.InputError, match=r"files: there is no .*absent"):
        sweep.sweep(write_method(project, files=["absent"]), out="other", quiet=True)


@pytest.mark.parametrize(
    ("name", "reading"), [("sign.txt", "open('txt.ngis'[::-1])"), ("sign.py", "__import__('ngis'[::-1])")]
)
def test_a_file_that_is_not_named_is_out_of_reach_until_the_spec_lists_it(
    project, monkeypatch, name, reading
):
    (project / name).touch()
    monkeypatch.syspath_prepend(project)
    spec = write_method(project, f"def end_task(self, task): {reading}")
    with pytest.raises(sweep.SweepError, match=rf"(?s){project / name} is not in the copy.*under `files`"):
        sweep.sweep(spec, trials=1, quiet=True)
    sweep.sweep(spec, trials=1, overrides={"files": name}, quiet=True)
    assert min(accuracies(sweep.sweep("sweeps/mine", trials=2, quiet=True))) > 0.8


OPTIONAL_READS = {
    "exists": "sign = int(open(path).read()) if os.path.exists(path) else 1",
    "is_file": "sign = int(pathlib.Path(path).read_text()) if pathlib.Path(path).is_file() else 1",
    "except": "sign = 1\n    with contextlib.suppress(Exception): sign = int(numpy.loadtxt(path))",
}


@pytest.mark.parametrize("name", ["sign.txt", "signs/of/sign.txt"])
@pytest.mark.parametrize("way", OPTIONAL_READS)
def test_an_optional_file_with_a_computed_name_is_not_taken_for_absent(project, name, way):
    spec = with_an_optional_file(project, name, way)
    with pytest.raises(sweep.SweepError, match=rf"(?s){project / name} is not in the copy.*under `files`"):
        sweep.sweep(spec, trials=1, quiet=True)


def with_an_optional_file(project, name, way):
    (project / name).parent.mkdir(parents=True, exist_ok=True)
    (project / name).write_text("-1")
    top = f"import contextlib, numpy, os, pathlib; path = {name[::-1]!r}[::-1]"
    return write_method(project, SIGNED.format(OPTIONAL_READS[way]), top)


@pytest.mark.parametrize(
    ("name", "way"),
    [
        ("signs/of/sign.txt", "exists"),
        *(pytest.param("sign.txt", way, marks=pytest.mark.soak) for way in OPTIONAL_READS),
        *(pytest.param("signs/of/sign.txt", way, marks=pytest.mark.soak) for way in ("is_file", "except")),
    ],
)
def test_such_a_file_is_read_once_it_is_listed_and_is_absent_once_it_is_ignored(project, name, way):
    spec = with_an_optional_file(project, name, way)
    listed = sweep.sweep(spec, out="listed", trials=1, overrides={"files": name}, quiet=True)
    assert accuracies(listed) == [accuracy(spec)]
    assert accuracy(spec) < 0.1
    (project / ".instaparamignore").write_text(name)
    assert accuracies(sweep.sweep(spec, out="without", trials=1, quiet=True))[0] > 0.8
    assert sweep.confirm("without", seeds=2, quiet=True).trials[0].test.average_accuracy.mean > 0.8
    (project / ".instaparamignore").write_text("other.txt")
    assert sweep.export("without", "best.yaml") == [Path("best.yaml")]


def test_a_trial_that_the_check_did_not_try_fails_rather_than_go_without_its_file(project):
    (project / "9").write_text("-1")
    reading = "path = str(round(self.params.rate * 10)); sign = int(open(path).read()) if exists(path) else 1"
    rates = {"rate": [0.1, 0.2, 0.3, 0.9]}
    spec = write_method(project, SIGNED.format(reading), "from os.path import exists", space=rates)
    trials = sweep.sweep(spec, overrides=["search.sampler=grid"], quiet=True).trials
    [failed] = (trial for trial in trials if trial.state != "complete")
    assert failed.params == {"rate": 0.9}
    assert f"{project / '9'} is not in the copy" in failed.error


def test_a_run_reads_what_it_has_written_over_a_file_that_was_not_copied(project):
    (project / "0").write_text("the user's")
    (project / "mine.egg-info").mkdir()
    (project / "mine.egg-info/entry_points.txt").touch()
    body = """
    def end_task(self, task):
        torch.save(self.means, str(task))
        assert torch.load(str(task)).equal(self.means)
        importlib.metadata.entry_points(group="plugins")
    """
    status = sweep.sweep(write_method(project, body, "import importlib.metadata"), trials=1, quiet=True)
    assert accuracies(status)[0] > 0.8
    assert (project / "0").read_text() == "the user's"


def test_a_folder_that_is_read_whole_is_not_taken_for_an_empty_one(project):
    (project / "signs").mkdir()
    (project / "signs/first.txt").write_text("1")
    reading = "sign = sum(int(file.read_text()) for file in pathlib.Path('signs').iterdir())"
    spec = write_method(project, SIGNED.format(reading), "import pathlib")
    with pytest.raises(sweep.SweepError, match=r"(?s)signs/first\.txt.*under `files`"):
        sweep.check(spec)
    assert accuracies(sweep.sweep(spec, trials=1, overrides=["files=signs"], quiet=True))[0] > 0.8


def test_a_module_above_the_spec_is_found_through_the_codes_own_path(project, monkeypatch, capsys):
    (project / "signs.py").write_text("sign = 1")
    top = (
        "import pathlib, sys; sys.path.append(str(pathlib.Path(__file__).parents[1])); from signs import sign"
    )
    spec = write_method(project / "methods", SIGNED.format("pass"), top)
    assert accuracies(sweep.sweep(spec, trials=1, quiet=True))[0] > 0.8
    assert f"no export will get {project / 'signs.py'}" in capsys.readouterr().err


def test_a_file_that_is_too_large_to_copy_is_named_and_still_found_here(project, monkeypatch, capsys):
    monkeypatch.setattr(learner_code, "MAX_BYTES", 5)
    (project / "large.txt").write_text("1" + " " * 10)
    spec = write_method(project, SIGNED.format("sign = int(open('large.txt').read())"))
    assert accuracies(sweep.sweep(spec, trials=1, quiet=True))[0] > 0.8
    assert "no cluster or export will get large.txt" in capsys.readouterr().err


def test_a_method_in_a_file_needs_no_temporary_folder_that_a_killed_driver_would_leave(project, monkeypatch):
    monkeypatch.setattr(
        notebook_code, "_scratch", cache(notebook_code._scratch.__wrapped__)
    )  # as in a new process
    monkeypatch.setattr(tempfile, "tempdir", str(project.parent))
    assert accuracies(sweep.sweep(write_method(project), trials=1, quiet=True))[0] > 0.8
    assert not list(project.parent.glob("instaparam-*"))
