"""Trainers' states, in a folder or in S3-compatible storage. Any of them can be made again by training."""

import contextlib
import hashlib
import io
import os
import pickle
import shutil
import tempfile
import uuid
from collections.abc import Callable, Collection, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any, BinaryIO, cast
from urllib.parse import parse_qsl, urlsplit

import torch
from pyarrow import fs

from sweep.process.environment import environment

_SUFFIX = ".checkpoint"
_INSIDE = ".inside"
"""Ends the name of a run's second checkpoint, from inside the task that follows its first."""
_S3_ATTEMPTS = 3
_S3_SECONDS_TO_CONNECT = 5
_S3_SECONDS_OF_SILENCE = 20


class Checkpoints:
    """`location` is an absolute path or a URI, and must mean the same place on every node.

    A file is torch's format followed by a SHA-256 digest. The digest covers the content and
    `owner`, a description of the run, so a torn file and another run's file both read as absent.
    """

    def __init__(self, location: str, marker: str | None = None) -> None:
        self.location = location
        self.marker = marker

    def __reduce__(self) -> tuple[type["Checkpoints"], tuple[str, str | None]]:
        return type(self), (self.location, self.marker)  # each node connects with credentials of its own

    @cached_property
    def _root(self) -> tuple[Any, str]:
        if "://" in self.location:
            return _s3_root(self.location)
        return fs.LocalFileSystem(), self.location

    def save(self, name: str, owner: str, state: dict[str, Any]) -> None:
        self._write(name, partial(_save_with_digest, owner, state))

    def load(self, name: str, owner: str) -> dict[str, Any] | None:
        filesystem, folder = self._root
        digest = _digest_of(owner)
        try:
            with filesystem.open_input_file(f"{folder}/{name}{_SUFFIX}") as file:
                content, expected = file.read(max(0, file.size() - digest.digest_size)), file.read()
        except FileNotFoundError:
            return None
        digest.update(content)
        if digest.digest() != expected:
            return None
        try:
            state: dict[str, Any] = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
        except pickle.UnpicklingError:  # a user's state_dict with objects in it, which could run code
            return None
        return state

    def save_inside_task(self, name: str, owner: str, state: dict[str, Any]) -> None:
        """It leaves the checkpoint from the task's start in place, in case this one cannot be restored."""
        self.save(name + _INSIDE, owner, state)

    def load_inside_task(self, name: str, owner: str) -> dict[str, Any] | None:
        return self.load(name + _INSIDE, owner)

    def delete_inside_task(self, name: str) -> None:
        self._delete(name + _INSIDE)

    def names(self) -> set[str]:
        """Those that have a checkpoint of either sort."""
        filesystem, folder = self._root
        files = filesystem.get_file_info(fs.FileSelector(folder, allow_not_found=True))
        names = (file.base_name.removesuffix(_SUFFIX) for file in files if file.base_name.endswith(_SUFFIX))
        return {name.removesuffix(_INSIDE) for name in names}

    def delete(self, names: Collection[str]) -> None:
        for name in names:
            self._delete(name + _INSIDE)
            self._delete(name)

    def delete_drafts(self) -> None:
        """Removes what killed workers left half written. Call it only while no run is being trained."""
        in_use = (self.marker,) if self.marker else ()  # a comparison's sweep goes on to its fresh seeds
        self.delete([name for name in self.names() if name.startswith(".") and not name.startswith(in_use)])

    @contextlib.contextmanager
    def marked(self) -> Iterator[None]:
        """Puts a marker in the storage. Meanwhile, copies of this object write only where they see it.

        A node that lacks the shared folder would otherwise make one of that name on its own disk.
        Afterwards the marker goes, and with it any whose name begins with its own.
        """
        folder = Path(self.location)
        new = [] if "://" in self.location else [f for f in (folder, *folder.parents) if not f.exists()]
        marker = f".marker-{uuid.uuid4().hex}"
        self.write_marker(marker)
        self.marker = marker
        try:
            yield
        finally:
            self.marker = None
            with contextlib.suppress(OSError):
                self.delete([name for name in self.names() if name.startswith(marker)])
                for made in new:  # a dry run leaves nothing behind
                    made.rmdir()

    def write_marker(self, name: str) -> None:
        """`name` begins with a dot, so that a marker which is left behind goes with the drafts."""
        self._write(name, lambda file: file.write(b"marker"))

    def has_marker(self, name: str) -> bool:
        filesystem, folder = self._root
        try:
            with filesystem.open_input_stream(f"{folder}/{name}{_SUFFIX}") as file:
                return bool(file.read())
        except FileNotFoundError:
            return False

    def _delete(self, name: str) -> None:
        filesystem, folder = self._root
        with contextlib.suppress(FileNotFoundError):
            filesystem.delete_file(f"{folder}/{name}{_SUFFIX}")

    def _write(self, name: str, fill: Callable[[BinaryIO], object]) -> None:
        if self.marker is not None and not self.has_marker(self.marker):
            raise OSError("it does not see the file that the driver wrote there")
        filesystem, folder = self._root
        target = f"{folder}/{name}{_SUFFIX}"
        if not isinstance(filesystem, fs.LocalFileSystem):
            # An object store replaces a file in one step, but with whatever it has when the stream closes.
            with tempfile.TemporaryFile() as whole:
                fill(whole)
                whole.seek(0)
                with filesystem.open_output_stream(target) as file:
                    shutil.copyfileobj(whole, file)
            return
        filesystem.create_dir(folder)
        draft = f"{folder}/.{uuid.uuid4().hex}{_SUFFIX}"
        try:
            with filesystem.open_output_stream(draft) as file:
                fill(file)
            filesystem.move(draft, target)
        finally:
            with contextlib.suppress(OSError):
                filesystem.delete_file(draft)


