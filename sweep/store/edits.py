"""Finds what a user has edited since a sweep's last launch, and what that makes of its record of the code."""

import sys
import time
from collections.abc import Collection, Sequence
from pathlib import Path

from sweep.messages import listed
from sweep.store.code import Code
from sweep.store.code_record import CodeRecord, last_heard_of
from sweep.store.records import RunRecord

SAME_CODE = "If the edit changed no result, add --same-code."
REVISED = "this release trains otherwise than the one that began the sweep (see CHANGELOG.md)"


def edited_files(record: CodeRecord, runs: Collection[RunRecord], code: Code) -> list[str]:
    """Those that have changed, gone or appeared. `record` and `runs` are the sweep's."""
    if not runs:
        return []
    changed = [name for name, digest in code.digests.items() if record.digests.get(name, digest) != digest]
    last_run = max(record.stopped_at, *map(last_heard_of, runs))
    return [*changed, *_gone(record, code), *_appeared(record, code, last_run)]


def _gone(record: CodeRecord, code: Code) -> list[str]:
    """A file that is still there, and only not needed by this launch, is no edit."""
    starts = (code.folder or "", *sys.path)
    unneeded = sorted(record.digests.keys() - code.digests.keys())
    return [name for name in unneeded if not any(Path(start, name).exists() for start in starts)]


def _appeared(record: CodeRecord, code: Code, last_run: float) -> list[str]:
    """Files that were made since the last launch, and that the same code now imports or names.

    One that comes with a new choice or entry of the spec is no edit. Nor is one that the runs wrote
    elsewhere, such as a cache.
    """
    if record.named is not None and not code.named <= {*record.named, *record.digests}:
        return []
    return [
        name
        for name in sorted(code.digests.keys() - record.digests.keys())
        if code.sources[name].stat().st_ctime > (last_run if name[0] in "/$" else record.launched_at)
    ]


def record_after(
    before: CodeRecord, runs: Collection[RunRecord], code: Code, *, same_code: bool
) -> CodeRecord:
    """For a launch of `code`. `same_code` is the user's word that their last edit changed no result."""
    edited, gone = edited_files(before, runs, code), _gone(before, code)
    labels, earlier, alike = before.labels, before.earlier, before.alike
    digests = {name: digest for name, digest in before.digests.items() if name not in gone}
    if not runs or (edited and not same_code):
        labels = next((same for same in alike if code.label in same), [code.label])
        earlier, digests = before.labels if runs else [], {}
    elif same_code:  # the edit may have come before the last launch, which then set the earlier runs aside
        labels, earlier = list(dict.fromkeys([*labels, *([code.label] if edited else earlier)])), []
        alike = [labels, *(same for same in alike if not {*same} <= {*labels})]
    return CodeRecord(
        labels=labels,
        earlier=earlier,
        alike=alike,
        named=sorted(code.named.union(before.named or ())),
        launched_at=time.time(),
        digests=digests | code.digests,
        uncopied=[str(file) for file in code.links if file.is_file()],
    )


def have_changed(edited: Sequence[str]) -> str:
    return f"{listed(edited)} {'has' if len(edited) == 1 else 'have'} changed"
