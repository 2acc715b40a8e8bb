"""A table that keeps its words and figures whole in a narrow terminal."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderResult
from rich.table import Column, Table

_GAP = 2
_WIDEST_FIGURE = 30  # a mean with its interval. A longer cell is a parameter's value, which may wrap.


class FittedTable(Table):
    """Rich would narrow all wide columns alike, and so break a key or a number in the middle.

    This wraps only at spaces. Columns that still do not fit go on in a block below, beside the first again.
    """

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        room = options.max_width
        if _total([*map(_widest, self.columns)]) <= room:
            yield from super().__rich_console__(console, options)
            return
        for number, columns in enumerate(_blocks(self.columns, room)):
            block = copy(self)
            block.columns = [
                replace(column, max_width=width, _index=index)
                for index, (column, width) in enumerate(zip(columns, _widths(columns, room), strict=True))
            ]
            yield from [""] * bool(number)
            yield from Table.__rich_console__(block, console, options)


def _blocks(columns: Sequence[Column], room: int) -> Iterator[list[Column]]:
    block = [*columns[:2]]
    for column in columns[2:]:
        if _total([*map(_narrowest, [*block, column])]) > room:
            yield block
            block = [columns[0]]
        block.append(column)
    yield block


def _widths(columns: Sequence[Column], room: int) -> list[int]:
    """Headings wrap before cells do, since a wrapped cell adds lines to every row."""
    widths, least = [*map(_widest, columns)], [*map(_narrowest, columns)]
    whole = [max([own, *map(cell_len, map(str, c.cells))]) for own, c in zip(least, columns, strict=True)]
    for floors in (whole, least):
        while (excess := _total(widths) - room) > 0 and widths != floors:
            index = max(range(len(widths)), key=lambda i: widths[i] - floors[i])
            widths[index] = max(floors[index], widths[index] - excess)
    return widths


def _total(widths: Sequence[int]) -> int:
    return sum(widths) + _GAP * (len(widths) - 1)


def _widest(column: Column) -> int:
    return max(cell_len(str(text)) for text in (column.header, *column.cells))


def _narrowest(column: Column) -> int:
    texts = [str(text) for text in column.cells]
    figures = [text for text in texts if column.justify == "right" and cell_len(text) <= _WIDEST_FIGURE]
    words = [word for text in (str(column.header), *texts) for word in text.split()]
    return max(map(cell_len, [*figures, *words]), default=0)
