import os
import pickle
from zipfile import ZIP_BZIP2, ZIP_DEFLATED, ZIP_LZMA, ZipFile

import numpy as np
import pytest

from instaparam_core.data.sources import cache
from instaparam_core.errors import InputError
from tests.core.data.sources.files import load

IMAGES = (np.arange(6 * 5 * 7 * 3) % 256).astype(np.uint8).reshape(6, 5, 7, 3)
LABELS = np.array([2, 0, 1, 1, 2, 0])


@pytest.fixture(params=["in memory", "mapped"])
def load_arrays(request, tmp_path, monkeypatch):
    if request.param == "mapped":
        monkeypatch.setattr(cache, "SMALL_BYTES", 1)

    def save_and_load(x=IMAGES, y=LABELS, **others):
        arrays = {"x_train": x, "y_train": y, "x_test": x[::-1], "y_test": y[::-1]} | others
        np.savez(tmp_path / "own.npz", **{key: value for key, value in arrays.items() if value is not None})
        return load("npz", tmp_path / "own.npz")

    return save_and_load


def assert_clean(dataset, images=IMAGES):
    np.testing.assert_array_equal(dataset.x_train, images, strict=True)
    np.testing.assert_array_equal(dataset.x_test, images[::-1], strict=True)
    np.testing.assert_array_equal(dataset.y_train, LABELS, strict=True)
    np.testing.assert_array_equal(dataset.y_test, LABELS[::-1], strict=True)


def with_value(array, index, value):
    array = array.astype(np.float64)
    array[index] = value
    return array


PIXEL_NOTATIONS = {
    "clean": IMAGES,
    "channels first": IMAGES.transpose(0, 3, 1, 2),
    "Fortran order": np.asfortranarray(IMAGES),
    "int64": IMAGES.astype(np.int64),
    "big-endian": IMAGES.astype(">u2"),
    "whole floats": IMAGES.astype(np.float32),
    "float64 fractions": IMAGES / 255,
    "float32 fractions": IMAGES.astype(np.float32) / 255,
    "float16 fractions": (IMAGES / 255).astype(np.float16),
    "times a reciprocal": IMAGES.astype(np.float32) * np.float32(1 / 255),
    "once float32": (IMAGES / 255).astype(np.float32).astype(np.float64),
}
LABEL_NOTATIONS = {
    "bytes": LABELS.astype(np.uint8),
    "column": LABELS[:, None],
    "one-hot": np.eye(3)[LABELS],
    "boolean one-hot": np.eye(3, dtype=bool)[LABELS],
    "whole floats": LABELS.astype(float),
    "from 1": LABELS + 1,
    "gaps": LABELS * 7,
    "names": np.array(["ant", "bee", "çat"])[LABELS],
    "byte strings": np.array([b"ant", b"bee", b"cat"])[LABELS],
    "numbers as text": np.array(["2", "9", "10"])[LABELS],
}


@pytest.mark.parametrize("notation", PIXEL_NOTATIONS)
def test_pixels_in_any_notation_give_the_clean_data(load_arrays, notation):
    dataset = load_arrays(x=PIXEL_NOTATIONS[notation])
    assert_clean(dataset)
    assert dataset.fingerprint() == load_arrays().fingerprint()


@pytest.mark.parametrize("notation", LABEL_NOTATIONS)
def test_labels_in_any_notation_give_the_clean_data(load_arrays, notation):
    assert_clean(load_arrays(y=LABEL_NOTATIONS[notation]))


def test_the_splits_may_differ_in_notation(load_arrays):
    assert_clean(load_arrays(x_test=IMAGES[::-1].transpose(0, 3, 1, 2) / 255, y_test=np.eye(3)[LABELS[::-1]]))


def test_a_number_is_one_label_however_each_split_spells_it(load_arrays):
    assert_clean(load_arrays(y_train=np.array(["00", "01", "02"])[LABELS]))


