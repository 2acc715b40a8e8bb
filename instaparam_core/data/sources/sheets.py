"""Reads the named columns of a CSV or JSON Lines file, with each cell as it was written."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from instaparam_core.errors import InputError

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_DELIMITERS = ",;\t|"
"""Spreadsheets write semicolons where the comma is the decimal mark."""
_MOST_TITLE_ROWS = 10
_LONGEST_CELL = 2**31 - 1
_BETWEEN_OBJECTS = re.compile(r"[\s,\ufeff]*")


@dataclass(frozen=True)
class Sheet:
    file: Path
    names: list[str]
    rows: list[tuple[int, list[Any]]]
    """Those that are not empty, each with the number of its first line."""
    skipped_line: int | None = None
    """Of a row above the header that has as many cells, and so may be more than a title."""

    def column(self, name: str, *, required: bool) -> list[str]:
        place = self.names.index(name)
        cells = [own[place] if place < len(own) else "" for _, own in self.rows]
        for (line, _), cell in zip(self.rows, cells, strict=True):
            if not isinstance(cell, str):
                raise InputError(f"{self.file}:{line}: its {name} is a list or an object. Give one value.")
            if required and not cell.strip():
                raise InputError(f"{self.file}:{line}: it has no {name}. Fill it in, or remove the row.")
        return cells

    def require_even_rows(self) -> None:
        for line, cells in self.rows:
            if "".join(cells[len(self.names) :]).strip():
                raise InputError(
                    f"{self.file}:{line}: it has more cells than the header. Quote cells with a comma."
                )


def read_sheet(file: Path, is_header: Callable[[list[str]], bool], *, verbatim: bool) -> Sheet:
    """If no row is the header, the sheet has the cells of the first row as its names, and no rows.

    With `verbatim`, spaces around a cell belong to it, unless the header is padded with spaces too.
    """
    is_json = file.suffix.lower() in JSON_SUFFIXES
    try:
        text = file.read_bytes().decode("utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        form = "JSON Lines" if is_json else "CSV"
        raise InputError(f"{file}: it cannot be read ({error}). Save it as {form} in UTF-8.") from None
    if is_json:
        return _json_sheet(file, text)
    limit = csv.field_size_limit(_LONGEST_CELL)
    try:
        return _csv_sheet(file, io.StringIO(text, newline="").readlines(), is_header, verbatim)
    finally:
        csv.field_size_limit(limit)


def _csv_sheet(file: Path, lines: list[str], is_header: Callable[[list[str]], bool], verbatim: bool) -> Sheet:
    """The header also shows which delimiter the file has, unless Excel's `sep=` line names one."""
    delimiters, above = _DELIMITERS, list[int]()
    filled = (number for number, line in enumerate(lines) if line.strip(f'{_DELIMITERS}" \r\n'))
    for number in islice(filled, _MOST_TITLE_ROWS + 1):
        line = lines[number].rstrip("\r\n")
        if named := re.fullmatch(r'"?sep=([^"])"?[,;\t]*', line, re.IGNORECASE):
            delimiters = named[1] + _DELIMITERS
            continue
        for delimiter in sorted(delimiters, key=line.count, reverse=True):
            if is_header(names := _cells(line, delimiter)):
                padded = not verbatim or f"{delimiter} " in line or f" {delimiter}" in line
                rows = list(_csv_rows(file, lines, number + 1, delimiter, padded, names))
                full = (n + 1 for n in above if _count(_cells(lines[n], delimiter)) >= _count(names))
                return Sheet(file, names, rows, next(full, None))
        above.append(number)
    first = lines[above[0]] if above else ""
    return Sheet(file, _cells(first, max(delimiters, key=first.count)), [])


def _cells(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]


def _count(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _csv_rows(
    file: Path, lines: list[str], start: int, delimiter: str, padded: bool, names: list[str]
) -> Iterator[tuple[int, list[str]]]:
    """Files that were joined repeat their header."""
    # Unless the reader is strict, a stray quotation mark makes one cell of all the rows up to the next.
    # A strict one refuses spaces after a closing mark.
    closing = re.compile(rf'" +({re.escape(delimiter)}|\s*$)')
    strict = not (padded and any(map(closing.search, lines[start:])))
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=padded, strict=strict)
    line = start + 1
    try:
        for cells in reader:
            stripped = [cell.strip() for cell in cells]
            if any(stripped) and [cell.removeprefix("\ufeff") for cell in stripped] != names:
                yield line, stripped if padded else cells
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{file}:{line}: its quotation marks do not pair up ({error}). "
            'Put a cell that has any in quotes, and double those inside it: "a ""quoted"" word".'
        ) from None


def _json_sheet(file: Path, text: str) -> Sheet:
    objects = list(_objects(file, text))
    names = list(dict.fromkeys(key for _, own in objects for key in own))
    return Sheet(file, names, [(line, [_cell(own.get(name)) for name in names]) for line, own in objects])


def _objects(file: Path, text: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """One after another, or in one list. Numbers stay as they were written, and NaN is no value."""
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)
    text = text.rstrip()
    in_a_list = re.match(r"\s*\[(?=\s*\{)", text) if text.endswith("]") else None
    text, end = (text[:-1], in_a_list.end()) if in_a_list else (text, 0)
    line, counted = 1, 0
    while (gap := _BETWEEN_OBJECTS.match(text, end)) and (start := gap.end()) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        try:
            found, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise InputError(
                f"{file}:{error.lineno}: it is not JSON ({error.msg}: column {error.colno}). "
                "Write each example with json.dumps."
            ) from None
        if not isinstance(found, dict):
            raise InputError(f'{file}:{line}: expected an object such as {{"text": "…", "label": "…"}}.')
        yield line, found


def _cell(value: Any) -> Any:
    return "" if value is None else str(value) if isinstance(value, bool) else value
