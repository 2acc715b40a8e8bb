"""The data sets that torchvision downloads, verifies and reads."""

import io
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from http.client import HTTPException
from pathlib import Path
from typing import Any

import numpy as np

from instaparam_core.data.dataset import Dataset, Images
from instaparam_core.data.sources.checks import note
from instaparam_core.errors import InputError

_READERS = {"mnist": "MNIST", "fashion_mnist": "FashionMNIST", "cifar10": "CIFAR10", "cifar100": "CIFAR100"}
_TIMEOUT_SECONDS = 30.0
# torchvision asserts that an IDX header is sound, and indexes a table with its type code.
_FAILURES = (AssertionError, EOFError, HTTPException, KeyError, OSError, RuntimeError, ValueError)


def load_download(source: str, root: Path) -> Dataset:
    """Reads `source` from `root`, which is laid out as torchvision does it, and downloads what is missing."""
    from torchvision import datasets

    reader = getattr(datasets, _READERS[source])
    try:
        return _read(reader, root, download=False)
    except _FAILURES:
        note(f"Fetching {source} into {root}.")
    try:
        with _downloading():
            return _read(reader, root, download=True)
    except _FAILURES as error:
        cause = " ".join(str(error).split()) or "a file is damaged"
        raise InputError(
            f"{root}: could not download or read {source} ({cause}).\n{_how_to_fetch(reader, root)}"
        ) from error


def _read(reader: Any, root: Path, *, download: bool) -> Dataset:
    train, test = reader(root, train=True, download=download), reader(root, train=False)
    return Dataset(
        x_train=_with_channels(train.data),
        y_train=np.asarray(train.targets, dtype=np.int64),
        x_test=_with_channels(test.data),
        y_test=np.asarray(test.targets, dtype=np.int64),
        class_names=tuple(train.classes),
    )


def _with_channels(data: Any) -> Images:
    images = np.ascontiguousarray(data, dtype=np.uint8)
    return images[..., np.newaxis] if images.ndim == 3 else images


@contextmanager
def _downloading() -> Iterator[None]:
    """torchvision sets no timeout, so it hangs behind a silent firewall, and it draws its bar into logs."""
    previous_timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(_TIMEOUT_SECONDS)
    try:
        with redirect_stderr(sys.stderr if sys.stderr.isatty() else io.StringIO()):
            yield
    finally:
        socket.setdefaulttimeout(previous_timeout)


def _how_to_fetch(reader: Any, root: Path) -> str:
    if hasattr(reader, "mirrors"):
        urls = "\n  ".join(reader.mirrors[0] + name for name, _ in reader.resources)
        destination = f"{root / reader.__name__ / 'raw'}, with nothing else in that folder"
    else:
        urls, destination = reader.url, str(root)
    return f"Fetch\n  {urls}\ninto {destination}, and run again. There is no need to unpack anything."
