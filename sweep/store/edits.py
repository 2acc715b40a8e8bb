"""Finds what a user has edited since a sweep's last launch, and what that makes of its record of the code."""

import sys
import time
from collections.abc import Collection, Sequence
from pathlib import Path

from sweep.messages import listed
from sweep.store.code import Code
from sweep.store.code_record import CodeRecord
from sweep.store.directory import SweepDirectory, code_label
from sweep.store.records import RunRecord

SAME_CODE = "If the edit changed no result, add --same-code."
REVISED = "this release trains otherwise than the one that began the sweep (see CHANGELOG.md)"


def edited_files(
    directory: SweepDirectory, record: CodeRecord, runs: Collection[RunRecord], code: Code
) -> list[str]:
    """Those that have changed, gone or appeared. `record` and `runs` are the sweep's."""
    if not runs:
        return []
    if record.digests is not None:
        changed = [
            name for name, digest in code.digests.items() if record.digests.get(name, digest) != digest
        ]
        return [*changed, *_gone(record, code), *_appeared(record, code, runs)]
    # Without a record there are the copies, and of the other files only the time of their last change.
    copies = directory.read_method_files()
    edited = [path for path, content in code.files.items() if copies.get(path, content) != content]
    if not edited and record.labels[0] not in ("", code_label(code.files), code_label(copies)):
        edited = list(code.files)
    began = directory.read_manifest().created_at
    newer = [name for name, file in code.uncopied.items() if file.stat().st_mtime > began]
    return [*map(Path.as_posix, edited), *newer]


def _find(name: str, code: Code) -> Path | None:
    places = (Path(start, name) for start in (code.folder or "", *sys.path))
    return next(filter(Path.exists, places), None)


def _gone(record: CodeRecord, code: Code) -> list[str]:
    """A file that is still there, and only not needed by this launch, is no edit."""
    return [name for name in record.digests or {} if name not in code.digests and not _find(name, code)]


def _appeared(record: CodeRecord, code: Code, runs: Collection[RunRecord]) -> list[str]:
    """Files that were made since the last launch, and that the same code now imports or reads.

    One that comes with a new choice or entry of the spec is no edit. Nor is a cache that the runs have used.
    """
    if not code.named <= {*record.named, *(record.digests or {})}:
        return []
    used = {Path(file).name for run in runs for file in run.uncopied}
    new = (
        name for name in code.digests if name not in (record.digests or {}) and Path(name).name not in used
    )
    return [name for name in new if (file := _find(name, code)) and file.stat().st_ctime > record.launched_at]


def record_after(
    directory: SweepDirectory, before: CodeRecord, runs: Collection[RunRecord], code: Code, *, same_code: bool
) -> CodeRecord:
    """For a launch of `code`. `same_code` is the user's word that their last edit changed no result."""
    edited = edited_files(directory, before, runs, code)
    label = code_label(code.files | {Path(name): code.digests[name].encode() for name in code.uncopied})
    labels, earlier, alike = before.labels, before.earlier, before.alike
    gone = _gone(before, code)
    digests = {name: digest for name, digest in (before.digests or {}).items() if name not in gone}
    if not runs or (edited and not same_code):
        labels = next((same for same in alike if label in same), [label])
        earlier, digests = before.labels if runs else [], {}
    elif same_code:  # the edit may have come before the last launch, which then set the earlier runs aside
        labels, earlier = list(dict.fromkeys([*labels, *([label] if edited else earlier)])), []
        alike = [labels, *(same for same in alike if not {*same} <= {*labels})]
    return CodeRecord(
        labels=labels,
        earlier=earlier,
        alike=alike,
        named=sorted({*before.named, *code.named}),
        launched_at=time.time(),
        digests=digests | code.digests,
    )


def have_changed(edited: Sequence[str]) -> str:
    return f"{listed(edited)} {'has' if len(edited) == 1 else 'have'} changed"
