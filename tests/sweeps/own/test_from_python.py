"""Classes and data that are passed as objects. A cell is run as IPython runs it, with its lines cached."""

import importlib
import linecache
import os
import subprocess
import sys
import uuid
from contextlib import nullcontext
from types import ModuleType

import numpy as np
import pytest
import torch
from torch.utils.data import TensorDataset

import sweep
from instaparam_core.data.sources.objects import held
from instaparam_core.project import modules_below, users_modules
from tests.core.builders import digits
from tests.sweeps.own.methods import MEANS, accuracies, write_method

SMALL = {"tasks": 2, "samples_per_task": 60}
CELLS = [
    "import torch\nimport torch.nn.functional as F",
    "import enum\nMode = enum.Enum('Mode', 'FLAT')",
    "SHIFT, WEIGHTS, SECRET = 1.5, torch.linspace(1, 2, 64), 'unused'",
    "import dataclasses\n@dataclasses.dataclass\nclass Config:\n    power: int = 2\nCONFIG = Config(1)",
    "def weighted(x):\n"
    "    return F.relu(x.flatten(Mode.FLAT.value) + SHIFT) * WEIGHTS**CONFIG.power  # as in the paper",
    MEANS + "    def observe(self, x, y): super().observe(weighted(x), y)\n"
    "    def predict(self, x, task): return super().predict(weighted(x), task)",
]
FACTORY = """
def make(sign):
    class Made(Means):
        def predict(self, x, task):
            return sign * super().predict(x, task)
    return Made
Mine = make(-1)
"""


def signed(sign):
    return f"{MEANS}    def predict(self, x, task): return {sign} * super().predict(x, task)"


@pytest.fixture
def notebook(project, monkeypatch):
    """Starts a kernel, runs cells in it, and returns its namespace."""
    for name in modules_below(users_modules()):  # what earlier tests have imported
        monkeypatch.delitem(sys.modules, name)

    def run(*cells, with_source=True):
        monkeypatch.setitem(sys.modules, "__main__", main := ModuleType("__main__"))
        for cell in cells:
            name = f"<cell-{uuid.uuid4().hex}>"
            if with_source:
                monkeypatch.setitem(linecache.cache, name, (len(cell), None, cell.splitlines(True), name))
            exec(compile(cell, name, "exec"), vars(main))
        return main

    return run


def spec_of(method):
    return {"data": {"source": "digits", **SMALL}, "method": method, "search": {"pruner": "none"}}


def test_a_class_from_cells_sweeps_resumes_in_a_new_kernel_and_exports_as_source(notebook, project):
    spec = spec_of(notebook(*CELLS).Mine)
    assert sweep.check(spec["method"]) is None
    trained = sweep.train(spec, quiet=True).validation.average_accuracy
    assert accuracies(sweep.sweep(spec, out="out", trials=1, quiet=True)) == [trained]
    assert len(sweep.sweep(spec_of(notebook(*CELLS).Mine), out="out", trials=2, quiet=True).trials) == 2

    notebook()
    exported, module, _ = sweep.export("out", "export/best.yaml")
    assert "# as in the paper" in module.read_text()
    assert "class Means(Learner):" in module.read_text()
    assert "SECRET" not in module.read_text()
    status = sweep.status("out")
    assert sweep.train(exported, quiet=True).validation == status.trials[status.best].validation


@pytest.mark.usefixtures("unchecked")
def test_loading_an_export_leaves_the_kernels_class_as_it_is(notebook):
    cells = notebook("SIGN = 1", signed("SIGN"))
    sweep.sweep(spec_of(cells.Mine), out="out", trials=1, quiet=True)
    sweep.load_model(sweep.export("out", "export/best.pt")[0])
    cells.SIGN = -1
    assert sweep.train(spec_of(cells.Mine), quiet=True).test.average_accuracy < 0.1


@pytest.mark.usefixtures("unchecked")
def test_a_class_that_was_edited_is_not_mixed_into_the_old_sweep(notebook):
    sweep.sweep(spec_of(notebook(*CELLS).Mine), out="out", trials=1, quiet=True)
    with pytest.raises(sweep.InputError, match=r"that it uses has changed\nGive --out a new folder"):
        sweep.sweep(spec_of(notebook(*CELLS, "SHIFT = 0.5").Mine), out="out", quiet=True)


