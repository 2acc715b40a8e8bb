"""Makes the paths of a spec absolute, so that a stored one means the same from any folder."""

import os
from pathlib import Path


def absolute(start: Path, path: str) -> str:
    """A path in the home folder stays as it is, since that may be another one on a cluster's node."""
    return path if path.startswith("~") else os.path.normpath(start / path)


def located_encoder(encoder: str | None, start: Path) -> str | None:
    """A model's name is a folder's if it is written as a path, or if there is such a folder."""
    library, _, name = (encoder or "").partition(":")
    if library not in ("timm", "hf"):
        return encoder
    folder = name.removeprefix("local-dir:")
    if folder == name and not name.startswith((".", "/", "~")) and not os.path.isdir(start / name):  # noqa: PTH112
        return encoder
    return f"{library}:{'local-dir:' * (library == 'timm')}{absolute(start, folder)}"
