"""Keeps a table within the report's width: it is split into blocks of columns, and long texts wrap."""

from collections.abc import Iterator

from sweep.results.table import TextTable

_LINE = 112  # characters: the digits of a wide font that fit across the page
_PADDING = 2  # characters, around each column
_LONGEST_UNBROKEN = 26  # characters: an estimate with its interval stays on one line


def is_long(text: str) -> bool:
    """Whether it may be broken anywhere."""
    return len(text) > _LONGEST_UNBROKEN


def blocks(table: TextTable) -> Iterator[TextTable]:
    """Each repeats the columns of words, and has at least one group or column of numbers."""
    count, start = len(table.groups) or len(table.headings) - table.words, 0
    for stop in range(2, count + 1):
        if _width(table.part(start, stop)) > _LINE:
            yield table.part(start, stop - 1)
            start = stop - 1
    yield table.part(start, count)


def _width(table: TextTable) -> int:
    """In characters. A heading wraps between its words."""
    columns = zip(table.headings, *table.rows, strict=True)
    widest = (max(map(len, [*heading.split(), *texts]), default=0) for heading, *texts in columns)
    return sum(min(width, _LONGEST_UNBROKEN) + _PADDING for width in widest)
