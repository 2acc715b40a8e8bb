"""Keeps passwords and tokens out of everything that is printed or stored."""

import os
import re

_IN_ADDRESS = re.compile(r"(?<=://)[^/\s]*@")
_IN_QUERY = re.compile(r"([?&][\w.-]*(?:token|key|secret|password|pwd|signature)[\w.-]*=)[^&\s]+", re.I)
_VARIABLES = re.compile(r"(MLFLOW|AWS|RAY|DATABRICKS)_\w*(TOKEN|PASSWORD|SECRET_ACCESS_KEY)")


def redact(text: str) -> str:
    for name, value in os.environ.items():
        if value and _VARIABLES.fullmatch(name):
            text = text.replace(value, "***")
    return _IN_QUERY.sub(r"\1***", _IN_ADDRESS.sub("***@", text))
