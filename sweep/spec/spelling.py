"""Finds the name that a user meant."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any


def respell(given: Any, names: Iterable[str]) -> Any:
    """The one name that differs from `given` only in case and separators (CIFAR-10), or else `given`."""
    if not isinstance(given, str):
        return given
    matches = [name for name in names if _bare(name) == _bare(given)]
    return matches[0] if len(matches) == 1 else given


def _bare(name: str) -> str:
    return re.sub(r"[\s_]|(?<=\w)-", "", name).casefold()


def did_you_mean(given: str, names: Iterable[str], *, otherwise: str) -> str:
    """A sentence that offers the nearest name, or else lists them all after the words `otherwise`."""
    by_lower_case = {name.lower(): name for name in names}
    if close := get_close_matches(given.lower(), by_lower_case, n=1):
        return f"Did you mean {by_lower_case[close[0]]}?"
    return f"{otherwise} {', '.join(by_lower_case.values()) or 'none'}."
