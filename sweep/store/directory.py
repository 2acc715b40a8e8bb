"""Reads and writes a sweep directory."""

import hashlib
import io
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from filelock import FileLock, Timeout

from instaparam_core.errors import InputError
from sweep.spec import Spec, dump_spec, read_stored_spec
from sweep.store.files import read_model, write_file
from sweep.store.records import FORMAT, ConfirmationRecord, Manifest, SeedRecord, TrialRecord

if TYPE_CHECKING:
    from numpy.typing import NDArray

_RUN_AGAIN = "Delete it, and the run is made again when you resume."


class SweepDirectory:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.as_given = Path(path).expanduser()
        self.path = self.as_given.resolve()
        self.manifest_file = self.path / "sweep.json"
        self.spec_file = self.path / "spec.yaml"
        self.study_file = self.path / "study.journal"
        self.samples_file = self.path / "samples.npz"
        self.confirmation_file = self.path / "confirmation.json"
        self.mlflow_file = self.path / "mlflow.db"
        self.trials = self.path / "trials"
        self.seed_runs = self.path / "confirm"
        self.checkpoints = self.path / "checkpoints"
        self.artifacts = self.path / "mlartifacts"
        self._method_index = self.path / "method_files.txt"
        self._lock_file = self.path / ".lock"

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Self:
        """An existing sweep, in a format that this release reads."""
        directory = cls(path)
        if not directory.holds_a_sweep:
            nearby = sorted(directory.as_given.glob("*/sweep.json"))
            nearby += Path("sweeps").glob(f"{directory.as_given.name or '.'}/sweep.json")
            advice = f"Did you mean {nearby[0].parent}?" if nearby else "`instaparam sweep` makes one."
            raise InputError(f"{directory.as_given} is not a sweep directory. {advice}")
        directory.read_manifest()
        return directory

    @property
    def holds_a_sweep(self) -> bool:
        return self.manifest_file.is_file()

    def require_room(self) -> None:
        """Refuses a place that holds something else than the remains of a sweep that was being created."""
        if not self.path.exists():
            return
        if not self.path.is_dir():
            raise InputError(f"{self.as_given} is a file. Give --out a folder.")
        ours = {self.spec_file, self.samples_file} if self._lock_file.exists() else set()
        for entry in self.path.iterdir():
            if not entry.name.startswith(".") and entry.name != "lost+found" and entry not in ours:
                raise InputError(
                    f"{self.as_given} holds {entry.name}, and is not a sweep directory. "
                    "Give --out a new or an empty folder."
                )

    def require_writable_output(self, out: Path) -> None:
        """Refuses an --out that is a folder, or would overwrite a part of the sweep."""
        if out.is_dir():
            raise InputError(f"--out {out} is a folder. Give a file's name.")
        files = [self.manifest_file, self.spec_file, self.study_file, self.samples_file]
        files += [self.confirmation_file, self.mlflow_file]
        if out.resolve() in files or out.resolve().parent in (self.trials, self.seed_runs):
            raise InputError(f"--out {out} would overwrite a part of the sweep. Give another name.")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Admits one writer. The system frees the lock when its holder dies, so none is ever stale."""
        lock = FileLock(self._lock_file)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=0.5)  # long enough for another process's `in_use` to let go
        except Timeout:
            raise InputError(
                f"{self.as_given} is in use by another instaparam process. Wait for it, or stop it first."
            ) from None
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
            with FileLock(self._lock_file, timeout=0.2):  # outwaits another reader, or a driver's exit
                return False
        except Timeout:
            return True
        except OSError:  # a read-only copy
            return False

    def create(self, manifest: Manifest, spec: Spec, samples: "Sequence[NDArray[Any]]") -> None:
        """The manifest goes last, so a directory that has one has the rest."""
        self.write_spec(spec)
        write_arrays(self.samples_file, samples)
        write_file(self.manifest_file, manifest.model_dump_json(indent=2))

    def resume_with(self, spec: Spec) -> None:
        """What this release adds to a sweep is in its own format, so an older release must refuse it."""
        if (manifest := self.read_manifest()).format < FORMAT:
            raised = manifest.model_copy(update={"format": FORMAT})
            write_file(self.manifest_file, raised.model_dump_json(indent=2))
        self.write_spec(spec)

    def read_manifest(self) -> Manifest:
        try:
            version = json.loads(self.manifest_file.read_bytes())["format"]
        except (ValueError, KeyError, TypeError):
            version = None
        if isinstance(version, int) and version > FORMAT:
            raise InputError(
                f"{self.as_given} is in format {version}, and this release reads up to format {FORMAT}. "
                "Upgrade instaparam-sweep."
            )
        return read_model(self.manifest_file, Manifest, "Restore it from a copy.")

    def read_spec(self) -> Spec:
        """A user's method is looked for among the copies of its files in this directory."""
        return read_stored_spec(self.spec_file).changed(method_folder=self.path)

    def write_spec(self, spec: Spec) -> None:
        write_file(self.spec_file, dump_spec(spec))

    def read_method_files(self) -> dict[Path, bytes]:
        """The copies of a user's method, by their paths from this directory."""
        if not self._method_index.exists():
            return {}
        paths = (self.path / name for name in self._method_index.read_text(encoding="utf-8").splitlines())
        inside = (path for path in paths if path.resolve().is_relative_to(self.path) and path.is_file())
        return {path.relative_to(self.path): path.read_bytes() for path in inside}

    def method_code(self) -> str:
        """A digest of those copies; empty for a method that has none."""
        files = sorted((path.as_posix(), content) for path, content in self.read_method_files().items())
        return hashlib.sha256(repr(files).encode()).hexdigest()[:12] if files else ""

    def write_method_files(self, files: Mapping[Path, bytes]) -> None:
        """They lie beside spec.yaml, which is where a spec's method is looked for."""
        for path, content in files.items():
            write_file(self.path / path, content)
        if files:
            write_file(self._method_index, "".join(f"{path.as_posix()}\n" for path in files))

    def read_trials(self) -> list[TrialRecord]:
        trials = [read_model(file, TrialRecord, _RUN_AGAIN) for file in self.trials.glob("[0-9]*.json")]
        return sorted({trial.number: trial for trial in trials}.values(), key=lambda trial: trial.number)

    def write_trial(self, trial: TrialRecord) -> None:
        write_file(self.trials / f"{trial.number:04}.json", trial.model_dump_json())

    def read_seed_runs(self) -> dict[str, SeedRecord]:
        files = sorted(self.seed_runs.glob("trial-*.json"))
        return {file.stem: read_model(file, SeedRecord, _RUN_AGAIN) for file in files}

    def write_seed_run(self, name: str, run: SeedRecord) -> None:
        write_file(self.seed_runs / f"{name}.json", run.model_dump_json())

    def predictions_file(self, name: str) -> Path:
        return self.seed_runs / f"{name}.npz"

    def read_confirmation(self) -> ConfirmationRecord | None:
        if not self.confirmation_file.exists():
            return None
        return read_model(self.confirmation_file, ConfirmationRecord, "Delete it, and confirm again.")

    def write_confirmation(self, confirmation: ConfirmationRecord) -> None:
        write_file(self.confirmation_file, confirmation.model_dump_json())


def write_arrays(path: Path, arrays: "Sequence[NDArray[Any]]") -> None:
    import numpy as np  # here, so that `status` starts without it

    buffer = io.BytesIO()
    np.savez_compressed(buffer, *arrays)
    write_file(path, buffer.getvalue())


def read_arrays(path: Path) -> "list[NDArray[Any]]":
    import numpy as np

    with np.load(path) as arrays:
        return [arrays[f"arr_{index}"] for index in range(len(arrays))]