def _s3_root(location: str) -> tuple[Any, str]:
    """FileSystem.from_uri takes no time limits, and retries a silent server for many minutes."""
    uri = urlsplit(location)
    options, settings = dict(parse_qsl(uri.query)), {}
    own_server = "endpoint_override" in options or {"AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"} & {*os.environ}
    if own_server:
        region = os.getenv("AWS_REGION") or os.getenv("AWS_DEFAULT_REGION") or "us-east-1"
        options.setdefault("region", region)
        # Amazon's library would ask the EC2 metadata address for keys, wherever it runs.
        settings["AWS_EC2_METADATA_DISABLED"] = os.getenv("AWS_EC2_METADATA_DISABLED", "true")
    with environment(settings):
        if "region" not in options:
            options["region"] = fs.resolve_s3_region(uri.netloc)
        filesystem = fs.S3FileSystem(
            connect_timeout=_S3_SECONDS_TO_CONNECT,
            request_timeout=_S3_SECONDS_OF_SILENCE,
            retry_strategy=fs.AwsStandardS3RetryStrategy(_S3_ATTEMPTS),
            **options,
        )
    return filesystem, f"{uri.netloc}{uri.path}".rstrip("/")


def _digest_of(owner: str) -> "hashlib._Hash":
    """The digest of an owner's file, before its content is added."""
    return hashlib.sha256(owner.encode())


def _save_with_digest(owner: str, state: dict[str, Any], file: BinaryIO) -> None:
    """Tensor by tensor, since a whole copy of the state would be the peak of a worker's memory."""
    writer = _DigestingWriter(owner, file)
    torch.save(state, cast(BinaryIO, writer))
    if writer.error is not None:
        raise writer.error
    file.write(writer.digest.digest())


class _DigestingWriter:
    """Keeps a failed write's error for the caller. torch would report it as a fault of its own."""

    def __init__(self, owner: str, file: BinaryIO) -> None:
        self.digest = _digest_of(owner)
        self.error: OSError | None = None
        self._file = file

    def write(self, data: memoryview) -> None:
        if self.error is None:
            self.digest.update(data)
            try:
                self._file.write(data)
            except OSError as error:
                self.error = error

    def flush(self) -> None:
        """The file is flushed when it is closed."""
