"""Empty files that stand for those which the copy of a user's code lacks, and that cannot be read.

Without them, code that lists a folder, or that loads a file only if it exists, would go on without that file,
and give another result than under `train`.
"""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from sweep.user_code.code import IGNORE_FILE

_MODIFIED = 123_456_788
"""The time that marks a placeholder. Writing to one makes it an ordinary file."""


class FileNotCopiedError(SystemExit):
    """It is no Exception, which code that treats the file as optional would catch."""


def write(path: Path) -> None:
    """Unless there is something at that path."""
    with suppress(FileExistsError, NotADirectoryError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(exist_ok=False)
        os.utime(path, (_MODIFIED, _MODIFIED))


def refuse_reading(real_path: Callable[[str], str]) -> None:
    """For the rest of this process. Permissions would not do, since they do not bind root."""

    def refuse(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and _reads_a_placeholder(file=arguments[0], flags=arguments[2]):
            raise FileNotCopiedError(
                f"{real_path(str(Path(os.fsdecode(arguments[0])).absolute()))} is not in the copy of your "
                "code, since its path is not spelled out there. List it under `files` in the spec or, if "
                f"runs are to go without it, in {IGNORE_FILE}."
            )

    sys.addaudithook(refuse)


def _reads_a_placeholder(file: Any, flags: int) -> bool:
    if isinstance(file, int) or flags & (os.O_WRONLY | os.O_TRUNC):
        return False
    with suppress(OSError, ValueError):
        return os.path.getmtime(file) == _MODIFIED  # noqa: PTH204 - it may be bytes
    return False
