"""Ends what a method has left running, for a command that trains it in its own process."""

import atexit
from contextlib import suppress


def end_children_at_exit() -> None:
    """Libraries that are imported later get to end their own first, so that they lose nothing."""
    atexit.register(_end_children)


def _end_children() -> None:
    import psutil  # here, so that `--help` starts without it

    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            # That of multiprocessing ends by itself, once it has freed what the others have left.
            if not any("resource_tracker" in word for word in process.cmdline()):
                process.kill()
