"""While a script is being run where it lies, tells the files that it writes from those that a user edits.

A file that changes is taken for the script's output, and no longer counts as its code. But a program is never
an output. Nor is a file that the script names, once a whole run has left it alone.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sweep.messages import HOW_TO_RESUME, SweepError, listed
from sweep.schedule.ledger import Ledger
from sweep.store.code import IGNORE_FILE, Code
from sweep.store.code_record import file_digest


class ScriptWatch:
    """It does nothing for a method that is no script."""

    def __init__(self, ledger: Ledger, code: Code) -> None:
        self._ledger, self._code = ledger, code
        names = code.sources.keys() & ledger.results.code.digests.keys() if code.script else ()
        self._written_at = {name: _written_at(code.sources[name]) for name in names}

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
                self._edited()
                self._put(under_way=False)

    def look(self, *, after_a_whole_run: bool = False) -> None:
        """Raises SweepError after an edit, since what has run since may have had other code."""
        if edited := self._edited():
            assert self._code.script is not None
            raise SweepError(
                f"{listed(edited)} changed while the script was being run. If the script itself writes that, "
                f"list it in {IGNORE_FILE}, in {self._code.script.folder}. If not, undo the edit.\n"
                + HOW_TO_RESUME
            )
        if after_a_whole_run and self._ledger.results.code.undecided:
            self._put(undecided=[])

    def _edited(self) -> list[str]:
        """Also records the outputs that it finds."""
        code, results, edited, outputs = self._code, self._ledger.results, [], []
        for name in [n for n, before in self._written_at.items() if _written_at(code.sources[n]) != before]:
            assert code.script is not None
            # On test data it may write other files, so its first such run decides anew.
            tests = [run.state for run in results.fresh_runs.values()]
            is_open = name in (results.code.undecided or ()) or (
                "running" in tests and "complete" not in tests
            )
            if name not in code.script.programs and (is_open or name not in code.script.named):
                outputs.append(name)
                del self._written_at[name]
            elif not code.sources[name].is_file() or file_digest(code.sources[name]) != code.digests[name]:
                edited.append(name)
        if outputs:
            self._ledger.put_code(results.code.with_outputs(outputs))
        return sorted(edited)

    def _put(self, **changes: object) -> None:
        self._ledger.put_code(self._ledger.results.code.model_copy(update=changes))


def _written_at(file: Path) -> tuple[int, int] | None:
    """With its size. It is opened, since a network's file system may otherwise answer from its cache."""
    with suppress(OSError), file.open("rb") as opened:
        status = os.fstat(opened.fileno())
        return status.st_mtime_ns, status.st_size
    return None