@pytest.mark.parametrize(
    ("cells", "with_source"),
    [
        (CELLS, False),
        ([*CELLS, "Mine.predict = lambda self, x, task: -Means.predict(self, weighted(x), task)"], True),
        (["RATE = 0.9", MEANS.replace("= 0.1", "= RATE") + "    pass", "RATE = 0.0"], True),
        (
            [
                MEANS + "    pass",
                FACTORY,
            ],
            True,
        ),
        (
            [
                "def times(k):\n    def f(): return k\n    return f\na, b = times(1), times(-1)",
                signed("a() * b()"),
            ],
            True,
        ),
        ([signed("self.sign") + "\n    sign = torch.tensor(1.0)", "Mine.sign = torch.tensor(-1.0)"], True),
        (["SIGN = -1\ndef f(*, sign=SIGN): return sign", signed("f()"), "SIGN = 1"], True),
    ],
    ids=[
        "without source",
        "patched",
        "a default that has moved",
        "a closure",
        "two",
        "a tensor",
        "a keyword",
    ],
)
def test_a_sweep_runs_the_class_as_it_is_in_the_kernel(notebook, cells, with_source):
    spec = spec_of(notebook(*cells, with_source=with_source).Mine)
    trained = sweep.train(spec, quiet=True).validation.average_accuracy
    assert accuracies(sweep.sweep(spec, trials=1, quiet=True)) == [trained]


def test_an_imported_class_is_its_files_present_one_and_its_module_stays_the_callers(
    notebook, project, monkeypatch
):
    write_method(project)
    monkeypatch.syspath_prepend(project)
    monkeypatch.delitem(sys.modules, "mine", raising=False)
    cells = notebook("import mine\nfrom mine import Mine")
    for trials in (1, 2):
        assert min(accuracies(sweep.sweep(spec_of(cells.Mine), out="first", trials=trials, quiet=True))) > 0.8
    write_method(project, "def predict(self, x, task): return -super().predict(x, task)")
    for out in ("edited", "reloaded"):
        assert sweep.train(spec_of(cells.Mine), quiet=True).test.average_accuracy < 0.1
        assert accuracies(sweep.sweep(spec_of(cells.Mine), out=out, trials=1, quiet=True))[0] < 0.1
        assert importlib.reload(cells.mine) is cells.mine


@pytest.mark.parametrize("old", [True, False], ids=["a file from before the process", "a newer file"])
@pytest.mark.parametrize(
    ("patch", "name"),
    [("mine.CONFIG.sign = -1", "mine.CONFIG"), ("mine.Mine.end_task = lambda self, task: 0", "mine.Mine")],
)
def test_what_a_script_sets_in_a_module_is_not_lost_in_silence(
    notebook, project, monkeypatch, capsys, old, patch, name
):
    write_method(
        project, top="import argparse, time; CONFIG, BEGUN = argparse.Namespace(sign=1), time.time()"
    )
    if old:
        os.utime(project / "mine.py", (1e9, 1e9))
    monkeypatch.syspath_prepend(project)
    monkeypatch.delitem(sys.modules, "mine", raising=False)
    assert sweep.check(notebook("import mine").mine.Mine) is None
    assert not capsys.readouterr().err
    spec = spec_of(notebook("import mine", patch).mine.Mine)
    refusal = f"{name} in this process is not what importing the file gives"
    with nullcontext() if old else pytest.raises(sweep.InputError, match=refusal):
        sweep.train(spec, quiet=True)  # a module that cannot have changed runs as it is
    with pytest.raises(sweep.InputError, match=refusal):
        sweep.sweep(spec, trials=1, quiet=True)
    (project / "mine.py").write_text((project / "mine.py").read_text() + "# An edit does not hide it.")
    with pytest.raises(sweep.InputError, match=refusal):
        sweep.train(spec, quiet=True)


@pytest.mark.parametrize("name", ["RATE", "UNSET"])
def test_a_value_in_a_module_that_the_method_imports_late_is_refused_too(
    notebook, project, monkeypatch, name
):
    (project / "config.py").write_text("RATE = 0.01")
    (project / "notes.py").write_text("RATE = 0.01")
    spec = write_method(project, "def end_task(self, task): import config")
    monkeypatch.syspath_prepend(project)
    for module in ("config", "notes", "mine"):
        monkeypatch.delitem(sys.modules, module, raising=False)
    notebook("import config, notes", f"config.{name} = notes.RATE = 0.1")
    with pytest.raises(sweep.InputError, match=f"^config.{name} in this process"):
        sweep.sweep(spec, trials=1, quiet=True)


