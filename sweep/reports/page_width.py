"""Keeps a table within the report's width: it is split into blocks of columns, and long texts wrap."""

import re
from collections.abc import Iterator

from sweep.results.table import TextTable

_LINE = 112  # characters: the digits of a wide font that fit across the page
_PADDING = 2  # characters, around each column
_LONGEST_UNBROKEN = 26  # characters: an estimate with its interval stays on one line
_LONGEST_WORD = 40  # characters: any key of a spec stays whole


def is_long(text: str) -> bool:
    """Whether it may be broken between its words."""
    return len(text) > _LONGEST_UNBROKEN


def in_words(text: str) -> list[str]:
    """Pieces, between which a line may break besides at spaces. Only a very long word is cut."""
    pieces = [""]
    for word in re.split(r"(\s+)", text):
        parts = [word]
        if len(word) > _LONGEST_WORD:  # after its punctuation, where it has any
            parts = re.findall(rf"[^._/:]{{1,{_LONGEST_UNBROKEN}}}[._/:]?|[._/:]", word)
        pieces[-1] += parts[0]
        pieces += parts[1:]
    return pieces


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

    def of_cell(text: str) -> int:
        words = (word for piece in in_words(text) for word in piece.split())
        return max([min(len(text), _LONGEST_UNBROKEN), *map(len, words)])

    columns = zip(table.headings, *table.rows, strict=True)
    widest = (max(map(of_cell, [*heading.split(), *texts]), default=0) for heading, *texts in columns)
    return sum(width + _PADDING for width in widest)
