import subprocess
import sys

import numpy as np
import pytest
from sklearn.datasets import load_digits

from instaparam_core.errors import InputError
from tests.core.data.sources.files import levels, load, write_pets


def test_every_fifth_digit_of_each_class_is_a_test_image():
    dataset, digits = load("digits"), load_digits()

    assert (dataset.x_train.shape, dataset.x_test.shape) == ((1442, 8, 8, 1), (355, 8, 8, 1))
    assert dataset.x_train.dtype == np.uint8
    assert dataset.x_train[0, 0, :, 0].tolist() == [0, 0, 80, 207, 143, 16, 0, 0]  # 0 0 5 13 9 1 0 0 of 16
    assert dataset.class_names == tuple("0123456789")
    sevens = np.rint(dataset.x_test[dataset.y_test == 7, ..., 0] / 255 * 16)
    np.testing.assert_array_equal(sevens, digits.images[digits.target == 7][4::5])


def test_the_fingerprint_of_digits_stays_so_that_old_sweeps_resume():
    assert load("digits").fingerprint() == "62658e68f9e5b958"


def test_a_path_may_start_at_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write_pets(tmp_path / "pets")
    assert levels(load("folder", "~/pets").x_train) == [10, 20]


@pytest.mark.parametrize(
    ("source", "settings", "message"),
    [
        ("npz", {}, "data.path: npz needs a path"),
        ("folder", {}, "data.path: folder needs a path"),
        ("npz", {"path": "~no-such-user/a.npz"}, "no known home folder"),
        ("digits", {"image_size": 8}, "data.image_size: only folder"),
    ],
)
def test_settings_that_do_not_suit_the_source_are_refused(source, settings, message):
    with pytest.raises(InputError, match=message):
        load(source, **settings)


def test_importing_the_sources_loads_no_heavy_library():
    code = "import sys, instaparam_core.data.sources; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"sklearn", "torch", "torchvision"}.isdisjoint(modules)
