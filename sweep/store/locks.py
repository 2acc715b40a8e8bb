"""Locks that admit one writer. The system frees one when its holder dies, unless the file system lacks flock.

filelock then keeps a marker file instead, which it can tell to be stale only on the machine that made it.
"""

import shlex
import warnings
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

warnings.filterwarnings("ignore", "flock not supported")


class HeldError(TimeoutError):
    def __init__(self, lock: BaseFileLock, folder: Path) -> None:
        may_be_stale = hasattr(lock, "pid")  # only a marker names its holder
        find = shlex.join(["find", str(folder), "-name", ".*lock", "-delete"])
        advice = (
            f"If there is none on any machine, then {lock.lock_file} is stale: this file system has no "
            f"flock, so a process that was killed leaves its locks behind. Clear them with: {find}"
        )
        super().__init__(
            f"{folder} is in use by another instaparam process. Wait for it, or stop it first."
            + f" {advice}" * may_be_stale
        )


def acquired(file: Path, seconds: float) -> BaseFileLock:
    """The caller releases it."""
    lock = FileLock(file)
    try:
        lock.acquire(timeout=seconds)
    except Timeout:
        raise HeldError(lock, file.parent) from None
    return lock
