"""The one view of work in progress: redrawn in a terminal, plain lines elsewhere. It uses standard error."""

import time
from collections.abc import Callable
from typing import Self

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from sweep.messages import duration


def console(*, stderr: bool = False, quiet: bool = False) -> Console:
    """Markup is off, since names come from users. Without a terminal, nothing is wrapped or cut."""
    plain = Console(stderr=stderr, quiet=quiet, markup=False, emoji=False, highlight=False)
    if not plain.is_terminal:
        plain.width = 10_000
    return plain


class LiveView:
    def __init__(self, *, quiet: bool = False) -> None:
        self._console = console(stderr=True, quiet=quiet)
        self._warnings = console(stderr=True) if quiet else self._console
        self._headline = "Starting"
        self._fraction = 0.0
        self._origin: tuple[float, float] | None = None
        self._time_left: float | None = None
        self._updated = time.monotonic()
        self._body: Callable[[], RenderableType] = Text
        self._live = Live(
            console=self._console, get_renderable=self._render, transient=True, refresh_per_second=2
        )

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def update(self, headline: str, fraction: float, body: Callable[[], RenderableType] = Text) -> None:
        """`body` is called only when the view is drawn, on another thread."""
        self._headline, self._fraction, self._body = headline, fraction, body
        self._updated = time.monotonic()
        # The pace is taken from the first advance on, which leaves out start-up and earlier launches.
        if self._origin is None:
            self._origin = (0.0, fraction)
        elif fraction > self._origin[1]:
            since, start = self._origin
            if since:
                self._time_left = (self._updated - since) * (1 - fraction) / (fraction - start)
            else:
                self._origin = (self._updated, fraction)

    def event(self, text: str) -> None:
        """A line for logs. A terminal shows the same in the view itself."""
        if not self._console.is_terminal:
            self._console.print(f"[{self._progress()}] {text}")

    def say(self, text: str) -> None:
        self._console.print(text, soft_wrap=True)

    def warn(self, text: str) -> None:
        self._warnings.print(f"Warning: {text}", style="yellow", soft_wrap=True)

    def _progress(self) -> str:
        if self._time_left is None or self._fraction >= 1:
            return self._headline
        left = max(1.0, self._time_left - (time.monotonic() - self._updated))
        return f"{self._headline}, about {duration(left)} left"

    def _render(self) -> RenderableType:
        top = Table.grid(padding=(0, 2))
        top.add_row(ProgressBar(total=1.0, completed=self._fraction, width=24), self._progress())
        return Group(top, self._body())
