"""Standard output and error that outlast their reader: `| head`, a dead `tee`, a terminal that hung up."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO, cast


class _Outlasting:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._signs_of_no_reader = (errno.EPIPE, errno.EIO) if stream.isatty() else (errno.EPIPE,)

    def write(self, text: str) -> int:
        with self._or_dropped():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._or_dropped():
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @contextmanager
    def _or_dropped(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in self._signs_of_no_reader:
                raise
            nowhere = os.open(os.devnull, os.O_WRONLY)  # also for what is buffered, and flushed at the exit
            os.dup2(nowhere, self._stream.fileno())
            os.close(nowhere)


@contextmanager
def outlasting_their_readers() -> Iterator[None]:
    """What nobody reads any more is dropped, and the work goes on."""
    out, err = (cast(TextIO, stream and _Outlasting(stream)) for stream in (sys.stdout, sys.stderr))
    with redirect_stdout(out), redirect_stderr(err):
        yield
