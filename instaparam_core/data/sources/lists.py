"""Files such as `train.csv` and `test.csv`, which list texts or the paths of images, with their labels."""

import os
import unicodedata
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from instaparam_core.data.sources.checks import listing, note
from instaparam_core.data.sources.directories import composed, subfolders
from instaparam_core.data.sources.labels import as_text
from instaparam_core.data.sources.sheets import JSON_SUFFIXES, Sheet, read_sheet
from instaparam_core.data.sources.synonyms import (
    column_of,
    find_splits,
    is_test,
    split_among,
    validation_among,
)
from instaparam_core.errors import InputError


class Listed(NamedTuple):
    """What a list is of."""

    noun: str
    part: str
    """Of the inputs, as `column_of` knows it."""
    column: str
    """Our own name for their column."""
    suffixes: tuple[str, ...]


IMAGES = Listed("images", "x", "path", (".csv",))
TEXTS = Listed("texts", "text", "text", (".csv", ".tsv", *JSON_SUFFIXES))


def find_lists(files: list[Path], of: Listed, *, validation: bool) -> dict[str, Path] | None:
    """The list of each split. A contest's test.csv has no labels, and gives way."""
    found = _by_stem(files, of)
    if (names := find_splits(found)) is None:
        return None
    train, others = names
    labelled = (name for name in others if has_labels(found[name], of, if_broken=True))
    test = next(labelled, others[0]) if len(others) > 1 else others[0]
    chosen = {"train": train, "test": test, "val": validation_among(others, test) if validation else None}
    for name in filter(None, chosen.values()):
        if len(same := [file.name for file in files if _by_stem([file], of).keys() == {name}]) > 1:
            raise InputError(f"both {same[0]} and {same[1]} could list its {name} data. Keep one of them.")
    return {split: found[name] for split, name in chosen.items() if name}


def list_of(split: str, files: list[Path]) -> Path | None:
    """That of the images of `train` or `val`, whatever other lists there are."""
    found = _by_stem(files, IMAGES)
    return found[name] if (name := split_among(found, split)) else None


def _by_stem(files: list[Path], of: Listed) -> dict[str, Path]:
    return {file.stem: file for file in files if file.suffix.lower() in of.suffixes}


def names_of(lists: dict[str, Path]) -> str:
    """For a message about all of them."""
    return " and ".join(str(file) if split == "train" else file.name for split, file in lists.items())


def has_labels(file: Path, of: Listed, *, if_broken: bool = False) -> bool:
    try:
        return _read(file, of, "y")[1].keys() >= {"x", "y"}
    except InputError:
        return if_broken


def read_lists(lists: dict[str, Path], of: Listed) -> dict[str, NDArray[Any]]:
    """`x_train`, `y_train`, perhaps `t_train` and `g_train`, and so on for each split."""
    if not is_test(lists["test"].stem):
        note(f"{lists['test']} is the test data, since no list named test has labels.")
    arrays = {f"{part}_{s}": own for s, file in lists.items() for part, own in read_list(file, of).items()}
    _note_similar_labels({label for split in lists for label in arrays[f"y_{split}"].tolist()}, lists)
    return arrays


def _note_similar_labels(labels: set[str], lists: dict[str, Path]) -> None:
    """They are not merged, since A and a are two classes of letters."""
    first: dict[str, str] = {}
    plain = {label: " ".join(unicodedata.normalize("NFKC", label).casefold().split()) for label in labels}
    pairs = [(first.setdefault(plain[label].rstrip("."), label), label) for label in sorted(labels)]
    if similar := [f"{one!r} and {other!r}" for one, other in pairs if one != other]:
        note(f"{names_of(lists)}: these similar labels are different classes: {listing(similar, '; ')}.")


