"""Chooses which report is made, and where it goes."""

from collections.abc import Sequence
from pathlib import Path

from instaparam_core.errors import InputError
from sweep.commands.export import is_an_export
from sweep.commands.opening import sweeps_in
from sweep.results import Results
from sweep.results.compared import Compared
from sweep.store.files import write_file


def write_report(found: Sequence[Results | Compared], out: Path | None) -> Path:
    default = found[0].directory.as_given / "report.html" if len(found) == 1 else Path("report.html")
    path, sweeps = out or default, sweeps_in(found)
    for directory in (*(each.directory for each in found), *(results.directory for results in sweeps)):
        directory.require_writable_output(path)
    if is_an_export(path):
        command = found[0].directory.command("export", "--out", str(path))
        raise InputError(f"--out {path}: a report is HTML. For that format: {command}")
    from sweep.reports.page import comparison_html, report_html  # here, since it takes seconds

    match found:
        case [Compared() as compared]:
            write_file(path, comparison_html(compared))
        case _:
            write_file(path, report_html(sweeps))
    return path
