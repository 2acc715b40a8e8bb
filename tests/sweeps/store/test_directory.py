import json
import shutil
import time

import numpy as np
import pytest
from filelock import FileLock

import sweep
from sweep.store.directory import SweepDirectory
from tests.core.builders import digits
from tests.sweeps.in_process import in_process
from tests.sweeps.toy import sweep_in_process, toy_spec


@pytest.fixture(autouse=True)
def _in_process():
    with in_process():
        yield


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("swept")
    sweep_in_process(toy_spec(folder, params={"decay": 0.1}, search={"trials": 2}), folder / "out")
    return folder


@pytest.fixture
def stored(swept, tmp_path):
    """The spec of a finished sweep of two trials, and its directory."""
    shutil.copytree(swept, tmp_path, dirs_exist_ok=True)
    return tmp_path / "toy.yaml", tmp_path / "out"


def contents(directory):
    return {file: file.read_bytes() for file in directory.rglob("[!.]*") if file.is_file()}


def save_digits(path, count=None):
    data = digits()
    np.savez(
        path,
        x_train=data.x_train[:count],
        y_train=data.y_train[:count],
        x_test=data.x_test,
        y_test=data.y_test,
    )
    return ["data.source=npz", f"data.path={path}"]


@pytest.mark.parametrize(
    ("override", "named"),
    [
        ("data.tasks=2", "data.tasks: 5 before, 2 now"),
        ("protocol.batch_size=5", "protocol.batch_size: 10 before, 5 now"),
        ("method=finetune", "method: toy_method:Toy before, finetune now"),
        ("seed=3", "seed: 0 before, 3 now"),
        ("params.fault=idle", 'params.fault: "none" before, "idle" now'),
        ("space.fault=[none, idle]", r'space.fault: absent before, \["none", "idle"\] now'),
        ("space.lr.when={fault: none}", r'space.lr: .* before, .*"when".* now'),
        ("params.decay=0", "space.decay: .* before, absent now"),
    ],
)
def test_resuming_with_other_settings_is_refused_by_name(stored, override, named):
    spec, directory = stored
    before = contents(directory)
    with pytest.raises(sweep.InputError, match=named):
        sweep.sweep(spec, out=directory, overrides=[override])
    assert contents(directory) == before


def test_resuming_on_other_images_is_refused(stored, tmp_path):
    with pytest.raises(sweep.InputError, match=r"fewer\.npz does not hold the training images"):
        sweep.sweep(stored[0], out=stored[1], overrides=save_digits(tmp_path / "fewer.npz", 1400))


def test_the_threshold_the_resources_and_the_datas_place_may_change(stored, tmp_path):
    spec, directory = stored
    overrides = [
        "objective.min_accuracy=0.999",
        "search.max_concurrent=1",
        *save_digits(tmp_path / "same.npz"),
    ]
    assert sweep.status(directory).best is not None
    assert sweep.sweep(spec, out=directory, overrides=overrides, quiet=True).best is None
    with pytest.raises(
        sweep.SweepError, match=r"No complete trial reaches objective.min_accuracy \(99.90%\)"
    ):
        sweep.export(directory)


def test_a_parameter_that_the_method_gained_counts_as_its_default(stored):
    spec, directory = stored
    stored_spec = directory / "spec.yaml"
    stored_spec.write_text(stored_spec.read_text().replace("  fault: none\n", ""))
    with pytest.raises(sweep.InputError, match=r"params\.fault"):
        sweep.sweep(spec, out=directory, overrides=["params.fault=idle"])
    assert len(sweep.sweep(spec, out=directory, quiet=True).trials) == 2


def test_a_second_driver_is_refused(stored):
    spec, directory = stored
    with SweepDirectory(directory).locked():
        for verb in (lambda: sweep.sweep(spec, out=directory), lambda: sweep.confirm(directory)):
            with pytest.raises(sweep.InputError, match="in use by another instaparam process"):
                verb()
        assert len(sweep.status(directory).trials) == 2


@pytest.mark.parametrize(
    "verb", [sweep.status, sweep.export, sweep.confirm, sweep.report, sweep.sync, sweep.sweep]
)
def test_a_newer_format_is_refused_by_name(stored, verb):
    (stored[1] / "sweep.json").write_text(json.dumps({"format": 99, "all": "else differs"}))
    with pytest.raises(sweep.InputError, match="is in format 99, and this release reads up to format 3"):
        verb(stored[1])


def test_a_folder_with_other_things_in_it_is_left_alone(tmp_path):
    spec = toy_spec(tmp_path)
    with pytest.raises(sweep.InputError, match="is not a sweep directory"):
        sweep.sweep(spec, out=tmp_path)
    with pytest.raises(sweep.InputError, match="is a file"):
        sweep.sweep(spec, out=spec)
    assert not (tmp_path / ".lock").exists()


def test_the_folder_above_a_sweep_gets_a_hint(stored):
    with pytest.raises(sweep.InputError, match=r"Did you mean .*out\?"):
        sweep.status(stored[1].parent)


def test_a_lock_that_is_held_for_a_moment_is_not_taken_for_a_driver(tmp_path, monkeypatch):
    directory = SweepDirectory(tmp_path)
    with directory.locked():
        assert directory.in_use

    with FileLock(tmp_path / ".lock") as another_reader:
        monkeypatch.setattr(time, "sleep", lambda _: another_reader.release())
        assert not directory.in_use