def read_list(file: Path, of: Listed) -> dict[str, NDArray[Any]]:
    sheet, names = _read(file, of, "y")
    if not names.keys() >= {"x", "y"}:
        what = (
            "objects must have the keys" if file.suffix in JSON_SUFFIXES else "header must name the columns"
        )
        shown = listing(f"{name:.40}" for name in sheet.names) or "nothing"
        raise InputError(f"{file}: its {what} {of.column} and label, but it has {shown}.")
    if not sheet.rows:
        raise InputError(f"{file}: it lists no {of.noun}. Add a row for each.")
    if sheet.skipped_line:
        note(f"{file}:{sheet.skipped_line}: this row is above the header, so it is skipped as a title.")
    sheet.require_even_rows()
    cells = {part: sheet.column(name, required=part != "g") for part, name in names.items()}
    x = np.array(cells["x"], dtype=object) if of is TEXTS else np.array([*map(str, _paths(file, cells["x"]))])
    labels = {
        part: _labels(f"{file}: {names[part]}", cells[part], kind)
        for part, kind in (("y", "class"), ("t", "task"))
        if part in cells
    }
    return {"x": x} | labels | ({"g": np.array([*map(composed, cells["g"])])} if "g" in cells else {})


def read_groups(file: Path) -> dict[Path, str]:
    """By each image's path. A list that lies beside class folders needs no labels."""
    if b"group" not in file.read_bytes().replace(b"\0", b"").lower():  # it may be any table, in any encoding
        return {}
    sheet, names = _read(file, IMAGES, "g")
    if not names.keys() >= {"x", "g"}:
        sheet = read_sheet(file, lambda cells: "g" in _columns(file, cells, {"g": "g"}), verbatim=False)
        if sheet.rows:
            raise InputError(
                f"{file}: it names groups, but no column is named path. It has {listing(sheet.names)}."
            )
    if not sheet.rows:
        return {}
    images, groups = (sheet.column(names[part], required=False) for part in "xg")
    paths = (Path(os.path.normpath(path)) for path in _paths(file, images))
    return dict(zip(paths, map(composed, groups), strict=True))


def _read(file: Path, of: Listed, needed: str) -> tuple[Sheet, dict[str, str]]:
    """Its header is the first row that names the inputs and the part `needed`. Also each part's column."""
    parts = {"x": of.part, needed: needed}
    sheet = read_sheet(file, lambda cells: len(_columns(file, cells, parts)) == 2, verbatim=of is TEXTS)
    return sheet, _columns(file, sheet.names, parts | ({"t": "t", "g": "g"} if needed == "y" else {}))


def _columns(file: Path, names: list[str], parts: dict[str, str]) -> dict[str, str]:
    try:
        return {part: name for part, own in parts.items() if (name := column_of(names, own))}
    except InputError as error:
        raise InputError(f"{file}: {error}") from None


def _paths(file: Path, cells: list[str]) -> list[Path]:
    paths = [cell.replace("\\", "/") for cell in cells]
    folder = _folder_of(file, paths[0])
    return [folder / path for path in paths]


def _folder_of(file: Path, first: str) -> Path:
    """Where the paths start: beside the list, or else in the one folder there that holds the first image."""
    if (file.parent / first).exists():
        return file.parent
    holding = [folder for folder in subfolders(file.parent).values() if (folder / first).exists()]
    own = [folder for folder in holding if folder.name.lower().startswith(file.stem.lower())] or holding
    if len(own) != 1:
        where = f"is in both {own[0].name} and {own[1].name}" if own else "is not there"
        raise InputError(
            f"{file}: its first image, {first}, {where}. Give paths that start at {file.parent}."
        )
    return own[0]


def _labels(name: str, cells: list[str], kind: str) -> NDArray[Any]:
    """Numbers such as 1.0 and -1 are judged as they are in an array."""
    cells = [cell.strip() for cell in cells]
    if all(cell.isdecimal() for cell in cells):
        return np.array(cells)
    try:
        numbers = np.array(cells, dtype=float)
    except ValueError:
        return np.array([composed(cell) for cell in cells])
    return np.array(as_text(name, numbers, kind))
