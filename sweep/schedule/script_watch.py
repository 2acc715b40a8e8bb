"""While a script is being run where it lies, tells the files that it writes from those that a user edits.

A file that changes is taken for the script's output, and no longer counts as its code. But a program is never
an output. And a file that the script is likely to read is one only if it changes in the first run, and again
in the next.
"""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from sweep.messages import HOW_TO_RESUME, SweepError, listed
from sweep.schedule.ledger import Ledger
from sweep.store.code import IGNORE_FILE, Code
from sweep.store.code_record import file_digest


class ScriptWatch:
    """It does nothing for a method that is no script.

    After an edit it raises SweepError, since what has run meanwhile may have had other code.
    """

    def __init__(self, ledger: Ledger, code: Code) -> None:
        self._ledger, self._code = ledger, code
        self.siblings: Sequence[ScriptWatch] = ()
        """Those of a comparison's other cells, whose scripts may write into the same folder."""
        names = code.sources.keys() & ledger.results.code.digests.keys() if code.script else ()
        self._written_at = {name: _written_at(code.sources[name]) for name in names}
        self._named = code.script.named - code.script.programs if code.script else frozenset()
        self._changed_once: set[str] = set()
        """In the first run, by the script or by the user."""
        self._to_change_again: dict[str, set[str]] = {}
        """By a run's name, those of them that were known when it began."""
        self._edited: set[str] = set()

    @contextmanager
    def launch(self) -> Iterator[None]:
        """If the driver is killed meanwhile, the record shows that the script may have written more."""
        if not self._written_at:
            yield
            return
        self._put(under_way=True)
        try:
            yield
        finally:
            with suppress(OSError):  # on a full disk, it counts as killed
                self._look()
                self._take_for_outputs(self._changed_once | self._settle_with_siblings())
                self._put(under_way=False)

    def before(self, run: str) -> None:
        self._look()
        self._to_change_again[run] = set(self._changed_once)
        self._refuse_edits()

    def after(self, run: str) -> None:
        """For a run that has gone to its end."""
        self._look()
        left_alone = self._to_change_again.pop(run) & self._changed_once
        self._changed_once -= left_alone
        self._edited |= left_alone
        undecided = self._ledger.results.code.undecided or []
        if not self._changed_once.issuperset(undecided):
            self._put(undecided=sorted(self._changed_once))
        self._refuse_edits()

    def written(self) -> tuple[set[Path], set[Path]]:
        """Of the files that the script names, those that it writes and those that it may write."""
        self._look()
        certain, possible = self._named.intersection(self._ledger.results.code.outputs), self._changed_once
        return {self._code.sources[n] for n in certain}, {self._code.sources[n] for n in possible}

    def _look(self) -> None:
        if (script := self._code.script) is None:
            return
        results, outputs = self._ledger.results, []
        # On test data a script may write other files, so its first such run counts as a first run too.
        tests = {run.state for run in results.fresh_runs.values()}
        is_the_first_test = "running" in tests and "complete" not in tests
        for name, before in self._written_at.items():
            if (now := _written_at(script.sources[name])) == before:
                continue
            self._written_at[name] = now
            if name in script.programs:
                self._edited.add(name)
            elif name in self._changed_once or name not in script.named:
                outputs.append(name)
            elif is_the_first_test or name in (results.code.undecided or ()):
                self._changed_once.add(name)
            else:
                self._edited.add(name)
        self._take_for_outputs(outputs)

    def _settle_with_siblings(self) -> set[str]:
        """What another script writes is no edit. Returns the files of which that is not yet certain."""
        in_doubt = set[str]()
        for sibling in self.siblings if self._edited else ():
            certain, possible = sibling.written()
            outputs = {name for name in self._edited & self._named if self._code.sources[name] in certain}
            in_doubt |= {name for name in self._edited & self._named if self._code.sources[name] in possible}
            self._edited -= outputs
            self._take_for_outputs(outputs)
        return in_doubt & self._edited

    def _take_for_outputs(self, names: Collection[str]) -> None:
        if names:
            self._ledger.put_code(self._ledger.results.code.with_outputs(names))
            self._written_at = {name: at for name, at in self._written_at.items() if name not in names}
            self._changed_once = self._changed_once.difference(names)

    def _refuse_edits(self) -> None:
        code, in_doubt = self._code, self._settle_with_siblings()
        files = {name: code.sources[name] for name in sorted(self._edited - in_doubt)}
        self._edited &= in_doubt
        if edited := [
            n for n, file in files.items() if not file.is_file() or file_digest(file) != code.digests[n]
        ]:
            assert code.script is not None
            raise SweepError(
                f"{listed(edited)} changed while the script was being run. If the script itself writes that, "
                f"list it in {IGNORE_FILE}, in {code.script.folder}. If not, undo the edit.\n{HOW_TO_RESUME}"
            )

    def _put(self, **changes: object) -> None:
        self._ledger.put_code(self._ledger.results.code.model_copy(update=changes))


def _written_at(file: Path) -> tuple[int, int] | None:
    """With its size. It is opened, since a network's file system may otherwise answer from its cache."""
    with suppress(OSError), file.open("rb") as opened:
        status = os.fstat(opened.fileno())
        return status.st_mtime_ns, status.st_size
    return None
