"""Notes and progress bars. They go to standard error, since standard output may hold JSON."""

import sys
from collections.abc import Iterable, Sequence
from typing import TypeVar

from rich import progress
from rich.console import Console

Item = TypeVar("Item")


def note(message: str) -> None:
    print(message, file=sys.stderr)


def track(items: Sequence[Item], description: str) -> Iterable[Item]:
    """Iterates under a bar on a terminal, and silently elsewhere."""
    if not sys.stderr.isatty():
        return items
    return progress.track(items, description, console=Console(stderr=True), transient=True)
