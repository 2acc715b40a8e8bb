import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from instaparam_core.errors import InputError
from tests.core.data.sources.files import load, plain, save

SIGNAL = np.random.RandomState(0).randint(0, 1024, (8, 8, 3)).astype(np.uint16)


def write_png(path, pixels):
    """Pillow writes 16 bits only in grey."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = struct.pack(">IIBBBBB", 8, 8, 16, {1: 0, 2: 4, 3: 2, 4: 6}[pixels.shape[2]], 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", header)
        + chunk(b"IDAT", zlib.compress(rows))
        + chunk(b"IEND", b"")
    )


def write_camera(root, pixels):
    for folder in ("train/a", "train/b", "test/a", "test/b"):
        write_png(root / folder / "0.png", pixels)
    return root


@pytest.mark.parametrize("alpha", [False, True])
@pytest.mark.parametrize("colours", [1, 3])
def test_every_bit_of_a_10_bit_camera_is_kept(tmp_path, colours, alpha):
    pixels = np.dstack([SIGNAL[..., :colours], *[np.full((8, 8), 65535)] * alpha])
    dataset = load("folder", write_camera(tmp_path, pixels))
    for image in (*dataset.x_train, *dataset.x_test):
        np.testing.assert_array_equal(
            image[..., :colours], SIGNAL[..., :colours].astype(np.float32), strict=True
        )


def test_a_tiff_is_scaled_with_its_low_bits(tmp_path):
    for level, folder in enumerate(("train/a", "train/b", "test/a", "test/b"), start=1001):
        save(Image.fromarray(np.full((12, 12), level, np.uint16)), tmp_path / folder / "0.tif")
    assert load("folder", tmp_path, image_size=4).x_train[:, 2, 2, 0].round().tolist() == [1001, 1002]


def test_the_high_byte_alone_is_kept_on_request(tmp_path):
    write_camera(tmp_path, SIGNAL)
    for _ in range(2):  # the second time from the cache
        assert load("folder", tmp_path).x_train.max() == SIGNAL.max()
        high = load("folder", tmp_path, high_byte=True).x_train[0]
        np.testing.assert_array_equal(high, (SIGNAL >> 8).astype(np.uint8), strict=True)


@pytest.mark.parametrize("split", ["train", "test"])
def test_8_bits_among_12_are_ambiguous_and_among_16_are_not(tmp_path, split):
    for name, pixels in (("dark", SIGNAL), ("full", SIGNAL * 64)):
        save(plain((2, 2, 2)), write_camera(tmp_path / name, pixels) / split / "b/0.png")
    assert getattr(load("folder", tmp_path / "full"), f"x_{split}")[1].max() == 2 * 257
    with pytest.raises(InputError, match=r"b/0\.png has 8 bits.*one depth"):
        load("folder", tmp_path / "dark")
