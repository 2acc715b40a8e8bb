"""What the sources share: rules that hold for data in any format, and notes on standard error."""

import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TypeVar

from rich import progress
from rich.console import Console

from instaparam_core.data.sources.memory import free_bytes
from instaparam_core.errors import InputError

SMALLEST_SIDE = 4
SPLIT_NAMES = {"train": "the training data", "test": "the test data", "val": "the validation data"}
NO_IMAGE_SIZE = "data.image_size: only folder and listed image files are scaled. Remove it."
WITHOUT_OWN_VALIDATION = "Or set data.validation: 0.1, which holds out training examples instead."
_MOST_LISTED = 5
Item = TypeVar("Item")


def require_memory(needed_bytes: int, what: str, advice: str) -> None:
    """Refuses `what` before it is decoded, since the system would kill the process without a word."""
    if needed_bytes > (free := free_bytes()):
        raise InputError(
            f"{what} would take {needed_bytes / 1e9:,.1f} GB of memory, "
            f"and {free / 1e9:,.1f} GB is free. {advice}"
        )


def require_same_classes(splits: Mapping[str, Collection[str]], what: str = "examples") -> None:
    """`splits` holds the names of each split's classes, under the split's name as the user knows it.

    The training and the test data come first, and perhaps a validation split last.
    """
    first, *others = splits
    for other, way_out in zip(others, ("", f" {WITHOUT_OWN_VALIDATION}"), strict=False):
        for split, has in ((first, other), (other, first)):
            if missing := set(splits[has]).difference(splits[split]):
                raise InputError(
                    f"{split} has no {what} of class {listing(sorted(missing))}, which "
                    f"{has if way_out else 'the other split'} has. "
                    f"Add some, or remove the class from both splits.{way_out}"
                )


def listing(items: Iterable[object], separator: str = ", ") -> str:
    """The first few items and a count of the rest, so that a message stays readable."""
    names = [str(item) for item in items]
    if len(names) > _MOST_LISTED:
        names[_MOST_LISTED:] = [f"and {len(names) - _MOST_LISTED:,} more"]
    return separator.join(names)


def note(message: str) -> None:
    print(message, file=sys.stderr)  # standard output may hold JSON


def track(items: Sequence[Item], description: str) -> Iterable[Item]:
    """Iterates under a bar on a terminal, and silently elsewhere."""
    if not sys.stderr.isatty():
        return items
    return progress.track(items, description, console=Console(stderr=True), transient=True)
