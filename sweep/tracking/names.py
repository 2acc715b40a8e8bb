"""Keys and values as MLflow takes them. One that it dislikes would sink its whole batch."""

import hashlib
import json
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

_LONGEST_KEY, _LONGEST_VALUE = 250, 5000


def key(name: str) -> str:
    """A name that has to be changed gets a suffix, so that `a+b` and `a=b` stay apart."""
    safe = re.sub(r"[^\w.-]|^\.", "_", name)
    if safe == name and 0 < len(name) <= _LONGEST_KEY:
        return name
    return f"{safe[: _LONGEST_KEY - 7]}_{digest(name)}"


def texts(settings: Mapping[str, Any]) -> dict[str, str]:
    return {key(name): _text(value)[:_LONGEST_VALUE] for name, value in settings.items()}


def digest(content: Any, length: int = 6) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:length]


def _text(value: Any) -> str:
    if isinstance(value, float) and 1e-12 <= abs(value) < 1e-4:
        return f"{Decimal(repr(value)):f}"  # a narrow column would cut 3.14159e-05 to 3.14…
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
