import io
import shutil
import sys
import unicodedata

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from instaparam_core.errors import InputError
from tests.core.data.sources.files import levels, load, plain, save, write_pets


@pytest.fixture
def pets(tmp_path):
    return write_pets(tmp_path)


@pytest.mark.parametrize(("train", "test"), [("train", "test"), ("train", "val"), ("Train", "TEST")])
def test_a_clean_folder_is_read_in_silence(pets, capsys, train, test):
    (pets / "train").rename(pets / train)
    (pets / "test").rename(pets / test)
    dataset = load("folder", pets)

    assert dataset.class_names == ("cat", "dog")
    assert (dataset.x_train.shape, dataset.x_train.dtype) == ((2, 8, 8, 3), np.uint8)
    assert (levels(dataset.x_train), dataset.y_train.tolist()) == ([10, 20], [0, 1])
    assert (levels(dataset.x_test), dataset.y_test.tolist()) == ([30, 40], [0, 1])
    assert capsys.readouterr() == ("", "")


def test_a_terminal_gets_a_progress_bar(pets, monkeypatch, capsys):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    load("folder", pets)
    assert "Decoding images" in terminal.getvalue()
    assert capsys.readouterr().out == ""


def test_val_is_not_read_if_the_spec_sets_a_fraction(pets, capsys):
    save(plain("white"), pets / "val/cat/0.png")
    assert levels(load("folder", pets, validation=0.1).x_train) == [10, 20]
    assert "val is not read" in capsys.readouterr().err


def test_strays_are_skipped_and_those_that_may_be_images_are_named(pets, capsys):
    strays = [".DS_Store", "cat/._0.png", "cat/Thumbs.db", "cat/notes.txt", "cat/a.bin", "loose.png"]
    for stray in [*strays, "__MACOSX/0.png", ".ipynb_checkpoints/0.png"]:
        (pets / "train" / stray).parent.mkdir(exist_ok=True)
        (pets / "train" / stray).write_text("no image")
    assert levels(load("folder", pets).x_train) == [10, 20]
    assert capsys.readouterr().err.endswith(": loose.png, cat/a.bin.\n")


@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_order_follows_code_points_however_accents_are_encoded(tmp_path, form):
    for name in ["élan vital", "zebra", "Yak"]:
        save(plain(0, "L"), tmp_path / "test" / name / "0.png")
        for file, level in {"é.png": 4, "f 1.PNG": 3, "G.JPG": 2, "sub/z.png": 1}.items():
            save(
                plain(level, "L"),
                tmp_path / "train" / unicodedata.normalize(form, f"{name}/{file}"),
                quality=100,
            )
    dataset = load("folder", tmp_path)

    assert dataset.class_names == ("Yak", "zebra", "élan vital")
    assert levels(dataset.x_train) == [1, 2, 3, 4] * 3
    assert dataset.y_train.tolist() == [0] * 4 + [1] * 4 + [2] * 4


@pytest.mark.parametrize(
    ("image", "name", "options", "expected"),
    [
        (plain(77, "L"), "1.png", {}, [77, 77, 77]),
        (plain(1, "1"), "1.bmp", {}, [255, 255, 255]),
        (plain((0, 51), "LA"), "1.png", {}, [204, 204, 204]),
        (plain((1, 2, 3, 255), "RGBA"), "1.png", {}, [1, 2, 3]),
        (plain((1, 2, 3, 0), "RGBA"), "1.png", {}, [255, 255, 255]),
        (plain((1, 2, 3), "P"), "1.gif", {}, [1, 2, 3]),
        (plain((1, 2, 3), "P"), "1.png", {"transparency": 0}, [255, 255, 255]),
        (plain(77 * 257, "I;16"), "1.png", {}, [77, 77, 77]),
        (plain(77 * 257, "I;16B"), "1.tif", {}, [77, 77, 77]),
        (plain(77 * 257, "I;16"), "1.pgm", {}, [77, 77, 77]),
        (plain((0, 255, 255, 0), "CMYK"), "1.tif", {}, [255, 0, 0]),
        (plain((1, 2, 3)), "1.webp", {"lossless": True}, [1, 2, 3]),
        (plain((1, 2, 3)), "1.jpg", {"format": "PNG"}, [1, 2, 3]),
        (plain("white", size=(300, 200)), "1.jpeg", {}, [255, 255, 255]),
    ],
)
def test_every_mode_gives_its_colour(pets, image, name, options, expected):
    save(image, pets / "train/cat" / name, **options)
    np.testing.assert_array_equal(load("folder", pets).x_train[1], np.full((8, 8, 3), expected))


