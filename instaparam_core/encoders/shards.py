"""The features that one encoder has given, on disk. Each is found by the digest of its example.

A shard is written whole or not at all, and never changed. So a kill loses only the shards in progress, and
any number of processes may add some at once.
"""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, Self
from zipfile import BadZipFile

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from instaparam_core.data.dataset import Digests
from instaparam_core.data.sources.cache import cache_folder, in_use
from instaparam_core.encoders.encoder import Encoded, Signature, alike

_UNREADABLE = (OSError, ValueError, KeyError, EOFError, BadZipFile)


class Found(NamedTuple):
    """Some of the examples that were looked for."""

    places: NDArray[np.int64]
    encoded: Encoded
    """Its seconds are their share of their shard's."""


@dataclass(frozen=True)
class Shards:
    folder: Path

    @classmethod
    def of(cls, signature: Signature) -> Self:
        """It writes nothing. Encoders that differ only in their probes get numbered folders."""
        stem = cache_folder() / "features" / f"{signature.identity[:8]}{signature.code[:8]}"
        candidates = (cls(Path(f"{stem}-{number}" if number else stem)) for number in count())
        return next(shards for shards in candidates if shards.suits(signature))

    @classmethod
    @contextmanager
    def opened(cls, signature: Signature, description: str) -> Iterator[Self]:
        """Makes the folder if need be, and keeps `instaparam cache clear` away from it meanwhile."""
        while True:
            shards = cls.of(signature)
            with in_use(shards.folder):
                shards.describe(signature, description)
                if shards.suits(signature):  # unless another encoder has just taken the folder
                    yield shards
                    return

    def describe(self, signature: Signature, description: str) -> None:
        """The first encoder to do so takes the folder."""
        with self._lock("about"):
            if not self._about.exists():
                with _written_whole(self._about) as file:
                    file.write(
                        json.dumps({"description": description, "probe": signature.probe.tolist()}).encode()
                    )

    def suits(self, signature: Signature) -> bool:
        try:
            return alike(np.array(json.loads(self._about.read_bytes())["probe"]), signature.probe)
        except (FileNotFoundError, NotADirectoryError):
            return not any(self.folder.glob("*.npz"))
        except (ValueError, KeyError):
            return False

    def find(self, keys: Digests) -> Iterator[Found]:
        """Each of these distinct examples that has been encoded comes once. A damaged shard has none."""
        lacking, order = np.ones(len(keys), bool), np.argsort(keys)
        ascending = keys[order]
        for file in sorted(self.folder.glob("*.npz")) if len(keys) else ():
            found = None
            with suppress(*_UNREADABLE), np.load(file) as shard:
                own = shard["keys"]
                places = order[np.searchsorted(ascending, own).clip(max=len(keys) - 1)]
                if (wanted := (keys[places] == own) & lacking[places]).any():
                    arrays = shard["features"][wanted], shard["cut"][wanted]
                    cost = float(shard["seconds"] * wanted.mean()), bool(shard["on_gpu"])
                    found = Found(places[wanted], Encoded(*arrays, *cost))
            if found:
                lacking[found.places] = False
                yield found

    def claim(self, keys: Digests) -> AbstractContextManager[Any]:
        """Held while these examples are encoded. It raises filelock.Timeout if another process holds it."""
        return self._lock(self._file(keys).stem, timeout=0)

    def has(self, keys: Digests) -> bool:
        """Whether there is a sound shard of just these examples."""
        with suppress(*_UNREADABLE), np.load(self._file(keys)) as shard:
            return all(shard[name].size for name in shard.files)
        return False

    def add(self, keys: Digests, encoded: Encoded) -> None:
        with _written_whole(self._file(keys)) as file:
            np.savez(file, keys=keys, **encoded._asdict())

    @property
    def _about(self) -> Path:
        return self.folder / "about.json"

    def _file(self, keys: Digests) -> Path:
        return self.folder / f"{hashlib.sha256(keys.tobytes()).hexdigest()[:16]}-{len(keys)}.npz"

    def _lock(self, name: str, timeout: float = -1) -> FileLock:
        return FileLock(self.folder / f"{name}.lock", timeout=timeout)


@contextmanager
def _written_whole(path: Path) -> Iterator[Any]:
    draft = path.with_name(f"{uuid.uuid4().hex}.partial")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
