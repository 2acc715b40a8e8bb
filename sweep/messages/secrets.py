"""Keeps passwords and tokens out of everything that is printed or stored."""

import os
import re

# After "user:", all up to the last @ goes: a password that was not percent-encoded may hold / and @.
_IN_ADDRESS = re.compile(r"(?<=://)(?:[^/\s:]*:\S*|[^/\s]*)@")
_IN_QUERY = re.compile(r"([?&;][\w.-]*(?:token|key|secret|password|pwd|signature)[\w.-]*=)[^&\s]+", re.I)
_VARIABLES = re.compile(r"(MLFLOW|AWS|RAY|DATABRICKS)_\w*(TOKEN|PASSWORD|SECRET_ACCESS_KEY)")


def redact(text: str) -> str:
    """Hides credentials in addresses, and the values of the variables that hold them."""
    values = [value for name, value in os.environ.items() if value and _VARIABLES.fullmatch(name)]
    for value in sorted(values, key=len, reverse=True):  # one may be a part of another
        text = text.replace(value, "***")
    return _IN_QUERY.sub(r"\1***", _IN_ADDRESS.sub("***@", text))


def holds_a_secret(address: str) -> bool:
    return "@" in address or redact(address) != address
