"""A table as text, before it is set in Markdown, LaTeX, HTML or a terminal."""

from dataclasses import dataclass, field, replace
from typing import Self


class Bold(str):
    """A cell that stands out."""


@dataclass(frozen=True)
class TextTable:
    caption: str
    headings: list[str]
    rows: list[list[str]]
    words: int = 1
    """How many of the first columns hold words. The others hold numbers."""
    groups: list[str] = field(default_factory=list)
    """Headings above the columns of numbers, each over an equal share of them."""
    apart: int = 0
    """How many of the last rows stand below a rule, as upper bounds do."""

    @property
    def group_width(self) -> int:
        return (len(self.headings) - self.words) // max(len(self.groups), 1)

    @property
    def flat_headings(self) -> list[str]:
        """For a table with a single row of headings."""
        above = [""] * self.words + [f"{group}: " for group in self.groups for _ in range(self.group_width)]
        return [*map("".join, zip(above, self.headings, strict=True))] if self.groups else self.headings

    def part(self, start: int, stop: int) -> Self:
        """Its columns of words, with those groups of numbers. Without groups, each column counts as one."""
        width = self.group_width if self.groups else 1
        numbers = slice(self.words + start * width, self.words + stop * width)
        headings, *rows = ([*row[: self.words], *row[numbers]] for row in (self.headings, *self.rows))
        return replace(self, headings=headings, rows=rows, groups=self.groups[start:stop])
