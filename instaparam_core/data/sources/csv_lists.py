"""A folder whose `train.csv` and `test.csv` list the paths and labels of its images."""

import csv
import io
import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from instaparam_core.data.sources.checks import listing
from instaparam_core.data.sources.directories import composed, subfolders
from instaparam_core.data.sources.labels import as_text
from instaparam_core.data.sources.synonyms import column_of, find_splits, split_among, validation_among
from instaparam_core.errors import InputError

_Row = tuple[int, list[str]]
_MOST_TITLE_ROWS = 10


def find_lists(files: list[Path], *, validation: bool) -> dict[str, Path] | None:
    """The list of each split. A contest's test.csv has no labels, and gives way."""
    found = _by_stem(files)
    if (names := find_splits(found)) is None:
        return None
    train, others = names
    test = next((name for name in others if has_paths_and_labels(found[name])), others[0])
    chosen = {"train": train, "test": test, "val": validation_among(others, test) if validation else None}
    return {split: found[name] for split, name in chosen.items() if name}


def list_of(split: str, files: list[Path]) -> Path | None:
    """That of `train` or `val`, whatever other lists there are."""
    found = _by_stem(files)
    return found[name] if (name := split_among(found, split)) else None


def _by_stem(files: list[Path]) -> dict[str, Path]:
    return {file.stem: file for file in files if file.suffix.lower() == ".csv"}


def read_groups(file: Path) -> dict[Path, str]:
    """By each image's path. A list that lies beside class folders needs no labels."""
    if b"group" not in file.read_bytes().replace(b"\0", b"").lower():  # it may be any table, in any encoding
        return {}
    rows = [cells for _, cells in _rows(file)]
    start = next((n for n, cells in enumerate(rows[:-1][:_MOST_TITLE_ROWS]) if column_of(cells, "g")), None)
    if start is None:
        return {}
    names, group = rows[start], column_of(rows[start], "g") or ""
    if (path := column_of(names, "x")) is None:
        raise InputError(f"{file}: it has the column {group}, but none named path. It has {listing(names)}.")
    listed = [dict(zip(names, cells, strict=False)) for cells in rows[start + 1 :]]
    groups = {row.get(path, "").replace("\\", "/"): composed(row.get(group, "")) for row in listed}
    folder = _folder_of(file, next(iter(groups)))
    return {Path(os.path.normpath(folder / image)): group for image, group in groups.items()}


def has_paths_and_labels(file: Path) -> bool:
    try:
        return _header(file, _rows(file)) is not None
    except InputError:
        return False


def read_lists(lists: dict[str, Path]) -> dict[str, NDArray[Any]]:
    """`x_train`, which holds paths, `y_train`, perhaps `t_train` and `g_train`, and so on for each split."""
    return {
        f"{part}_{split}": column for split, file in lists.items() for part, column in read_list(file).items()
    }


def read_list(file: Path) -> dict[str, NDArray[Any]]:
    rows = _rows(file)
    if (header := _header(file, rows)) is None:
        raise InputError(
            f"{file}: its first row must name the columns path and label, but it has "
            f"{listing(rows[0][1]) if rows else 'nothing'}."
        )
    if len(rows) == 1:
        raise InputError(f"{file}: it lists no images. Add a row for each.")
    names, groups = rows[0][1], {}
    if (place := header.pop("g", None)) is not None:
        groups["g"] = np.array([composed("".join(cells[place : place + 1])) for _, cells in rows[1:]])
    for line, cells in rows[1:]:
        if any(cells[len(names) :]):
            raise InputError(
                f"{file}:{line}: it has more cells than the first row. Quote cells with a comma."
            )
        if empty := [names[place] for place in header.values() if not any(cells[place : place + 1])]:
            raise InputError(f"{file}:{line}: it has no {empty[0]}. Fill it in, or remove the row.")
    columns = {part: [cells[place] for _, cells in rows[1:]] for part, place in header.items()}
    paths = [path.replace("\\", "/") for path in columns.pop("x")]
    folder = _folder_of(file, paths[0])
    labels = {part: _labels(f"{file}: {names[header[part]]}", cells) for part, cells in columns.items()}
    return {"x": np.array([str(folder / path) for path in paths]), **labels, **groups}


def _rows(file: Path) -> list[_Row]:
    """The rows that are not empty, each with the number of its line."""
    try:
        text = file.read_text(encoding="utf-8-sig")
        # Spreadsheets write semicolons where the comma is the decimal mark.
        delimiter = max(",;\t", key=text.lstrip().partition("\n")[0].count)
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except (OSError, UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"{file}: it cannot be read ({error}). Save it as CSV in UTF-8.") from None
    return [(line, cells) for line, cells in rows if any(cells)]


def _header(file: Path, rows: list[_Row]) -> dict[str, int] | None:
    """The places of the columns x, y and perhaps t and g."""
    names = rows[0][1] if rows else []
    try:
        places = {part: names.index(name) for part in "xytg" if (name := column_of(names, part))}
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
    return places if places.keys() >= {"x", "y"} else None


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


def _labels(name: str, cells: list[str]) -> NDArray[Any]:
    """Numbers such as 1.0 and -1 are judged as they are in an array."""
    if all(cell.isdecimal() for cell in cells):
        return np.array(cells)
    try:
        numbers = np.array(cells, dtype=float)
    except ValueError:
        return np.array([composed(cell) for cell in cells])
    return np.array(as_text(name, numbers))
