"""Large npz files, whose arrays are mapped from the cache."""

import hashlib
import pickle
import re
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest

from instaparam_core.config import DataConfig
from instaparam_core.data import dataset as dataset_module
from instaparam_core.data import mapping
from instaparam_core.data.sources import cache as cache_module
from instaparam_core.data.sources import load_dataset, npz
from instaparam_core.errors import InputError

PIXELS = np.random.RandomState(0).randint(0, 256, (24, 6, 5, 3)).astype(np.uint8)
Y = np.arange(24) % 4
INPUTS = {
    "bytes": PIXELS,
    "channels first": PIXELS.transpose(0, 3, 1, 2).copy() / 255,
    "normalised": (PIXELS / 255 - 0.5) / 0.5,
    "features": PIXELS.reshape(24, -1) / 7,
    "features by column": np.asfortranarray(PIXELS.reshape(24, -1) / 7),
    "sequences, with a note": PIXELS.reshape(24, 9, 10) / 7 - 9,
    "tokens": PIXELS.reshape(24, -1).astype(np.int64),
}


def save(path, x=PIXELS, **others):
    np.savez(path, x_train=x[:16], y_train=Y[:16], x_test=x[16:20], y_test=Y[16:20], **others)
    return path


def load(path, **settings):
    return load_dataset(DataConfig(source="npz", path=str(path), **settings))


@pytest.fixture
def all_are_large(monkeypatch):
    monkeypatch.setattr(cache_module, "SMALL_BYTES", 1)
    monkeypatch.setattr(mapping, "_BLOCK_VALUES", 300)


@pytest.mark.parametrize("inputs", INPUTS)
@pytest.mark.parametrize("more", ["groups", "tasks and validation"])
def test_each_reading_equals_that_in_memory(tmp_path, request, capsys, inputs, more):
    x = INPUTS[inputs]
    others = {"g_train": np.arange(16) // 2, "classes": list("abcd")}
    if more != "groups":
        others = {"t_train": Y[:16] // 2, "x_val": x[20:], "y_val": Y[20:]}
    path = save(tmp_path / "own.npz", x, **others)
    wanted, notes = load(path), capsys.readouterr().err
    prints = wanted.fingerprint(), wanted.fingerprint("test")
    request.getfixturevalue("all_are_large")
    for _ in range(2):
        found = load(path)
        assert not found.x_train.flags.writeable
        assert capsys.readouterr().err == notes
        assert (found.fingerprint(), found.fingerprint("test")) == prints
        for name in [*(field.name for field in fields(found)), "train_digests", "test_digests"]:
            assert type(getattr(found, name)) is type(getattr(wanted, name))
            np.testing.assert_equal(getattr(found, name), getattr(wanted, name))


@pytest.mark.usefixtures("all_are_large")
def test_a_later_reading_goes_through_no_example(tmp_path, monkeypatch):
    load(path := save(tmp_path / "own.npz"))
    monkeypatch.delattr(npz, "arrays_in")
    monkeypatch.delattr(dataset_module, "blocks")
    by_hand = hashlib.sha256(b"(16, 6, 5, 3)" + PIXELS[:16].tobytes() + Y[:16].tobytes()).hexdigest()[:16]
    assert load(path).without_test().fingerprint() == by_hand
    assert load(path, scenario="split").fingerprint() == by_hand


@pytest.mark.usefixtures("all_are_large")
def test_other_contents_and_other_settings_are_noticed(tmp_path, cache):
    load(path := save(tmp_path / "own.npz"))
    assert np.array_equal(load(save(path, PIXELS[::-1])).x_train, PIXELS[::-1][:16])
    assert len(list(cache.iterdir())) == 1
    save(path, PIXELS[..., 0], t_train=Y[:16] // 2, x_val=PIXELS[20:, ..., 0], y_val=Y[20:])
    assert (load(path).task_count, load(path, scenario="split").task_count) == (2, None)
    assert (load(path).own_validation, load(path, validation=0.2).own_validation) == (4, 0)
    assert (load(path).kind, load(path, kind="features").kind) == ("images", "tokens")


@pytest.mark.usefixtures("all_are_large")
def test_copies_in_the_test_data_are_refused_at_each_reading(tmp_path):
    path = save(tmp_path / "own.npz", np.tile(PIXELS[:4], (6, 1, 1, 1)))
    for _ in range(2):
        with pytest.raises(InputError, match="4 of the 4 test images are also training images"):
            load(path)


@pytest.mark.usefixtures("all_are_large")
def test_a_damaged_pixel_is_refused(tmp_path, cache):
    path = save(tmp_path / "own.npz", x := np.repeat(PIXELS, 20, axis=1))
    path.write_bytes(path.read_bytes().replace(x[15].tobytes(), x[14].tobytes()))
    with pytest.raises(InputError, match="Bad CRC"):
        load(path)
    assert list(cache.iterdir()) == []


@pytest.mark.usefixtures("all_are_large")
def test_without_a_cache_the_file_is_read_into_memory(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("XDG_CACHE_HOME", str(path := save(tmp_path / "own.npz")))
    assert np.array_equal(load(path).x_test, PIXELS[16:20])
    assert "Could not cache the arrays of" in capsys.readouterr().err


def kilobytes(name):
    return int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


@pytest.mark.skipif(not Path("/proc/self/clear_refs").exists(), reason="needs Linux's peak of memory")
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_a_file_larger_than_the_memory_is_read_and_travels_by_name(tmp_path, set_free_bytes, dtype):
    size = 96 * 2**20
    x = np.zeros((size // (3 * 32 * 32 * np.dtype(dtype).itemsize), 3, 32, 32), dtype)
    x[:, 0, 0, :2] = np.stack(np.divmod(np.arange(len(x)), 256), axis=1)
    x[:, 1] = 200 if dtype == np.uint8 else -0.5
    y = np.arange(len(x)) % 2
    np.savez(tmp_path / "own.npz", x_train=x[:-2], y_train=y[:-2], x_test=x[-2:], y_test=y[-2:])
    set_free_bytes(size // 2)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = kilobytes("VmRSS")
    sent = pickle.dumps(load(tmp_path / "own.npz"))
    assert 1024 * (kilobytes("VmHWM") - before) < size / 3
    assert len(sent) < size / 50
    assert np.array_equal(pickle.loads(sent).x_train, x[:-2].transpose(0, 2, 3, 1))


def test_releasing_a_private_mapping_keeps_its_changes(tmp_path):
    np.save(tmp_path / "x.npy", np.zeros(4))
    changed = np.load(tmp_path / "x.npy", mmap_mode="c")
    changed[1] = 7
    mapping.release(changed[1:])
    assert changed[1] == 7