def test_each_split_may_name_its_classes(load_arrays):
    dataset = load_arrays(
        y_test=2 - LABELS[::-1], classes_train=["7", "10", "2"], test_classes=["2", "10", "7"]
    )
    assert_clean(dataset)
    assert dataset.class_names == ("7", "10", "2")


def test_an_outlier_is_no_other_scale(load_arrays):
    assert load_arrays(x_train=with_value(IMAGES, (0, 0, 0, 0), 1e4)).x_test.max() == 255


def test_an_absent_channel_is_added(load_arrays):
    assert_clean(load_arrays(x=IMAGES[..., 0]), IMAGES[..., :1])


@pytest.mark.parametrize("dtype", [bool, np.float32])
def test_binary_images_become_black_and_white(load_arrays, dtype):
    assert_clean(load_arrays(x=(IMAGES % 2).astype(dtype)), IMAGES % 2 * 255)


@pytest.mark.parametrize("x", [IMAGES / 64 - 2, IMAGES / 256, IMAGES * 1e-12, IMAGES.astype(np.uint16) * 16])
def test_other_pixels_keep_their_values(load_arrays, x):
    assert_clean(load_arrays(x=x), x.astype(np.float32))


def test_letter_case_and_other_arrays_do_not_matter(load_arrays):
    assert_clean(load_arrays(x_train=None, X_train=IMAGES, notes=np.array({"by": "me"})))


@pytest.mark.parametrize(
    ("y", "classes", "names", "first_three"),
    [
        (LABELS + 9, None, ("9", "10", "11"), [2, 0, 1]),
        (LABELS + 1, ["c", "b", "a"], ("c", "b", "a"), [2, 0, 1]),
        (LABELS * 2, ["a", "b", "c", "d", "e"], ("a", "c", "e"), [2, 0, 1]),
        (np.array(["a", "b", "c"])[LABELS], ["c", "unused", "a", "b"], ("c", "a", "b"), [0, 1, 2]),
        # The order that torchvision's ImageFolder gives to numbered folders: the labels still index it.
        (LABELS, ["2", "0", "1"], ("2", "0", "1"), [2, 0, 1]),
    ],
)
def test_classes_are_named(load_arrays, y, classes, names, first_three):
    dataset = load_arrays(y=y, classes=classes)
    assert dataset.class_names == names
    assert dataset.y_train[:3].tolist() == first_three


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"y_test": None}, "it lacks y_test; it holds x_train, y_train, x_test"),
        ({"X_train": IMAGES}, "could be x_train"),
        ({"x": IMAGES[None].swapaxes(0, 1)}, r"shape \(6, 1, 5, 7, 3\). Reshape"),
        ({"x": IMAGES.reshape(6, -1), "x_test": IMAGES}, "Give both splits rows of 105 numbers"),
        ({"x": IMAGES[:, :3]}, "smaller than 4×4"),
        ({"x": np.zeros((6, 4, 9, 4))}, "first or last"),
        ({"x": np.zeros((6, 9, 9, 9))}, "1 to 4 channels"),
        ({"x": IMAGES.astype(str)}, "not pixels"),
        ({"x_test": IMAGES[:0]}, "x_test is empty"),
        ({"x_test": IMAGES[:, :4]}, r"\(5, 7, 3\) in x_train, but \(4, 7, 3\) in x_test"),
        ({"x_test": IMAGES / 64 - 2}, "Scale both splits alike"),
        ({"x_train": IMAGES / 127.5 - 1, "x_test": IMAGES / 255}, "Scale both splits alike"),
        ({"x_train": IMAGES / 64 - 2, "x_test": IMAGES / 256}, "Scale both splits alike"),
        ({"x_train": IMAGES % 2, "x_test": IMAGES % 2 == 1}, "Scale both splits alike"),
        ({"x": IMAGES.reshape(6, -1), "x_test": IMAGES.reshape(6, -1) / 255}, "Scale both splits alike"),
        ({"x_test": with_value(IMAGES, (4, 1, 1, 1), np.nan)}, r"x_test\[4\] holds NaN"),
        ({"x_train": with_value(IMAGES, 2, 1e300)}, r"x_train\[2\] holds NaN, infinity"),
        ({"y_train": LABELS[:5]}, "x_train has 6 examples, but y_train has 5 labels"),
        ({"y": with_value(LABELS, 3, 0.5)}, r"y_train\[3\] is 0.5"),
        ({"y": with_value(LABELS, 3, np.nan)}, r"y_train\[3\] is nan"),
        ({"y": LABELS - 1}, r"y_train\[1\] is -1"),
        ({"y": with_value(np.eye(3)[LABELS], 2, 1)}, r"y_train\[2\] is not one-hot"),
        ({"y": IMAGES}, "one whole number, name or one-hot row"),
        ({"y": np.array([b"\xe9"] * 6)}, "not UTF-8"),
        ({"y_test": LABELS + 1}, "y_train counts from 0, but y_test from 1"),
        ({"y_test": LABELS * 2}, "y_train has no examples of class 4"),
        ({"y": np.array(["01", "1", "2"])[LABELS]}, "labels 01 and 1, which could be one class or two"),
        (
            {"classes_train": list("abc"), "classes_test": list("bcd")},
            "training data has no examples of class d",
        ),
        ({"y_test": LABELS % 2}, "y_test has no examples of class 2"),
        ({"classes": ["a", "b"]}, "2 names for 3 labels"),
        ({"y": LABELS + 1, "classes": ["a", "b", "c", "d"]}, "4 names for 3 labels"),
        ({"classes": ["a", "b", "a"]}, "classes repeats a"),
        ({"y": np.array(["a", "b", "c"])[LABELS], "classes": ["a", "b", "d"]}, "classes lacks c"),
    ],
)
def test_wrong_or_ambiguous_arrays_are_refused(load_arrays, arrays, message):
    with pytest.raises(InputError, match=rf"own\.npz: .*{message}"):
        load_arrays(**arrays)


