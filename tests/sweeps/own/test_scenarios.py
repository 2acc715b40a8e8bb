"""Each scenario, from its spec to its report."""

import numpy as np
import pytest
import yaml
from PIL import Image

import sweep
from sweep.results import Results
from tests.commands import instaparam
from tests.core.builders import digits
from tests.core.data.sources.files import save
from tests.sweeps.in_process import in_process


def arrays():
    data = digits()
    return {name: getattr(data, name) for name in ("x_train", "y_train", "x_test", "y_test")}


def with_tasks(_):
    np.savez(
        "own.npz", **arrays(), **{f"t_{s}": np.arange(len(arrays()[f"y_{s}"])) % 3 for s in ("train", "test")}
    )
    return {"source": "npz", "path": "own.npz"}


def features(_):
    np.savez("own.npz", **{k: v.reshape(len(v), -1) / 7 if k[0] == "x" else v for k, v in arrays().items()})
    return {"source": "npz", "path": "own.npz", "tasks": 2}


def folders(folder):
    for split in ("train", "test"):
        for index, (x, y) in enumerate(
            zip(arrays()[f"x_{split}"][:300], arrays()[f"y_{split}"], strict=False)
        ):
            save(Image.fromarray(x[..., 0]), folder / f"own/task{y // 5}/{split}/{y}/{index}.png")
    return {"source": "folder", "path": "own"}


def function(folder):
    np.savez("own.npz", **arrays())
    (folder / "own_source.py").write_text("import numpy\ndef load(path):\n    return dict(numpy.load(path))")
    return {"source": "own_source:load", "path": "own.npz", "tasks": 2}


# The data, the protocol, and the setting and the classes of each task that they come to.
SCENARIOS = {
    "rotated": (
        lambda _: {"scenario": "rotated", "tasks": 3, "degrees_per_task": 20},
        {},
        "domain",
        [10] * 3,
    ),
    "permuted": (
        lambda _: {"scenario": "permuted", "tasks": 2},
        {"setting": "task_incremental"},
        "task",
        [10] * 2,
    ),
    "task numbers": (with_tasks, {"setting": "domain_incremental"}, "domain", [10] * 3),
    "a folder a task": (folders, {"task_known": False}, "class", [5, 5]),
    "uneven": (
        lambda _: {"classes_per_task": [6, 2], "class_order": [*range(9, -1, -1)]},
        {"setting": "class-incremental"},
        "class",
        [6, 2, 2],
    ),
    "features": (features, {}, "task", [5, 5]),
    "a function": (function, {}, "task", [5, 5]),
}


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with in_process():
        yield


REPORTED = ("rotated", "uneven", "features")
"""A report takes seconds. These have each setting, and features. Under `soak`, all get one."""


@pytest.mark.parametrize(
    ("name", "is_reported"),
    [(name, name in REPORTED) for name in SCENARIOS]
    + [pytest.param(name, True, marks=pytest.mark.soak) for name in SCENARIOS if name not in REPORTED],
)
def test_a_scenario_is_swept_confirmed_exported_and_reported(tmp_path, name, is_reported):
    make, protocol, setting, classes = SCENARIOS[name]
    spec = {
        "data": {"source": "digits", "samples_per_task": 150} | make(tmp_path),
        "protocol": protocol,
        "method": "slda",
        "params": {"backbone": "identity", "shrinkage": 0.1},
    }
    if name == "features":  # it routes, and its report has no images to show
        spec |= {"method": "instaparam", "params": {}, "space": {"graph_lr": {"low": 0.002, "high": 0.02}}}
    (tmp_path / "own.yaml").write_text(yaml.safe_dump(spec))
    sweep.sweep("own.yaml", out="out", trials=2, quiet=True)
    status = sweep.sweep("own.yaml", out="out", trials=3, quiet=True)
    assert Results.read("out").spec.protocol.setting == f"{setting}_incremental"
    confirmed = sweep.confirm("out", top=1, seeds=2, fresh_class_orders=True, quiet=True)
    assert confirmed.trials[0].test.average_accuracy.mean > 0.6

    sweep.export("out", "export/best.yaml")
    run = sweep.train("export/best.yaml", quiet=True)
    assert run.validation == status.trials[confirmed.winner].validation
    model = sweep.load_model(sweep.export("out", "export/best.pt")[0])
    assert list(map(len, model.tasks)) == classes
    x, y = (
        np.load("own.npz")["x_test"] if name == "features" else digits().x_test,
        digits().y_test.astype(str),
    )
    own = np.isin(y, model.tasks[1])
    assert np.mean(model.predict(x[own], 1) == y[own]) > 0.7
    if is_reported:
        page = sweep.report("out").read_text(encoding="utf-8")
        assert "Trial" in page
        assert ("Examples grouped by architecture" in page) == (name == "features")


def test_a_third_value_in_data_from_python_is_the_task_only_if_the_spec_says_so():
    data = digits()
    splits = [(x, y, y // 5) for x, y in ((data.x_train, data.y_train), (data.x_test, data.y_test))]
    spec = {"data": {"source": splits}, "method": "slda", "params": {"backbone": "identity"}}
    with pytest.raises(sweep.InputError, match="could be one of 2 tasks"):
        sweep.train(spec, quiet=True)
    for scenario, tasks in (("given", 2), ("split", 5)):
        run = sweep.train(spec, overrides={"data.scenario": scenario}, quiet=True)
        assert len(run.test.accuracy_matrix) == tasks
        sweep.sweep(spec, out=scenario, trials=1, overrides={"data.scenario": scenario}, quiet=True)
        resumed = sweep.sweep(spec, out=scenario, trials=2, quiet=True)  # a stored sweep has said it
        assert len(resumed.trials[1].validation.accuracy_matrix) == tasks


def test_a_flag_replaces_either_way_of_saying_the_setting():
    for written, flag in (
        ({"task_known": True}, "setting=class_incremental"),
        ({"setting": "task_incremental"}, "task_known=false"),
    ):
        spec = {
            "data": {"source": "digits"},
            "protocol": written,
            "method": "slda",
            "params": {"backbone": "identity"},
        }
        assert sweep.train(spec, overrides=[f"protocol.{flag}"], quiet=True).test.task_incremental_accuracy
    with pytest.raises(sweep.InputError, match="task_known contradicts setting"):
        sweep.train(spec | {"protocol": {"setting": "class_incremental", "task_known": True}})


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("data.tasks=[6, 2, 2]", r"write classes_per_task: [6, 2, 2]"),
        ("data.degrees_per_task=10", "is for data.scenario: rotated"),
        ("data.scenario=permuted", "InstAParam cannot serve"),
    ],
)
def test_keys_that_do_not_go_together_are_refused(tmp_path, flag, message):
    (tmp_path / "own.yaml").write_text("data: {source: digits}")
    assert message in instaparam("sweep", "own.yaml", "--set", flag, expect=2).stderr
