"""Reads and writes a comparison's directory: a manifest, and a sweep directory for each cell."""

import os
import re
from collections.abc import Collection, Mapping
from itertools import count
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from sweep.spec.cells import Design
from sweep.store.directory import SweepDirectory
from sweep.store.files import write_file
from sweep.store.folder import COMPARISON_MANIFEST, Folder
from sweep.store.records import FORMAT

_LONGEST_NAME = 60


class CellRecord(BaseModel):
    method: str
    setting: str | None
    sweep: str
    """The name of its folder. Cells that come to the same spec share one."""
    fixed: list[str]
    """The parameters that the comparison sets."""
    confirmation: int | None = None
    """The number of the sweep's confirmation that the table shows. None until the cell is done."""
    error: str | None = None


class ComparisonRecord(BaseModel):
    """The comparison as it was last launched. Later releases must read it: add only optional fields."""

    format: int = FORMAT
    name: str
    seeds: int
    settings: dict[str, dict[str, Any]]
    cells: list[CellRecord]
    fresh_class_orders: bool = False
    tune_on: str | None = None
    costs: list[str] = []

    @property
    def design(self) -> Design:
        return Design(**self.model_dump(include=set(Design.model_fields)))


class ComparisonDirectory(Folder):
    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(path, COMPARISON_MANIFEST)
        self.cells = self.path / "cells"
        self.code = self.path / "code"
        """The cells' own code as it lay beside the spec, for resuming without the spec."""

    @property
    def holds_a_comparison(self) -> bool:
        return os.path.isfile(self.manifest_file)  # noqa: PTH113 - never raises

    def require_empty_or_own(self) -> None:
        if self.holds_a_comparison:
            self.read()
        elif not (self.cells.is_dir() and self._lock_file.exists()):  # or only its manifest is missing
            self._require_empty("comparison", remains=[])

    def read(self) -> ComparisonRecord:
        return self._read_manifest(ComparisonRecord)

    def write(self, record: ComparisonRecord) -> None:
        write_file(self.manifest_file, record.model_dump_json(indent=2))

    def write_code(self, files: Mapping[Path, bytes]) -> None:
        for path, content in files.items():
            write_file(self.code / path, content)

    def sweep(self, name: str) -> SweepDirectory:
        return SweepDirectory(self.as_given / self.cells.name / name)

    def stored_sweeps(self) -> list[SweepDirectory]:
        """Also those of cells that the comparison no longer has, and may get back."""
        found = (self.sweep(path.name) for path in sorted(self.cells.glob("*")))
        return [sweep for sweep in found if sweep.holds_a_sweep]

    def new_sweep(self, label: str, taken: Collection[str]) -> SweepDirectory:
        """Its name is safe in a shell, and on a file system that ignores case."""
        stem = re.sub(r"[^a-z0-9_]+", "-", label.lower()).strip("-")[:_LONGEST_NAME] or "cell"
        names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
        return next(self.sweep(n) for n in names if n not in taken and not self.sweep(n).holds_a_sweep)
