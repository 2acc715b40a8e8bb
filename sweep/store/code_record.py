"""Which code a sweep runs now. Each run carries a label of the code that it ran, and only like competes."""

import hashlib
import io
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict

from sweep.store.records import RunRecord


class CodeRecord(BaseModel):
    """Later releases must read it: add only optional fields."""

    model_config = ConfigDict(frozen=True)

    labels: list[str] = [""]
    """The labels of the present code. New runs get the first, and the user has said that all are alike."""
    earlier: list[str] = []
    """The labels from before the last edit."""
    alike: list[list[str]] = []
    """Each set of labels that the user has said to stand for the same code, in case they come back to it."""
    named: list[str] | None = None
    """`Code.named_by_the_spec` of all launches so far. None in a record that was inferred."""
    launched_at: float = 0.0
    stopped_at: float = 0.0
    """When a launch was stopped in mid-run. Until then, its runs may have written files."""
    digests: dict[str, str] = {}
    """Of each file of the user's. An empty one stands for content that is unknown, and other than today's."""
    uncopied: list[str] = []
    """The files that its code names, and that are not stored with it."""
    libraries: dict[str, str] = {}
    """The versions of those that its code imports."""
    outputs: list[str] = []
    """The files in a script's folder that it has been seen to write, and that are no part of its code."""
    undecided: list[str] | None = None
    """The files that the first run on a split may show to be outputs. None until a launch has listed them."""
    changed_once: dict[str, bool] = {}
    """The files that changed in such a run, each with whether that run was on test data.

    One that changes again in the next run is an output. One that does not has been edited.
    """
    under_way: bool = False
    """Whether a launch of a script has begun, and has not come to an orderly end."""
    still_ranked: list[str] = []
    """The labels of unrepeatable runs. These keep their rank until a launch adds runs beside them."""

    @classmethod
    def inferred(cls, runs: Iterable[RunRecord], copies: Mapping[Path, bytes], began: float) -> Self:
        """For a sweep without a record: its code is that of its latest run.

        That is the stored copies, unless the run has another label. Of any other file it is known only that
        one which is newer than the sweep has been edited.
        """
        latest_first = sorted(runs, key=last_heard_of, reverse=True)
        labels = list(dict.fromkeys(run.config.code for run in latest_first)) or [""]
        ran = labels[0] in ("", code_label(copies))
        digests = {path.as_posix(): file_digest(content) if ran else "" for path, content in copies.items()}
        return cls(labels=labels[:1], earlier=labels[1:], launched_at=began, digests=digests)

    def with_outputs(self, names: Collection[str]) -> Self:
        digests = {name: digest for name, digest in self.digests.items() if name not in names}
        known = self.model_copy(update={"digests": digests, "outputs": sorted({*self.outputs, *names})})
        return known.with_changed_once({n: tested for n, tested in self.changed_once.items() if n in digests})

    def with_changed_once(self, files: dict[str, bool]) -> Self:
        """The script's code gets a further label, by which it is known again after an edit is undone."""
        label = code_label({Path(n): digest.encode() for n, digest in self.digests.items() if n not in files})
        labels = list(dict.fromkeys([*self.labels, label]))
        alike = [labels, *(same for same in self.alike if not {*same} <= {*labels})]
        return self.model_copy(update={"changed_once": files, "labels": labels, "alike": alike})

    def counts(self, run: RunRecord) -> bool:
        """Whether a run had the same code as those that it would compete with."""
        return run.config.code in self.labels or run.config.code in self.still_ranked


def code_label(files: Mapping[Path, bytes]) -> str:
    """A digest of a method's files. It is empty for a method that has none."""
    named = sorted(
        (path.as_posix(), content if path.suffix == ".py" else hashlib.sha256(content).digest())
        for path, content in files.items()
    )
    return hashlib.sha256(repr(named).encode()).hexdigest()[:12] if named else ""


def file_digest(content: bytes | Path) -> str:
    with io.BytesIO(content) if isinstance(content, bytes) else content.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def last_heard_of(run: RunRecord) -> float:
    return run.ended_at or max(run.row_times, default=run.created_at)
