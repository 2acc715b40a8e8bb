"""Finds images and classes in folders, in an order that no file system or locale changes."""

import os
import unicodedata
from pathlib import Path

from instaparam_core.data.sources.checks import listing, note
from instaparam_core.data.sources.decoding import SUFFIXES
from instaparam_core.errors import InputError

_SYSTEM_NAMES = {"__macosx", "__pycache__", "@eadir", "desktop.ini", "thumbs.db"}
_NOTE_SUFFIXES = {".csv", ".json", ".md", ".txt", ".xml"}
# Skipping such images would give results for a part of the data.
_UNREAD_FORMATS = {".avif", ".dcm", ".exr", ".heic", ".heif", ".jp2", ".jpe", ".jxl", ".pbm", ".pnm", ".tga"}


def images_by_class(split: Path) -> dict[str, list[Path]]:
    """The images at any depth below each folder of `split`."""
    folders = subfolders(split)
    if not folders:
        raise InputError(f"{split}: there are no class folders in it. Put each image in {split / '<class>'}.")
    skipped = files_in(split)
    classes: dict[str, list[Path]] = {}
    for name, folder in folders.items():
        classes[name] = []
        for file in files_below(folder):
            (classes[name] if file.suffix.lower() in SUFFIXES else skipped).append(file)
    if unread := [
        file for file in skipped if file.parent != split and file.suffix.lower() in _UNREAD_FORMATS
    ]:
        raise InputError(
            f"{split}: the format of {listing(file.relative_to(split) for file in unread)} cannot be read. "
            "Convert such images to PNG or JPEG, or remove them."
        )
    if skipped := [file for file in skipped if file.suffix.lower() not in _NOTE_SUFFIXES]:
        names = listing(file.relative_to(split) for file in skipped)
        note(f"{split}: skipped what is not an image in a class folder: {names}.")
    if empty := [name for name, files in classes.items() if not files]:
        raise InputError(
            f"{split}: class {listing(empty)} has no images. "
            f"Add some ({' '.join(SUFFIXES)}), or remove the class from both splits."
        )
    return classes


def subfolders(folder: Path) -> dict[str, Path]:
    """The folders in `folder`, by name."""
    found: dict[str, Path] = {}
    for entry in _entries(folder):
        if entry.is_dir() and found.setdefault(composed(entry.name), Path(entry)) != Path(entry):
            raise InputError(
                f"{folder}: two folders are named {entry.name}, with the accents encoded differently. "
                "Merge them, or rename one."
            )
    return found


def files_in(folder: Path) -> list[Path]:
    return [Path(entry) for entry in _entries(folder) if not entry.is_dir()]


def files_below(folder: Path) -> list[Path]:
    """The files at any depth. Links are followed."""
    files = []
    for entry in _entries(folder):
        files += files_below(folder / entry.name) if entry.is_dir() else [folder / entry.name]
    return files


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as scan:
            entries = [entry for entry in scan if not _is_hidden(entry.name)]
        # Folders come first. Asking here also means that a loop of links is reported below.
        return sorted(entries, key=lambda entry: (not entry.is_dir(), composed(entry.name), entry.name))
    except OSError as error:
        raise InputError(
            f"{folder}: cannot list this folder ({error.strerror}). "
            "Check data.path, and the folder's links and permissions."
        ) from error


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_NAMES


def composed(name: str) -> str:
    """macOS often writes é as e and an accent, where other systems write one character."""
    return unicodedata.normalize("NFC", name)
