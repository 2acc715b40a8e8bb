import gzip
import hashlib
import pickle
import socket
import struct
import tarfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from threading import Thread

import numpy as np
import pytest
from torchvision import datasets

from instaparam_core.data.sources import downloads
from instaparam_core.errors import InputError
from tests.core.data.sources.files import load

READERS = {
    "mnist": datasets.MNIST,
    "fashion_mnist": datasets.FashionMNIST,
    "cifar10": datasets.CIFAR10,
    "cifar100": datasets.CIFAR100,
}
COLOUR = np.random.default_rng(0).integers(256, size=(3, 32, 32, 3), dtype=np.uint8)
GREY = COLOUR[:, :28, :28, :1]


def md5(path):
    return hashlib.md5(path.read_bytes(), usedforsecurity=False).hexdigest()


@pytest.fixture(autouse=True)
def dead_server(monkeypatch):
    """Every download goes to this socket, which refuses connections unless it is told to listen."""
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{server.getsockname()[1]}/"
        monkeypatch.setenv("no_proxy", "*")
        for reader in (datasets.MNIST, datasets.FashionMNIST):
            monkeypatch.setattr(reader, "mirrors", [url])
        for reader in (datasets.CIFAR10, datasets.CIFAR100):
            monkeypatch.setattr(reader, "url", url + reader.filename)
        yield server


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@pytest.fixture
def mirror_url(tmp_path):
    with HTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=tmp_path / "mirror")) as server:
        Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def publish_idx(reader, folder, monkeypatch):
    """Writes the four archives in the official format, and has torchvision expect their checksums."""
    folder.mkdir(parents=True)
    for split, images, labels in [("train", GREY, [9, 0, 4]), ("t10k", GREY[1:], [0, 4])]:
        for kind, array in [("images-idx3", images[..., 0]), ("labels-idx1", np.uint8(labels))]:
            header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
            (folder / f"{split}-{kind}-ubyte.gz").write_bytes(gzip.compress(header + array.tobytes()))
    monkeypatch.setattr(reader, "resources", [(name, md5(folder / name)) for name, _ in reader.resources])


def publish_cifar(reader, folder, monkeypatch):
    """Writes the archive in the official format, and has torchvision expect its checksums."""
    planes = COLOUR.transpose(0, 3, 1, 2).reshape(3, -1)
    key = "labels" if reader is datasets.CIFAR10 else "fine_labels"
    contents = {
        "train": {"data": planes, key: [2, 0, 1]},
        "test": {"data": planes[1:], key: [0, 1]},
        "meta": {reader.meta["key"]: ["ant", "bee", "cat"]},
    }
    with tarfile.open(folder / reader.filename, "w:gz") as archive:
        for name, content in contents.items():
            (folder / name).write_bytes(pickle.dumps(content))
            archive.add(folder / name, f"{reader.base_folder}/{name}")
    monkeypatch.setattr(reader, "tgz_md5", md5(folder / reader.filename))
    monkeypatch.setattr(reader, "train_list", [["train", md5(folder / "train")]])
    monkeypatch.setattr(reader, "test_list", [["test", md5(folder / "test")]])
    monkeypatch.setattr(reader, "meta", reader.meta | {"filename": "meta", "md5": md5(folder / "meta")})


@pytest.mark.parametrize(("source", "first_class"), [("mnist", "0 - zero"), ("fashion_mnist", "T-shirt/top")])
def test_idx_files_are_downloaded_once(tmp_path, monkeypatch, capsys, mirror_url, source, first_class):
    publish_idx(READERS[source], tmp_path / "mirror", monkeypatch)
    monkeypatch.setattr(READERS[source], "mirrors", [mirror_url])
    monkeypatch.setenv("HOME", str(tmp_path))
    load(source)
    dataset = load(source)

    np.testing.assert_array_equal(dataset.x_train, GREY, strict=True)
    np.testing.assert_array_equal(dataset.x_test, GREY[1:], strict=True)
    assert (dataset.y_train.tolist(), dataset.y_test.tolist()) == ([9, 0, 4], [0, 4])
    assert dataset.class_names[0] == first_class
    assert capsys.readouterr() == ("", f"Fetching {source} into {tmp_path / 'data'}.\n")


@pytest.mark.parametrize("source", ["cifar10", "cifar100"])
def test_a_cifar_archive_fetched_by_hand_is_read(tmp_path, monkeypatch, source):
    with pytest.raises(InputError) as raised:
        load(source, tmp_path)
    assert f"{READERS[source].url}\ninto {tmp_path}, and" in str(raised.value)

    publish_cifar(READERS[source], tmp_path, monkeypatch)
    dataset = load(source, tmp_path)
    np.testing.assert_array_equal(dataset.x_train, COLOUR, strict=True)
    np.testing.assert_array_equal(dataset.x_test, COLOUR[1:], strict=True)
    assert (dataset.y_train.tolist(), dataset.y_test.tolist()) == ([2, 0, 1], [0, 1])
    assert dataset.class_names == ("ant", "bee", "cat")


def test_idx_files_fetched_by_hand_are_read(tmp_path, monkeypatch):
    folder = tmp_path / "FashionMNIST/raw"
    with pytest.raises(InputError) as raised:
        load("fashion_mnist", tmp_path)
    assert f"/t10k-labels-idx1-ubyte.gz\ninto {folder}," in str(raised.value)

    folder.rmdir()
    publish_idx(datasets.FashionMNIST, folder, monkeypatch)
    assert load("fashion_mnist", tmp_path).y_train.tolist() == [9, 0, 4]


@pytest.mark.parametrize("kept_bytes", [0, 3, 10, 100])
def test_a_truncated_idx_file_is_refused(tmp_path, monkeypatch, kept_bytes):
    publish_idx(datasets.MNIST, tmp_path / "MNIST/raw", monkeypatch)
    load("mnist", tmp_path)
    file = tmp_path / "MNIST/raw/train-images-idx3-ubyte"
    file.write_bytes(file.read_bytes()[:kept_bytes])
    with pytest.raises(InputError, match="with nothing else in that folder"):
        load("mnist", tmp_path)


def test_a_server_that_never_answers_is_given_up(tmp_path, monkeypatch, dead_server):
    dead_server.listen()
    monkeypatch.setattr(downloads, "_TIMEOUT_SECONDS", 0.05)
    with pytest.raises(InputError, match="timed out"):
        load("cifar10", tmp_path)
    assert socket.getdefaulttimeout() is None
