"""While code is being run where it lies, tells the files that it writes from those that a user edits.

A file is an output, and no part of the code, if it changes in the first run on a split and again in
the next, or if it changes and is named like an output. A program never is. Any other change is an edit.
"""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol

from sweep.messages import HOW_TO_RESUME, SweepError, listed
from sweep.store.code_record import CodeRecord, file_digest
from sweep.store.records import RunRecord
from sweep.user_code.code import IGNORE_FILE, Code
from sweep.user_code.script_outputs import named_like_outputs


class SweepRecords(Protocol):
    """What the watch reads and writes of the sweep that is being launched."""

    @property
    def code(self) -> CodeRecord: ...

    @property
    def runs(self) -> Mapping[str, RunRecord]: ...

    @property
    def fresh_runs(self) -> Collection[RunRecord]: ...

    def put_code(self, record: CodeRecord) -> None: ...


class EditWatch:
    """It has nothing to watch if the runs get a copy of the code.

    After an edit it raises SweepError, since what has run meanwhile may have had other code.
    """

    def __init__(self, records: SweepRecords, code: Code) -> None:
        self.siblings: Sequence[EditWatch] = ()
        """Those of a comparison's other cells, whose scripts may write into the same folder."""
        self._records, self._code = records, code
        self._files = code.sources if code.runs_in_place else {}
        names = self._files.keys() & self._record.digests.keys()
        self._written_at = {name: _written_at(self._files[name]) for name in names}
        self._to_change_again: dict[str, set[str]] = {}
        """By a run's name, the files that it must change again, or they have been edited."""
        self._unexplained: set[str] = set()
        """The files that have changed, and that nothing has shown to be outputs."""

    @contextmanager
    def launch(self) -> Iterator[None]:
        """If the driver is killed meanwhile, the record shows that the script may have written more."""
        if not self._written_at:
            yield
            return
        self._store(under_way=True)
        try:
            yield
        finally:
            with suppress(OSError):  # on a full disk, it counts as killed
                self._note_changes()
                in_doubt = dict.fromkeys(self._explain_changes(), True)
                self._store(under_way=False, changed_once=self._record.changed_once | in_doubt)

    def before(self, run: RunRecord) -> None:
        if not self._written_at:
            return
        self._note_changes()
        if (
            run.is_fresh and "complete" not in self._states_of_test_runs
        ):  # it may write other files for test data
            self._store(undecided=sorted(self._written_at.keys() - self._code.programs))
        changed_once = self._record.changed_once.items()
        self._to_change_again[run.name] = {
            name for name, tested in changed_once if run.is_fresh or not tested
        }
        self._refuse_edits()

    def after(self, run: RunRecord) -> None:
        """For a run that has gone to its end."""
        if not self._files:
            return
        self._note_changes()
        changed_once = self._record.changed_once
        left_alone = changed_once.keys() & self._to_change_again.pop(run.name, ())
        self._unexplained |= left_alone
        self._store(
            changed_once={name: tested for name, tested in changed_once.items() if name not in left_alone}
        )
        if self._record.undecided and (run.is_fresh or "running" not in self._states_of_test_runs):
            self._store(undecided=[])
        self._refuse_edits()

    def written(self) -> tuple[set[Path], set[Path]]:
        """The files that the script writes, and those that it may write."""
        self._note_changes()
        self._explain_by_name()
        outputs = self._files.keys() & self._record.outputs
        possible = self._files.keys() & self._record.changed_once
        return {self._files[name] for name in outputs}, {self._files[name] for name in possible}

    @property
    def _record(self) -> CodeRecord:
        return self._records.code

    @property
    def _states_of_test_runs(self) -> set[str]:
        return {run.state for run in self._records.fresh_runs}

    def _note_changes(self) -> None:
        now = {name: _written_at(self._files[name]) for name in self._written_at}
        changed = {name for name, at in now.items() if at != self._written_at[name]}
        self._written_at = now
        again = changed & self._record.changed_once.keys()
        once = (changed - again - self._code.programs).intersection(self._record.undecided or ())
        self._unexplained |= changed - again - once
        self._take_for_outputs(again)
        if once:
            tested = "running" in self._states_of_test_runs
            files = self._record.changed_once | dict.fromkeys(once, tested)
            self._records.put_code(self._record.with_changed_once(files))

    def _explain_changes(self) -> set[str]:
        """Takes for outputs those that are named like one, or that another script writes.

        Returns those that another script may yet prove to write.
        """
        self._explain_by_name()
        in_doubt = set[str]()
        for sibling in self.siblings if self._unexplained else ():
            certain, possible = sibling.written()
            unexplained = self._unexplained - self._code.programs
            self._take_for_outputs([name for name in unexplained if self._files[name] in certain])
            in_doubt |= {name for name in unexplained if self._files[name] in possible}
        return in_doubt & self._unexplained

    def _explain_by_name(self) -> None:
        unexplained, runs = self._unexplained - self._code.programs, self._records.runs.values()
        self._take_for_outputs(named_like_outputs(unexplained, self._code.home, runs))

    def _take_for_outputs(self, names: Collection[str]) -> None:
        if names:
            self._records.put_code(self._record.with_outputs(names))
            self._written_at = {name: at for name, at in self._written_at.items() if name not in names}
            self._unexplained = self._unexplained.difference(names)

    def _refuse_edits(self) -> None:
        in_doubt, digests = self._explain_changes(), self._record.digests
        files = {name: self._files[name] for name in sorted(self._unexplained - in_doubt)}
        self._unexplained = in_doubt
        if edited := [
            n for n, file in files.items() if not file.is_file() or file_digest(file) != digests[n]
        ]:
            raise SweepError(
                f"{listed(edited)} changed while the script was being run. If the script itself writes that, "
                f"list it in {IGNORE_FILE}, in {self._code.home}. If not, undo the edit.\n{HOW_TO_RESUME}"
            )

    def _store(self, **changes: object) -> None:
        if (record := self._record.model_copy(update=changes)) != self._record:
            self._records.put_code(record)


def _written_at(file: Path) -> tuple[int, int] | None:
    """Its time and its size. It is opened, or a network's file system might answer from its cache."""
    with suppress(OSError), file.open("rb") as opened:
        status = os.fstat(opened.fileno())
        return status.st_mtime_ns, status.st_size
    return None
