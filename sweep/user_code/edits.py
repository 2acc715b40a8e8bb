"""Finds what a user has edited since a sweep's last launch, and what that makes of its record of the code."""

import time
from collections.abc import Collection, Sequence
from pathlib import Path

from sweep.messages import listed
from sweep.store.code_record import CodeRecord, last_heard_of
from sweep.store.records import RunRecord
from sweep.user_code.code import Code
from sweep.user_code.script_outputs import named_like_outputs

SAME_CODE = "If the edit changed no result, add --same-code."


def edited_files(record: CodeRecord, runs: Collection[RunRecord], code: Code) -> list[str]:
    """The files that have changed, gone or appeared. `record` and `runs` are the sweep's."""
    return _edited_and_in_doubt(record, runs, code)[0]


def _edited_and_in_doubt(
    record: CodeRecord, runs: Collection[RunRecord], code: Code
) -> tuple[list[str], set[str]]:
    """The changed files that a user has edited, and those that a run may have written."""
    changed = _changed_files(record, runs, code)
    in_doubt = _may_be_outputs(changed, record, runs, code)
    return [name for name in changed if name not in in_doubt], in_doubt


def _changed_files(record: CodeRecord, runs: Collection[RunRecord], code: Code) -> list[str]:
    if not runs:
        return []
    code = _counted(record, runs, code)
    changed = [name for name, digest in code.digests.items() if record.digests.get(name, digest) != digest]
    return [*changed, *_gone(record, code), *_appeared(record, code, _last_run(record, runs))]


def _last_run(record: CodeRecord, runs: Collection[RunRecord]) -> float:
    return max(record.stopped_at, *map(last_heard_of, runs))


def changed_libraries(record: CodeRecord, runs: Collection[RunRecord], code: Code) -> list[str]:
    """Each with both its versions. None counts until a run has a result."""
    both = sorted(record.libraries.keys() & code.libraries.keys())
    versions = ((name, record.libraries[name], code.libraries[name]) for name in both)
    has_results = any(run.measurements.validation for run in runs)
    return [f"{name} ({old} before, {new} now)" for name, old, new in versions if old != new and has_results]


def _counted(record: CodeRecord, runs: Collection[RunRecord], code: Code) -> Code:
    """The code without its known outputs, and what has come into its folder since the first launch."""
    if not runs:
        return code
    later = set() if record.undecided is None else _incidental(code) - record.digests.keys()
    if not (record.under_way or any(run.state == "complete" for run in runs)):
        # What the user has added since may be what the runs lacked.
        last_run = _last_run(record, runs)
        later = {name for name in later if code.sources[name].stat().st_ctime <= last_run}
    return code.without(later | ({*record.outputs} - code.programs))


def _incidental(code: Code) -> set[str]:
    """All but the programs that a command or an import leads to. A run may itself have made such a file."""
    return code.digests.keys() - (code.programs - code.nearby)


def _may_be_outputs(
    changed: Collection[str], record: CodeRecord, runs: Collection[RunRecord], code: Code
) -> set[str]:
    """The changes that the last launch has left in doubt, or would have if it had not been killed."""
    names, possible = {*changed} - code.programs, {*record.changed_once}
    if record.under_way:
        possible |= {*(record.undecided or ()), *named_like_outputs(names, code.home, runs)}
    return names & possible


def _gone(record: CodeRecord, code: Code) -> list[str]:
    """A file that is still there, and only not needed by this launch, is no edit."""
    starts = [code.home, *map(Path, code.search_path)]
    unneeded = sorted(name for name, digest in record.digests.items() if digest and name not in code.digests)
    return [name for name in unneeded if not any(Path(start, name).exists() for start in starts)]


def _appeared(record: CodeRecord, code: Code, last_run: float) -> list[str]:
    """Files that were made since the last launch, and that the same code now imports or names.

    One that comes with a new choice or entry of the spec is no edit. Nor is one that the runs wrote
    elsewhere, such as a cache.
    """
    if record.named is not None and not code.named_by_the_spec <= {*record.named, *record.digests}:
        return []
    return [
        name
        for name in sorted(code.digests.keys() - record.digests.keys() - _incidental(code))
        if code.sources[name].stat().st_ctime > (last_run if _is_elsewhere(name) else record.launched_at)
    ]


def _is_elsewhere(name: str) -> bool:
    """Whether it is named by an absolute path or a variable. What runs write there outlasts their copy."""
    return name.startswith(("/", "$"))


def record_after(
    before: CodeRecord, runs: Collection[RunRecord], code: Code, *, same_code: bool
) -> CodeRecord:
    """The record to store for a launch of `code`.

    `same_code` is the user's word that their last edit changed no result.
    """
    edited, in_doubt = _edited_and_in_doubt(before, runs, code)
    gone = _gone(before, code)
    changed_once = dict.fromkeys(in_doubt - {*gone}, any(run.is_fresh for run in runs)) | before.changed_once
    code = _after_an_edit(before, runs, code) if edited else _counted(before, runs, code)
    labels, earlier, alike = before.labels, before.earlier, before.alike
    digests = {name: digest for name, digest in before.digests.items() if name not in gone}
    if not runs or (edited and not same_code):
        # This is other code than the last launch's. If the sweep has had it before, those runs count again.
        known_as = {code.label, code.without(changed_once).label}
        labels = next((same for same in alike if known_as.intersection(same)), [code.label])
        earlier, digests, changed_once = before.labels if runs else [], {}, {}
    elif same_code:
        # If nothing has been edited since the last launch, the user means the edit that came before that.
        labels, earlier = list(dict.fromkeys([*labels, *([code.label] if edited else earlier)])), []
        alike = [labels, *(same for same in alike if not {*same} <= {*labels})]
    undecided = (code.digests.keys() - digests.keys()).union(before.undecided or ())
    # A file in doubt keeps its digest, by which it is named as edited if the next run leaves it alone.
    kept = {name: digests[name] for name in changed_once.keys() & digests.keys() if not same_code}
    return CodeRecord(
        labels=labels,
        earlier=earlier,
        alike=alike,
        named=sorted(code.named_by_the_spec.union(before.named or ())),
        launched_at=time.time(),
        digests=digests | code.digests | kept,
        uncopied=[str(file) for file in code.links if file.is_file()],
        libraries=before.libraries | code.libraries,
        outputs=before.outputs,
        undecided=sorted(undecided & code.possible_outputs),
        changed_once={name: tested for name, tested in changed_once.items() if name in code.digests},
    )


def _after_an_edit(record: CodeRecord, runs: Collection[RunRecord], code: Code) -> Code:
    """Edited code may read files that are new in its folder, so those that it names count from here on."""
    named = code.likely_read | code.programs
    return code.without(
        code.digests.keys() - _counted(record, runs, code).digests.keys() - (named - {*record.outputs})
    )


def have_changed(edited: Sequence[str]) -> str:
    return f"{listed(edited)} {'has' if len(edited) == 1 else 'have'} changed"
