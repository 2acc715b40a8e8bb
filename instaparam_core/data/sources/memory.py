"""The memory that this process can still take. psutil does not see a container's or a job's limit."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

_MEMBERSHIP = Path("/proc/self/cgroup")
_MOUNTS = Path("/sys/fs/cgroup")


class _Names(NamedTuple):
    mount: str
    limit: str
    usage: str
    page_cache: tuple[str, str]


_VERSION_1 = _Names(
    "memory", "memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")
)
_VERSION_2 = _Names("", "memory.max", "memory.current", ("active_file", "inactive_file"))


def free_bytes() -> int:
    rooms: list[int] = [psutil.virtual_memory().available]
    for group, names in _control_groups():
        with suppress(OSError, ValueError, KeyError):  # it is out of sight, or its limit is "max"
            rooms.append(_room_in(group, names))
    return min(rooms)


def _control_groups() -> Iterator[tuple[Path, _Names]]:
    """Our groups and all above them: a job's limit may be on a parent, and a container's on the root."""
    try:
        lines = _MEMBERSHIP.read_text(errors="surrogateescape").splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, path = line.split(":", maxsplit=2)
        if not controllers or "memory" in controllers.split(","):
            names, own = _VERSION_1 if controllers else _VERSION_2, Path(path.lstrip("/"))
            yield from ((_MOUNTS / names.mount / group, names) for group in (own, *own.parents))


def _room_in(group: Path, names: _Names) -> int:
    """Cached files count as used, but the kernel drops them before it kills a process."""
    limit, usage = (int((group / name).read_text()) for name in (names.limit, names.usage))
    statistics = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
    return max(0, limit - usage + sum(int(statistics[name]) for name in names.page_cache))