@pytest.mark.parametrize("mode", ["L", "LA", "I;16"])
def test_grey_training_images_give_one_channel(tmp_path, mode):
    write_pets(tmp_path, mode)
    save(plain((50, 50, 50)), tmp_path / "test/dog/0.png")
    assert load("folder", tmp_path).x_test[1].tolist() == [[[50]] * 8] * 8


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_exif_rotation_is_undone(tmp_path, suffix, mode):
    left_is_white = Image.fromarray(np.kron([[255, 0]], np.ones((8, 8))).astype(np.uint8)).convert(mode)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # to be turned clockwise, which brings the left to the top
    for split in ("train", "test"):
        save(left_is_white, tmp_path / split / f"cat/0.{suffix}", exif=exif, quality=100, lossless=True)
    upright = load("folder", tmp_path).x_train[0, ..., 0]
    np.testing.assert_allclose(upright, np.kron([[255], [0]], np.ones((8, 8))), atol=1)


@pytest.mark.parametrize("orientation", range(9))
def test_every_orientation_is_read_as_pillow_reads_it(pets, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    save(Image.frombytes("RGB", (8, 8), bytes(range(192))), pets / "train/cat/0.png", exif=exif)
    with Image.open(pets / "train/cat/0.png") as image:
        np.testing.assert_array_equal(load("folder", pets).x_train[0], ImageOps.exif_transpose(image))


def test_a_malformed_exif_tag_does_not_spoil_a_sound_image(pets):
    exif = Image.Exif()
    exif.update({ExifTags.Base.Orientation: 6, ExifTags.Base.Make: "text"})
    make_as_text, resolution_as_text = b"\x01\x0f\x00\x02", b"\x01\x1a\x00\x02"
    assert make_as_text in exif.tobytes()
    save(
        plain("white"),
        pets / "train/cat/1.jpg",
        exif=exif.tobytes().replace(make_as_text, resolution_as_text),
        dpi=(72, 72),
    )
    assert levels(load("folder", pets).x_train) == [10, 255, 20]


def test_the_commonest_training_size_is_kept(tmp_path):
    write_pets(tmp_path, size=(12, 6))
    for name in ["train/cat/-1.png", "test/cat/1.png", "test/cat/2.png", "test/cat/3.png", "test/cat/4.png"]:
        save(plain("red", size=(5, 5)), tmp_path / name)
    assert load("folder", tmp_path).x_test.shape == (6, 6, 12, 3)


def test_image_size_crops_the_centre_and_does_not_squeeze(pets):
    wide = plain("black", size=(64, 16))
    wide.paste("white", (16, 0, 48, 16))
    save(wide, pets / "train/cat/0.png")
    np.testing.assert_array_equal(load("folder", pets, image_size=4).x_train[0], np.full((4, 4, 3), 255))


def test_broken_images_are_named_together_and_nothing_is_written(pets, cache):
    (pets / "test/cat/empty.png").touch()
    (pets / "test/cat/link.png").symlink_to("gone.png")
    save(plain(0.5, "F"), pets / "test/cat/floats.tif")
    save(Image.linear_gradient("L"), cut := pets / "train/dog/cut.jpg")
    cut.write_bytes(cut.read_bytes()[:-200])

    with pytest.raises(InputError) as raised:
        load("folder", pets)
    for cause in [
        "cut.jpg: image file is truncated",
        "empty.png: not an image",
        "link.png: No such",
        "floats.tif",
    ]:
        assert cause in str(raised.value)
    assert not cache.exists()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda root: (root / "train/dog/0.png").unlink(), "train: class dog has no images"),
        (lambda root: (root / "test/dog/1.HEIC").touch(), "the format of dog/1.HEIC cannot be read"),
        (lambda root: shutil.rmtree(root / "test/dog"), "test has no images of class dog"),
        (lambda root: shutil.rmtree(root / "train/cat"), "train has no images of class cat"),
        (lambda root: shutil.rmtree(root / "test"), "expected the folders train and test .* found train"),
        (
            lambda root: [shutil.rmtree(pet) for pet in root.glob("test/*")],
            "test: there are no class folders",
        ),
        (lambda root: (root / "train/cat/up").symlink_to(".."), "cannot list this folder"),
        (lambda root: write_pets(root, size=(3, 8)), "3×8, which is smaller than 4×4. Set data.image_size"),
        (shutil.rmtree, "^[^:]*: cannot list this folder .No such file or directory.*data.path"),
    ],
)
def test_a_wrong_layout_is_refused(pets, spoil, message):
    spoil(pets)
    with pytest.raises(InputError, match=message):
        load("folder", pets)


def test_classes_that_differ_only_in_encoding_are_refused(pets):
    for form in ("NFC", "NFD"):
        save(plain("red"), pets / "train" / unicodedata.normalize(form, "élan") / "0.png")
    if len(list(pets.glob("train/*"))) == 3:
        pytest.skip("this file system takes the two names for one")
    with pytest.raises(InputError, match="two folders are named"):
        load("folder", pets)


def test_what_would_not_fit_points_at_image_size(pets, set_free_bytes):
    set_free_bytes(4 * 8 * 8 * 3 - 1, on_disk=0)
    with pytest.raises(InputError, match=r"4 images of 8×8 would take .* Set data\.image_size"):
        load("folder", pets)
    assert load("folder", pets, image_size=7).x_train.shape == (2, 7, 7, 3)