class MakesFolderWhenUnpickled:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_pickle_is_never_loaded(load_arrays, tmp_path):
    payload = MakesFolderWhenUnpickled(tmp_path / "ran")
    with pytest.raises(InputError, match="classes holds Python objects"):
        load_arrays(classes=np.array([payload]))
    (tmp_path / "own.npz").write_bytes(pickle.dumps(payload))
    with pytest.raises(InputError, match="not a readable"):
        load("npz", tmp_path / "own.npz")
    assert not payload.path.exists()


@pytest.mark.parametrize("compression", [ZIP_DEFLATED, ZIP_BZIP2, ZIP_LZMA])
def test_a_damaged_file_is_refused_or_read_correctly(tmp_path, compression):
    path = tmp_path / "own.npz"
    arrays = {"x_train": IMAGES, "y_train": LABELS, "x_test": IMAGES[::-1], "y_test": LABELS[::-1]}
    with ZipFile(path, "w", compression) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, array)
    assert_clean(load("npz", path))
    sound = path.read_bytes()
    for at in range(0, len(sound), 5):
        for damaged in (sound[:at], sound[:at] + bytes([sound[at] ^ 0x55]) + sound[at + 1 :]):
            path.write_bytes(damaged)
            try:
                dataset = load("npz", path)
            except InputError:
                continue
            assert_clean(dataset)


@pytest.mark.parametrize(("name", "message"), [("absent.npz", "no such file"), (".", "this is a folder")])
def test_a_wrong_path_is_refused(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        load("npz", tmp_path / name)


def test_what_would_not_fit_is_refused_from_the_headers_alone(tmp_path, set_free_bytes):
    set_free_bytes(8 * 10**9, on_disk=0)
    with ZipFile(tmp_path / "own.npz", "w") as archive:
        for key in ("x_train", "y_train", "x_test", "y_test"):
            shape = (10**6, 100, 100) if key == "x_train" else (1,)
            with archive.open(f"{key}.npy", "w") as member:
                header = {"descr": "|u1", "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(member, header)
    with pytest.raises(InputError, match=r"20\.0 GB of memory, and 8\.0 GB is free"):
        load("npz", tmp_path / "own.npz")
