"""Trainers' states, in a folder or in S3-compatible storage. Any of them can be made again by training."""

import contextlib
import hashlib
import io
import pickle
import uuid
from collections.abc import Collection
from functools import cached_property
from typing import Any

import torch
from pyarrow import fs

_SUFFIX = ".checkpoint"


class Checkpoints:
    """`location` is an absolute path or a URI, and must mean the same place on every node.

    A file is a SHA-256 digest followed by torch's format. The digest covers the content and
    `owner`, a description of the run, so a torn file and another run's file both read as absent.
    """

    def __init__(self, location: str) -> None:
        self.location = location

    def __reduce__(self) -> tuple[type["Checkpoints"], tuple[str]]:
        return type(self), (self.location,)  # each node connects with credentials of its own

    @cached_property
    def _root(self) -> tuple[Any, str]:
        if "://" in self.location:
            filesystem, folder = fs.FileSystem.from_uri(self.location)
            return filesystem, folder
        return fs.LocalFileSystem(), self.location

    def save(self, name: str, owner: str, state: dict[str, Any]) -> None:
        buffer = io.BytesIO()
        torch.save(state, buffer)
        content = buffer.getbuffer()
        filesystem, folder = self._root
        target = draft = f"{folder}/{name}{_SUFFIX}"
        # An object store replaces a file in one step by itself.
        if isinstance(filesystem, fs.LocalFileSystem):
            filesystem.create_dir(folder)
            draft = f"{folder}/.{uuid.uuid4().hex}{_SUFFIX}"
        try:
            with filesystem.open_output_stream(draft) as file:
                file.write(_digest(owner, content))
                file.write(content)
            if draft != target:
                filesystem.move(draft, target)
        except OSError:
            with contextlib.suppress(OSError):
                filesystem.delete_file(draft)
            raise

    def load(self, name: str, owner: str) -> dict[str, Any] | None:
        filesystem, folder = self._root
        try:
            with filesystem.open_input_stream(f"{folder}/{name}{_SUFFIX}") as file:
                digest, content = file.read(hashlib.sha256().digest_size), file.read()
        except FileNotFoundError:
            return None
        if digest != _digest(owner, content):
            return None
        try:
            state: dict[str, Any] = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
        except pickle.UnpicklingError:  # a user's state_dict with objects in it, which could run code
            return None
        return state

    def names(self) -> set[str]:
        filesystem, folder = self._root
        files = filesystem.get_file_info(fs.FileSelector(folder, allow_not_found=True))
        return {file.base_name.removesuffix(_SUFFIX) for file in files if file.base_name.endswith(_SUFFIX)}

    def delete(self, names: Collection[str]) -> None:
        filesystem, folder = self._root
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                filesystem.delete_file(f"{folder}/{name}{_SUFFIX}")

    def delete_drafts(self) -> None:
        """Removes what killed workers left half written. Call it only while no run is being trained."""
        self.delete([name for name in self.names() if name.startswith(".")])


def _digest(owner: str, content: bytes | memoryview) -> bytes:
    digest = hashlib.sha256(owner.encode())
    digest.update(content)
    return digest.digest()
