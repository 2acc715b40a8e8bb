"""Lists and clears the cache of decoded data and encoded features."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from pydantic import BaseModel, ConfigDict
from rich.console import Group, RenderableType
from rich.text import Text

from instaparam_core.data.sources.cache import cache_folder
from instaparam_core.data.sources.cache_contents import Entry, entries
from instaparam_core.errors import InputError
from sweep.display.tables import table
from sweep.messages import counted, listed, size


class CacheEntry(BaseModel):
    """Decoded images, the arrays of an npz file, or an encoder's features."""

    model_config = ConfigDict(frozen=True)

    name: str
    description: str
    bytes: int
    last_used: datetime


class Cache(BaseModel):
    """What the cache holds, the most recently used first."""

    model_config = ConfigDict(frozen=True)

    folder: Path
    entries: list[CacheEntry]
    cleared: list[CacheEntry]
    in_use: list[CacheEntry]
    """Those that were to be cleared, and have stayed because a process is using them."""


def cache_after(clear: bool | str | Sequence[str]) -> Cache:
    """Clears all entries, none, or those of some names."""
    found = entries()
    if isinstance(clear, bool):
        chosen = found if clear else []
    else:
        names = {_full_name(name, found) for name in ([clear] if isinstance(clear, str) else clear)}
        chosen = [entry for entry in found if entry.name in names]
    cleared = [entry for entry in chosen if entry.clear()]
    return Cache(
        folder=cache_folder(),
        entries=[_shown(entry) for entry in found if entry not in cleared],
        cleared=[*map(_shown, cleared)],
        in_use=[_shown(entry) for entry in chosen if entry not in cleared],
    )


def cache_listing(cache: Cache) -> RenderableType:
    if not cache.entries:
        return Text(f"Nothing is kept in {cache.folder}.")
    rows = table("name", "what", "size", "last used", left=2)
    for entry in cache.entries:
        rows.add_row(entry.name, Text(entry.description), _size([entry]), f"{entry.last_used:%Y-%m-%d %H:%M}")
    total = (
        f"{_size(cache.entries)} in {cache.folder}. To clear all or some: instaparam cache clear [NAME...]"
    )
    return Group(rows, Text(total))


def clearing_summary(cache: Cache) -> RenderableType:
    lines = [
        f"Cleared {counted(len(cache.cleared), 'item')}, of {_size(cache.cleared)}, from {cache.folder}."
    ]
    lines += [f"Kept {entry.name}, which a process is using: {entry.description}." for entry in cache.in_use]
    return Text("\n".join(lines))


def _full_name(start: str, found: list[Entry]) -> str:
    names = sorted({entry.name for entry in found if start and entry.name.startswith(start)})
    if start in names or len(names) == 1:
        return names[0]
    problem = f"it could be {listed(names)}" if names else "the cache has nothing of this name"
    raise InputError(f"{start}: {problem}. Give a name that `instaparam cache` lists.")


def _shown(entry: Entry) -> CacheEntry:
    last_used = datetime.fromtimestamp(int(entry.last_used)).astimezone()
    return CacheEntry(name=entry.name, description=entry.description, bytes=entry.bytes, last_used=last_used)


def _size(some: list[CacheEntry]) -> str:
    total = sum(entry.bytes for entry in some)
    return f"{total / 1e9:.1f} GB" if total >= 10**9 else size(total)
