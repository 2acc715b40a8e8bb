"""Which code made a result."""

import platform
import subprocess
from importlib.metadata import PackageNotFoundError, distribution, version
from pathlib import Path

_OURS = "instaparam-sweep"
_PACKAGES = ("torch", "numpy", "ray", "optuna", "mlflow")
_COMMIT_FILE = "submitted_commit.txt"


def own_version() -> str:
    try:
        return version(_OURS)
    except PackageNotFoundError:  # run from a checkout that was not installed
        return "unknown"


def versions(project: Path | None) -> dict[str, str]:
    """Those of Python and the packages, and the git commit of the user's project where there is one."""
    found = {"python": platform.python_version(), _OURS: own_version()}
    found |= {package: version(package) for package in _PACKAGES}
    commit = _git_commit(project)
    return found | {"git_commit": commit} if commit else found


def shipping_note(project: Path | None) -> dict[Path, bytes]:
    """Files that go beside a copy of our packages, so that `versions` there says what it says here."""
    folder = Path("instaparam_sweep.dist-info")
    return {
        folder / "METADATA": f"Metadata-Version: 2.1\nName: {_OURS}\nVersion: {own_version()}\n".encode(),
        folder / _COMMIT_FILE: (_git_commit(project) or "").encode(),
    }


def _git_commit(project: Path | None) -> str | None:
    try:
        if (submitted := distribution(_OURS).read_text(_COMMIT_FILE)) is not None:
            return submitted
    except PackageNotFoundError:
        pass
    try:
        git = subprocess.run(
            ["git", "rev-parse", "HEAD"], cwd=project, capture_output=True, text=True, check=True, timeout=5
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return git.stdout.strip()
