"""How a fault in a space is reported."""

import json
from typing import Any


class SpaceError(ValueError):
    """A space is wrong. `path` holds the keys that lead to the fault."""

    def __init__(self, problem: str, path: tuple[str, ...] = ()) -> None:
        super().__init__(f"{'.'.join(path)}: {problem}" if path else problem)
        self.problem = problem
        self.path = path


def show(value: Any) -> str:
    """A value as a spec would spell it, cut short if it is long."""
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= 80 else f"{text[:79]}…"
