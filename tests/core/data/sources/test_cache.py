import os
import pickle
import shutil
import tracemalloc

import pytest
from PIL import Image

from tests.core.data.sources.files import levels, load, plain, save, write_pets


@pytest.fixture
def pets(tmp_path):
    """A folder that has been loaded once."""
    load("folder", write_pets(tmp_path))
    return tmp_path


def test_a_second_load_opens_no_image(pets, monkeypatch):
    load("folder", pets, image_size=4)
    monkeypatch.delattr(Image, "open")

    dataset = load("folder", pets)
    assert (levels(dataset.x_train), levels(dataset.x_test)) == ([10, 20], [30, 40])
    assert not dataset.x_train.flags.writeable
    assert load("folder", pets, image_size=4).x_train.shape == (2, 4, 4, 3)


def test_added_changed_and_removed_files_are_noticed(pets, cache):
    file = pets / "train/cat/1.bmp"
    save(plain(11, "L"), file)
    assert levels(load("folder", pets).x_train) == [10, 11, 20]

    before = file.stat()
    while file.stat().st_ctime_ns == before.st_ctime_ns:  # until the file system's clock has ticked
        save(plain(12, "L"), file)
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert levels(load("folder", pets).x_train) == [10, 12, 20]

    file.unlink()
    assert levels(load("folder", pets).x_train) == [10, 20]
    assert len(list(cache.iterdir())) == 1


@pytest.mark.parametrize("kept_bytes", [0, 7, 40, -1])
def test_a_torn_entry_is_rebuilt(pets, cache, kept_bytes):
    (entry,) = cache.iterdir()
    whole = entry.read_bytes()
    entry.write_bytes(whole[:kept_bytes])
    assert levels(load("folder", pets).x_test) == [30, 40]
    assert entry.read_bytes() == whole


def test_an_unwritable_cache_costs_only_a_note(pets, monkeypatch, capsys):
    monkeypatch.setenv("XDG_CACHE_HOME", str(pets / "train/cat/0.png"))
    assert levels(load("folder", pets).x_train) == [10, 20]
    assert "Could not cache the decoded images" in capsys.readouterr().err


def test_the_cache_is_in_the_home_folder_by_default(pets, monkeypatch):
    monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.setenv("HOME", str(pets))
    load("folder", pets)
    assert len(list(pets.glob(".cache/instaparam/*.npy"))) == 1


@pytest.mark.parametrize("mode", ["L", "I;16"])
def test_images_larger_than_the_memory_stay_on_disk_and_travel_by_name(tmp_path, cache, set_free_bytes, mode):
    for split, count in (("train", 20), ("test", 4)):
        for number in range(count):
            level = (number + 100 * (split == "test")) * (257 if mode == "I;16" else 1)
            save(Image.new(mode, (512, 512), level), tmp_path / f"pets/{split}/{number % 2}/{number:02}.png")
    small = load("folder", tmp_path / "pets")
    assert small.file is None
    shutil.rmtree(cache)

    set_free_bytes(2**20)
    tracemalloc.start()
    try:
        large = load("folder", tmp_path / "pets")
        sent = [pickle.dumps(large), pickle.dumps(large.without_test())]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < small.x_train.size * (4 if mode == "I;16" else 1) / 3
    assert list(cache.iterdir()) == [large.file]
    whole, without_test = map(pickle.loads, sent)
    assert [whole.fingerprint(split) for split in ("train", "test")] == [
        *map(small.fingerprint, ("train", "test"))
    ]
    assert (without_test.fingerprint(), len(without_test.x_test)) == (small.fingerprint(), 0)
