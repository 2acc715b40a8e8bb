"""A spec as plain data that remembers where each key was written, so that a fault can be pointed at."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from instaparam_core.errors import InputError

KeyPath = tuple[str, ...]


class SpecError(Exception):
    """A fault at a key. `Document.pointing` turns it into an InputError with a file and a line."""

    def __init__(self, path: KeyPath, problem: str) -> None:
        super().__init__(path, problem)
        self.path = path
        self.problem = problem


class ConflictingValueError(SpecError):
    """The parameter's value is right by itself, but does not go with another's."""


class RejectedError(SpecError):
    """The values have the right types and lie within their bounds, but a user's validator refuses them."""


@dataclass(frozen=True)
class Place:
    """Where a key was written: `sweep.yaml:9`, or a flag."""

    label: str
    sets: KeyPath | None = None
    """For a flag, the key that it spells out."""

    def on_line(self, index: int) -> "Place":
        """A file's line, counted from 0. A flag has no lines."""
        return self if self.sets else Place(f"{self.label}:{index + 1}")

    def error(self, path: KeyPath, problem: str) -> InputError:
        key = "" if path == self.sets else ".".join(path)
        return InputError(": ".join(part for part in (self.label, key, problem) if part))


@dataclass
class Document:
    """`places` always has the empty path: the file as a whole."""

    data: dict[str, Any]
    places: dict[KeyPath, Place] = field(default_factory=lambda: {(): Place("")})
    heading: str = ""
    """The first line of its text."""

    def place(self, path: KeyPath) -> Place:
        """Where a key was written, or else the nearest key above it."""
        while path not in self.places:
            path = path[:-1]
        return self.places[path]

    @contextmanager
    def pointing(self) -> Iterator[None]:
        """Turns a SpecError into an InputError that says where its key was written."""
        try:
            yield
        except SpecError as error:
            raise self.place(error.path).error(error.path, error.problem) from error.__cause__

    def set(self, path: KeyPath, value: Any, place: Place) -> None:
        parent = self.data
        for depth, key in enumerate(path[:-1], start=1):
            if parent.get(key) is None:
                parent[key] = {}
                self.places[path[:depth]] = place
            parent = parent[key]
            if not isinstance(parent, dict):
                raise place.error(path, f"{'.'.join(path[:depth])} has no keys. Set it as a whole.")
        parent[path[-1]] = value
        self.places = {at: old for at, old in self.places.items() if at[: len(path)] != path} | {path: place}

    def rename(self, path: KeyPath, name: str) -> None:
        """Respells a key, which keeps its position and its place."""
        *above, old = path
        if name == old:
            return
        parent = self.data
        for key in above:
            parent = parent[key]
        if name in parent:
            raise SpecError(path, f"is another name for {name}, which is given too. Keep one.")
        renamed = {name if key == old else key: value for key, value in parent.items()}
        parent.clear()
        parent.update(renamed)
        for at in [at for at in self.places if at[: len(path)] == path]:
            self.places[(*above, name, *at[len(path) :])] = self.places.pop(at)


def strings_in(value: Any) -> Iterator[str]:
    """Those in a value of a spec, however deep, and also as keys."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.items() if isinstance(value, dict) else value:
            yield from strings_in(item)
