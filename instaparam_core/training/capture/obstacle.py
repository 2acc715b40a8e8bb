"""What keeps a step from being captured, and where."""

import linecache
from typing import NamedTuple


class Line(NamedTuple):
    file: str
    number: int


class Obstacle(NamedTuple):
    what: str
    line: Line | None

    def __str__(self) -> str:
        if self.line is None:
            return f"{self.what}."
        return f"{self.what}.\n  {self.line.file}:{self.line.number}: {linecache.getline(*self.line).strip()}"