@pytest.mark.parametrize("old", [True, False], ids=["a file from before the process", "a newer file"])
def test_what_an_import_draws_or_a_run_leaves_or_an_edit_changes_is_not_taken_for_a_set_value(
    notebook, project, monkeypatch, old
):
    top = "import torch; SEEN, NOISE, SIGN = [], torch.rand(3), +1"
    write_method(project, "def end_task(self, task): SEEN.append(task)", top)
    if old:
        os.utime(project / "mine.py", (1e9, 1e9))
    monkeypatch.syspath_prepend(project)
    monkeypatch.delitem(sys.modules, "mine", raising=False)
    spec = spec_of(notebook("import mine").mine.Mine)
    trained = sweep.train(spec, quiet=True).validation.average_accuracy
    assert accuracies(sweep.sweep(spec, trials=1, quiet=True)) == [trained]
    (project / "mine.py").write_text((project / "mine.py").read_text().replace("+1", "-1"))
    assert sweep.train(spec, quiet=True).validation.average_accuracy == trained


def test_a_library_that_wraps_a_function_of_another_on_import_is_not_taken_for_a_set_value(
    notebook, project, monkeypatch
):
    """Avalanche does so. In a second import, the wrapper encloses the first wrapper and not the original."""
    (library := project.parent / "library/snowslide").mkdir(parents=True)
    (library / "__init__.py").write_text(
        "import torch\n"
        "def wrapped(inner):\n"
        "    def add(self, other): return inner(self, other)\n"
        "    return add\n"
        "add = torch.utils.data.Dataset.__add__ = wrapped(torch.utils.data.Dataset.__add__)"
    )
    monkeypatch.setattr(torch.utils.data.Dataset, "__add__", torch.utils.data.Dataset.__add__)
    monkeypatch.syspath_prepend(library.parent)
    spec = write_method(project, top="import snowslide")
    assert sweep.check(spec) is None
    notebook("import snowslide")
    assert sweep.check(spec) is None
    del sys.modules["snowslide"]


def test_a_value_in_the_module_of_a_data_function_is_refused_too(notebook, project, monkeypatch):
    (project / "own_data.py").write_text(
        "import numpy as np\nCOUNT = 80\n"
        "def load(): return [(np.random.rand(COUNT, 64), np.arange(COUNT) % 4) for _ in 'ab']"
    )
    monkeypatch.syspath_prepend(project)
    notebook("import own_data", "own_data.COUNT = 40")
    with pytest.raises(sweep.InputError, match=r"^own_data\.COUNT in this process"):
        sweep.sweep({"data": {"source": "own_data:load", "tasks": 2}, "method": "slda"}, quiet=True)
    del sys.modules["own_data"]


def test_a_class_from_cells_takes_along_its_helper_its_weights_and_a_global_network(
    notebook, project, monkeypatch
):
    (project / "lab_scale.py").write_text("SCALE = 2")
    torch.save(torch.ones(1), project / "sign.pt")
    monkeypatch.syspath_prepend(project)
    cells = "import lab_scale, torch; NOISE = torch.nn.Dropout(0.9)"
    spec = spec_of(notebook(cells, signed("NOISE(lab_scale.SCALE * torch.load('sign.pt'))")).Mine)
    assert accuracies(sweep.sweep(spec, out="out", trials=1, quiet=True))[0] > 0.8
    assert {"lab_scale.py", "sign.pt"} < {file.name for file in sweep.export("out", "export/best.yaml")}
    del sys.modules["lab_scale"]


@pytest.mark.system  # it starts Python twice
def test_a_script_is_not_run_again_and_its_class_has_one_name_in_every_process(project):
    cells = [
        *CELLS,
        "Mine.words = {'a', 'b', 'c', 'd'}",
        "from sweep.spec import load_spec",
        "from sweep.user_code import notebook_code",
        "print(name := notebook_code.importable_name(Mine))",
    ]
    resolving = "load_spec({'data': {'source': 'digits'}, 'method': name}, searching=True)"
    printed = []
    for hashes, more in (("1", []), ("2", [resolving])):
        (script := project / f"script_{hashes}.py").write_text("\n".join([*cells, *more]))
        environment = os.environ | {"PYTHONHASHSEED": hashes}
        printed.append(
            subprocess.check_output([sys.executable, script], env=environment, stderr=subprocess.STDOUT)
        )
    assert printed[0] == printed[1]


