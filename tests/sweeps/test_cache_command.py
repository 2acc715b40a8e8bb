"""`instaparam cache`."""

import json
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

import sweep
from instaparam_core.data.sources import cache
from tests.commands import instaparam
from tests.core.data.sources.files import levels, load, write_pets


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A cache with decoded images, and features that were last used in 2001."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    load("folder", write_pets(tmp_path / "pets"))
    (features := tmp_path / "instaparam/features/key").mkdir(parents=True)
    (features / "about.json").write_text('{"description": "features of [a model]"}')
    for shard in ("0a-1000.npz", "0b-24.npz"):
        (features / shard).write_bytes(bytes(480))
    os.utime(features, (10**9, 10**9))
    return tmp_path / "instaparam"


def test_each_entry_is_listed_with_its_size_and_last_use(folder, tmp_path):
    images, features = json.loads(instaparam("cache", "--json").stdout)["entries"]
    (file,) = folder.glob("*.npy")
    assert images["description"] == f"decoded images of {tmp_path / 'pets'}"
    assert images["bytes"] == file.stat().st_size
    assert (features["description"], features["bytes"]) == ("features of [a model], for 1,024 examples", 1000)
    assert all(part in instaparam("cache").stdout for part in ("[a model]", "1.0 kB", "2001-09-0"))

    os.utime(file, (0, 0))
    assert sweep.cache().entries[0].name == "key"
    load("folder", tmp_path / "pets")
    assert sweep.cache().entries[1].name == "key"


def test_some_or_all_are_cleared(folder):
    assert "nothing of this name" in instaparam("cache", "clear", "key", "..", expect=2).stderr
    assert "`clear`" in instaparam("cache", "key", expect=2).stderr
    assert "Cleared 1 item, of 1.0 kB" in instaparam("cache", "clear", "ke").stdout
    assert len(sweep.cache(clear=[]).entries) == 1
    (folder / f"{'0' * 16}-{'0' * 32}.partial").touch()
    assert "Cleared 2 items" in instaparam("cache", "--clear").stdout
    assert [path.name for path in folder.rglob("*")] == ["features"]
    assert "Nothing is kept" in instaparam("cache").stdout


def test_what_is_not_ours_stays(folder, tmp_path):
    others = [folder / name for name in ("mine.npy", "features/key/mine.npz", "features/mine/0a-1.npz")]
    others += [tmp_path / "linked/about.json"]
    for file in others:
        file.parent.mkdir(exist_ok=True)
        file.write_text('{"description": "mine"}')
    (folder / "features/link").symlink_to(tmp_path / "linked")
    assert len(sweep.cache(clear=True).cleared) == 2
    assert all(file.exists() for file in others)


def test_what_is_in_use_stays(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "free_bytes", lambda: 1)
    dataset = load("folder", tmp_path / "pets")
    with cache.in_use(folder / "features/key"):
        assert instaparam("cache", "clear").stdout.count("which a process is using") == 2
    assert [entry.name for entry in sweep.cache(clear=True).cleared] == ["key"]
    assert levels(pickle.loads(pickle.dumps(dataset)).x_train) == [10, 20]
    del dataset
    assert sweep.cache(clear=True).entries == []


@pytest.mark.usefixtures("folder")
def test_an_entry_that_is_being_filled_survives_a_clearing(monkeypatch):
    def fill(allocate):
        array = allocate((4, 2), np.float32)
        array[:2] = 1
        assert len(sweep.cache(clear=True).in_use) == 1
        array[2:] = 2
        return array

    monkeypatch.setattr(cache, "SMALL_BYTES", 1)
    assert cache.cached("name", ["stamp"], "rows", fill).images[:, 0].tolist() == [1, 1, 2, 2]
    assert [entry.description for entry in sweep.cache().entries] == ["rows"]


@pytest.mark.usefixtures("folder")
def test_it_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "sweep", "cache"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "numpy" in imported
    assert not imported & {"torch", "ray", "mlflow", "optuna", "pandas", "sklearn"}
