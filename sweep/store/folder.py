"""What the directories of a sweep and of a comparison share: a manifest with a format, and one writer."""

import json
import os
import shlex
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from instaparam_core.errors import InputError
from sweep.store.files import Model, read_model
from sweep.store.locks import HeldError, acquired
from sweep.store.records import FORMAT

SWEEP_MANIFEST, COMPARISON_MANIFEST = "sweep.json", "comparison.json"


class Folder:
    def __init__(self, path: str | os.PathLike[str], manifest: str) -> None:
        self.as_given = Path(path).expanduser()
        self.path = self.as_given.resolve()
        self.manifest_file = self.path / manifest
        self.mlflow_file = self.path / "mlflow.db"
        self.artifacts = self.path / "mlartifacts"
        self.checkpoints = self.path / "checkpoints"
        self._lock_file = self.path / ".lock"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Admits one writer."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = acquired(self._lock_file, 0.5)  # long enough for another process's `in_use` to let go
        except HeldError as error:
            raise InputError(str(error)) from None
        except (PermissionError, NotADirectoryError) as error:
            raise InputError(f"{self.as_given} cannot be written to: {error.strerror}.") from error
        try:
            yield
        finally:
            lock.release()

    @property
    def in_use(self) -> bool:
        if not self._lock_file.exists():
            return False
        try:
            acquired(self._lock_file, 0.2).release()  # outwaits another reader, or a driver's exit
        except HeldError:
            return True
        except OSError:  # a read-only copy
            return False
        return False

    def command(self, verb: str, *options: str) -> str:
        """A command on this directory, to be pasted into a shell."""
        return shlex.join(["instaparam", verb, str(self.as_given), *options])

    def require_writable_output(self, out: Path) -> None:
        """Refuses an --out that is a folder, or would overwrite what is stored here."""
        if out.is_dir():
            raise InputError(f"--out {out} is a folder. Give a file's name.")
        if self._stores(out.resolve()):
            raise InputError(f"--out {out} would overwrite a part of the sweep. Give another name.")

    def _stores(self, file: Path) -> bool:
        return file in (self.manifest_file, self.mlflow_file)

    def _require_empty(self, kind: str, remains: Collection[Path]) -> None:
        """Refuses a place that holds something else than the remains of one that was being created."""
        if not self.path.exists():
            return
        if not self.path.is_dir():
            raise InputError(f"{self.as_given} is a file. Give --out a folder.")
        ours = remains if self._lock_file.exists() else ()
        for entry in self.path.iterdir():
            if not entry.name.startswith(".") and entry.name != "lost+found" and entry not in ours:
                raise InputError(
                    f"{self.as_given} holds {entry.name}, and is not a {kind} directory. "
                    "Give --out a new or an empty folder."
                )

    def _read_manifest(self, model: type[Model]) -> Model:
        try:
            version = json.loads(self.manifest_file.read_bytes())["format"]
        except (ValueError, KeyError, TypeError):
            version = None
        if isinstance(version, int) and version > FORMAT:
            raise InputError(
                f"{self.as_given} is in format {version}, and this release reads up to format {FORMAT}. "
                "Upgrade instaparam-sweep."
            )
        return read_model(self.manifest_file, model, "Restore it from a copy.")