def test_a_backbone_may_be_a_function_from_a_cell(notebook):
    backbone = notebook("import torch\nflat = lambda info: torch.nn.Flatten()").flat
    spec = spec_of("slda") | {"params": {"backbone": backbone}}
    trained = sweep.train(spec, quiet=True).validation.average_accuracy
    assert accuracies(sweep.sweep(spec, trials=1, quiet=True)) == [trained]


def test_what_cannot_leave_the_kernel_is_named(notebook):
    cells = ["lock = __import__('threading').Lock()", MEANS + "    def end_task(self, task): lock.locked()"]
    with pytest.raises(sweep.InputError, match=r"cannot be sent to another process.*_thread\.lock"):
        sweep.sweep(spec_of(notebook(*cells).Mine), quiet=True)


def datasets():
    data = digits()
    splits = ((data.x_train, data.y_train), (data.x_test, data.y_test))
    return tuple(TensorDataset(torch.tensor(x).permute(0, 3, 1, 2) / 255, torch.tensor(y)) for x, y in splits)


def test_data_may_be_given_wherever_a_user_would_put_it(notebook):
    method, data = notebook(*CELLS).Mine, digits()
    wanted = sweep.train(spec_of(method), quiet=True).test
    named = {name: getattr(data, name) for name in ("x_train", "y_train", "x_test", "y_test")}
    for spec, overrides in [
        ({"data": {"source": datasets(), **SMALL}}, {}),
        ({"data": named | SMALL}, {}),
        ({"data": datasets()}, {f"data.{key}": value for key, value in SMALL.items()}),
        ({"data": {"source": "npz", "path": "absent.npz", **SMALL}}, {"data": named}),
        ({"data": {"source": "cifar10", **SMALL}}, {"data.source": datasets}),
    ]:
        assert sweep.train(spec, overrides=overrides | {"method": method}, quiet=True).test == wanted


@pytest.mark.usefixtures("unchecked")
def test_data_from_python_is_used_while_it_is_held_and_then_asked_for(notebook, capsys):
    spec = spec_of(notebook(*CELLS).Mine) | {"data": {"source": datasets(), **SMALL}}
    sweep.sweep(spec, out="out", trials=1, quiet=True)
    confirmed = sweep.confirm("out", top=1, seeds=2, quiet=True)
    images, labels = datasets()[1].tensors
    model = sweep.load_model(sweep.export("out", "export/best.pt")[0])
    assert np.mean(np.array(model.predict(images), int) == labels.numpy()) > 0.6

    held.clear()
    sweep.export("out", "export/best.yaml")
    assert "the spec does not hold the data" in capsys.readouterr().err
    for needs_it in (
        lambda: sweep.train("export/best.yaml"),
        lambda: sweep.sweep("out"),
        lambda: sweep.confirm("out"),
    ):
        with pytest.raises(sweep.InputError, match=r"passed from Python, and is not stored\. Pass it again"):
            needs_it()
    again = sweep.confirm("out", top=1, seeds=2, overrides={"data.source": datasets()}, quiet=True)
    assert again.trials == confirmed.trials


@pytest.mark.usefixtures("unchecked")
def test_classes_are_compared_and_every_outcome_displays_as_a_table(notebook):
    cells = notebook(*CELLS)
    spec = {"name": "<b>", "data": {"source": datasets(), **SMALL}, "methods": [cells.Mine, cells.Means]}
    compared = sweep.compare(spec, out="out", trials=1, seeds=2, quiet=True)
    assert [(cell.method, cell.state) for cell in compared.cells] == [
        ("Mine", "complete"),
        ("Means", "complete"),
    ]
    run = sweep.train(spec_of(cells.Mine), quiet=True)
    status = sweep.sweep(spec_of(cells.Mine) | {"name": "<b>"}, out="one", trials=1, quiet=True)
    confirmed = sweep.confirm("one", top=1, seeds=2, quiet=True)
    for outcome, mean in [
        (compared, compared.cells[0].test.average_accuracy.mean),
        (run, run.test.average_accuracy),
        (status, status.trials[0].validation.average_accuracy),
        (confirmed, confirmed.trials[0].test.average_accuracy.mean),
    ]:
        html = outcome._repr_html_()
        assert "<table>" in html
        assert f">{100 * mean:.2f}" in html
        assert "<b>" not in html
    assert "<th>on 2</th>" in run._repr_html_()
