"""A comparison in a terminal: while it runs, and its table."""

from collections.abc import Sequence
from typing import NamedTuple

from rich.console import Group, RenderableType
from rich.text import Text

from sweep.display.tables import next_commands, table
from sweep.messages import counted
from sweep.results.compared import Compared
from sweep.results.paper import main_table, warnings_of
from sweep.results.table import Bold
from sweep.store.comparison import ComparisonRecord

_MOST_ROWS = 15


class CellProgress(NamedTuple):
    name: str
    stage: str
    share: float
    """1 once it is done, or has failed."""


def outline(record: ComparisonRecord) -> str:
    sweeps = counted(len({cell.sweep for cell in record.cells}), "sweep")
    return f"{record.name}: {counted(len(record.cells), 'cell')} from {sweeps}, on {record.seeds} fresh seeds"


def progress_table(cells: Sequence[CellProgress]) -> RenderableType:
    """Of many cells, it shows those at work, and then those that wait."""
    shown = sorted(range(len(cells)), key=lambda i: (cells[i].share == 1, cells[i].stage == "waiting"))
    made = table("sweep", "stage", "done", left=2)
    for index in sorted(shown[:_MOST_ROWS]):
        made.add_row(cells[index].name, cells[index].stage, f"{cells[index].share:.0%}")
    return Group("", made)


def comparison_status(compared: Compared) -> RenderableType:
    """A setting at a time, so that any number of them fits a terminal."""
    content = main_table(compared, mark="*")
    parts: list[RenderableType] = [content.caption, ""]
    for index, setting in enumerate(compared.settings):
        columns = slice(1 + index * content.group_width, 1 + (index + 1) * content.group_width)
        made = table(setting or "method", *(f"{heading}  " for heading in content.headings[columns]))
        for row in content.rows:
            cells = (Text(f"{c} *", "bold") if isinstance(c, Bold) else f"{c}  " for c in row[columns])
            made.add_row(row[0], *cells)
        parts += [made, ""]
    return Group(*parts, *(Text(f"Warning: {warning}", style="yellow") for warning in warnings_of(compared)))


def comparison_summary(compared: Compared) -> RenderableType:
    """What a comparison ends with."""
    commands = {
        compared.directory.command(
            "export", "--out", "table.tex"
        ): "or .md, .csv, .pdf: with costs and tuned values",
        compared.directory.command("report"): "one HTML file",
        compared.directory.command("ui"): "compare runs in MLflow",
    }
    return Group("", comparison_status(compared), next_commands(commands))
