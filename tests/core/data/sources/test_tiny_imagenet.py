import pytest

from instaparam_core.errors import InputError
from tests.core.data.sources.files import levels, load, plain, save


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "data" / "tiny-imagenet-200"
    for name, level, mode in [
        ("train/n02/images/n02_0.JPEG", 20, "RGB"),
        ("train/n01/images/n01_0.JPEG", 10, "L"),
        ("val/images/val_0.JPEG", 40, "L"),
        ("val/images/val_1.JPEG", 30, "RGB"),
        ("test/images/test_0.JPEG", 99, "RGB"),
    ]:
        save(plain(level, "L", (64, 64)).convert(mode), root / name)
    (root / "wnids.txt").write_text("n02\nn01\n")
    (root / "train/n01/n01_boxes.txt").write_text("n01_0.JPEG\t0\t0\t63\t63\n")
    (root / "val/val_annotations.txt").write_text(
        "val_0.JPEG\tn02\t0\t0\t9\t9\nval_1.JPEG\tn01\t0\t0\t9\t9\n"
    )
    return root


@pytest.mark.parametrize("path", ["~/data/tiny-imagenet-200", "~/data", None])
def test_the_original_layout_is_read(root, tmp_path, monkeypatch, capsys, path):
    monkeypatch.setenv("HOME", str(tmp_path))
    dataset = load("tiny_imagenet", path)

    assert dataset.class_names == ("n01", "n02")
    assert dataset.x_train.shape == (2, 64, 64, 3)
    assert (levels(dataset.x_train), dataset.y_train.tolist()) == ([10, 20], [0, 1])
    assert (levels(dataset.x_test), dataset.y_test.tolist()) == ([30, 40], [0, 1])
    assert capsys.readouterr() == ("", "")


def test_val_may_have_been_sorted_into_class_folders(root):
    for name, wnid in [("val_0.JPEG", "n02"), ("val_1.JPEG", "n01")]:
        (root / "val" / wnid).mkdir()
        (root / "val/images" / name).rename(root / "val" / wnid / name)
    assert levels(load("tiny_imagenet", root).x_test) == [30, 40]


@pytest.mark.parametrize("name", [".", "tiny-imagenet-200"])
def test_a_missing_copy_says_what_to_fetch_and_where_to_put_it(tmp_path, name):
    with pytest.raises(InputError) as raised:
        load("tiny_imagenet", tmp_path / name)
    assert f"/tiny-imagenet-200.zip and unzip it in {tmp_path}," in str(raised.value)


@pytest.mark.parametrize(
    ("annotations", "message"),
    [
        ("val_0.JPEG n02\nval_7.JPEG n01\n", "images that are missing: val_7.JPEG"),
        ("val_0.JPEG n02\n\nval_1.JP", "val_annotations.txt:3: expected an image and its class"),
        ("val_0.JPEG n02\nval_1.JPEG n03\n", "train has no images of class n03"),
    ],
)
def test_a_partial_copy_is_refused(root, annotations, message):
    (root / "val/val_annotations.txt").write_text(annotations)
    with pytest.raises(InputError, match=message):
        load("tiny_imagenet", root)


def test_what_would_not_fit_is_refused(root, set_free_bytes):
    set_free_bytes(1000, on_disk=1000)
    with pytest.raises(InputError, match=r"64×64 would take .* Free some memory"):
        load("tiny_imagenet", root)
