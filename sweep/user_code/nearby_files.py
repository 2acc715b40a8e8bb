"""Lists the files around a user's code, nearest first, however many a data set there may have."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from pathspec import GitIgnoreSpec

from sweep.user_code.imports import may_hold_code


def files_below(starts: Iterable[Path], ignored: GitIgnoreSpec, most: int = 1000) -> list[Path]:
    """Among the nearest `most` files and folders, of which one folder gives at most a fifth.

    `ignored` applies to the path from each start.
    """
    entries = islice(_breadth_first(starts, ignored, most // 5), most)
    return [path for path, is_file in entries if is_file]


def _breadth_first(
    starts: Iterable[Path], ignored: GitIgnoreSpec, most_of_a_folder: int
) -> Iterator[tuple[Path, bool]]:
    seen = dict.fromkeys(starts)
    waiting = deque((start, start) for start in seen)
    while waiting:
        start, folder = waiting.popleft()
        with suppress(OSError), os.scandir(folder) as entries:  # it may be a file, or be closed to us
            for entry in islice(entries, most_of_a_folder if may_hold_code(folder) else 0):
                path, is_folder = Path(entry), entry.is_dir()
                if path in seen or ignored.match_file(f"{path.relative_to(start)}{'/' * is_folder}"):
                    continue
                if is_folder:
                    waiting.append((start, path))
                yield path, entry.is_file()
