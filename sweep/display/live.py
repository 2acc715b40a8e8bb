"""The one view of work in progress: redrawn in a terminal, plain lines elsewhere. It uses standard error."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Self

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from sweep.messages import duration

_LONGEST_SILENCE_SECONDS = 4.0


def console(*, stderr: bool = False, quiet: bool = False) -> Console:
    """Markup is off, since names come from users. Without a terminal, nothing is wrapped or cut."""
    plain = Console(
        stderr=stderr,
        quiet=quiet,
        markup=False,
        emoji=False,
        highlight=False,
        force_jupyter=False,
        # Jupyter's kernel asks for colour as a terminal does, but it cannot redraw.
        force_terminal=False if Console().is_jupyter else None,
    )
    if not plain.is_terminal:
        plain.width = 10_000
    return plain


class LiveView:
    def __init__(self, *, quiet: bool = False) -> None:
        self._console = console(stderr=True, quiet=quiet)
        self._warnings = console(stderr=True) if quiet else self._console
        self._headline = "Starting"
        self._detail = ""
        self._fraction = 0.0
        self._origin: tuple[float, float] | None = None
        self._time_left: float | None = None
        self._started = self._updated = self._printed = time.monotonic()
        self._closed = threading.Event()
        self._pulse = threading.Thread(target=self._break_silences, name="progress", daemon=True)
        self._body: Callable[[], RenderableType] = Text
        self._live = Live(
            console=self._console, get_renderable=self._render, transient=True, refresh_per_second=2
        )

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._live.start()
        else:
            self._pulse.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()
        self._closed.set()
        if self._pulse.is_alive():
            self._pulse.join()

    def step(self, headline: str) -> None:
        """Work before or after training, of which the share that is done is not known."""
        self._headline, self._detail, self._time_left, self._body = headline, "", None, Text
        self._fraction, self._origin = 0.0, None

    def detail(self, text: str) -> None:
        """How far that step is."""
        self._detail = text

    @contextmanager
    def aside(self, headline: str) -> Iterator[None]:
        """A step during which the view is not redrawn, so that other code may print."""
        self.step(headline)
        if not self._live.is_started:
            yield
            return
        self._live.stop()
        try:
            yield
        finally:
            self._live.start()

    def update(self, headline: str, fraction: float, body: Callable[[], RenderableType] = Text) -> None:
        """`body` is called only when the view is drawn, on another thread."""
        self._headline, self._fraction, self._body = headline, fraction, body
        self._detail, self._updated = f"{fraction:.1%}", time.monotonic()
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
            self.say(f"[{self._progress()}] {text}")

    def say(self, text: str) -> None:
        self._printed = time.monotonic()
        self._console.print(text, soft_wrap=True)

    def warn(self, text: str) -> None:
        self._warnings.print(f"Warning: {text}", style="yellow", soft_wrap=True)

    def _break_silences(self) -> None:
        while not self._closed.wait(self._printed + _LONGEST_SILENCE_SECONDS - time.monotonic()):
            if time.monotonic() - self._printed >= _LONGEST_SILENCE_SECONDS:
                self.event(self._pace())

    def _pace(self) -> str:
        return f"{self._detail} after {timedelta(seconds=round(time.monotonic() - self._started))}".lstrip()

    def _progress(self) -> str:
        if self._time_left is None or self._fraction >= 1:
            return self._headline
        if (left := self._time_left - (time.monotonic() - self._updated)) <= 0:
            return self._headline  # the estimate has run out, and there is no new one
        return f"{self._headline}, about {duration(max(1.0, left))} left"

    def _render(self) -> RenderableType:
        top = Table.grid(padding=(0, 2))
        top.add_row(
            ProgressBar(total=1.0, completed=self._fraction, width=24), self._progress(), self._pace()
        )
        return Group(top, self._body())
