"""Which code made a result."""

import platform
import subprocess
from importlib.metadata import version
from pathlib import Path

_PACKAGES = ("instaparam-sweep", "torch", "numpy", "ray", "optuna", "mlflow")


def versions(project: Path | None) -> dict[str, str]:
    """Those of Python and the packages, and the git commit of the user's project where there is one."""
    found = {"python": platform.python_version()} | {package: version(package) for package in _PACKAGES}
    try:
        git = subprocess.run(
            ["git", "rev-parse", "HEAD"], cwd=project, capture_output=True, text=True, check=True, timeout=5
        )
    except (OSError, subprocess.SubprocessError):
        return found
    return found | {"git_commit": git.stdout.strip()}
