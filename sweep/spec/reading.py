"""Turns a file or a flag's text in YAML 1.2, or a Python mapping, into plain data within limits."""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any

from pydantic_core import from_json
from ruamel.yaml import YAML, MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from instaparam_core.errors import InputError
from sweep.spec.document import Document, KeyPath, Place

MAX_BYTES = 256 * 1024
MAX_DEPTH = 20
MAX_VALUES = 20_000

# Always text, so that `name: 1.10` keeps its zero.
TEXT_KEYS = (("name",), ("data", "path"))

_TAG = "tag:yaml.org,2002:"
_JSON_TYPES = ("map", "seq", "str", "int", "float", "bool", "null")
# Text copied from a web page has these where YAML needs a space, and would be read as part of a key.
_NO_BREAK_SPACE = re.compile(r"""^(?:[ -]*|[^#"'\n]*:)\xa0""", re.MULTILINE)
_TOO_LARGE = (
    f"holds itself, is nested more than {MAX_DEPTH} deep, or has more than {MAX_VALUES:,} values with every "
    "alias written out."
)
_MARKED_NONE = "\0None"


class BareNone(str):
    """None without quotes. It is text in YAML, but whoever knows Python means null by it."""

    __slots__ = ()


def nones_as(meaning: str | None, value: Any) -> Any:
    """A copy in which each BareNone is null, or else ordinary text."""
    return _replaced(value, lambda item: meaning if isinstance(item, BareNone) else item)


def _replaced(value: Any, replace: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return {key: _replaced(item, replace) for key, item in value.items()}
    return [_replaced(item, replace) for item in value] if isinstance(value, list) else replace(value)


def read_file(path: Path) -> Document:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from error
    if len(raw) > MAX_BYTES:
        raise InputError(f"{path}: is larger than {MAX_BYTES // 1024} KiB, the limit for a spec.")
    try:
        return read_text(raw.decode(json.detect_encoding(raw)), str(path))
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: is not UTF-8 or UTF-16 text. Save it as UTF-8.") from None


def read_text(text: str, label: str) -> Document:
    data, places = _read_yaml(text, (), Place(label))
    if not isinstance(data, dict):
        found = "is empty" if data is None else "is not a mapping of keys to values"
        raise InputError(f"{label}: {found}. The shortest spec is `data: {{source: digits}}`.")
    return Document(data, places, heading=text.splitlines()[0])


def read_flag_value(text: str, path: KeyPath, place: Place) -> Any:
    return text if path in TEXT_KEYS and text != "null" else _read_yaml(text, path, place)[0]


def read_python(given: Any, path: KeyPath, place: Place) -> Any:
    """A copy of a caller's value, made of dicts, lists and scalars only."""
    count = 0

    def copy(value: Any, at: KeyPath) -> Any:
        nonlocal count
        count += 1
        if count > MAX_VALUES or len(at) > MAX_DEPTH:
            raise place.error(at[:2], _TOO_LARGE)
        if hasattr(value, "tolist"):  # numpy's arrays and scalars
            value = value.tolist()
        if isinstance(value, bool | int | float | str | None):
            return value
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, Mapping):
            return {str(key): copy(item, (*at, str(key))) for key, item in value.items()}
        if isinstance(value, Sequence) and not isinstance(value, bytes):
            return [copy(item, (*at, str(index))) for index, item in enumerate(value)]
        raise place.error(at, f"a spec holds what JSON can, and not a {type(value).__name__}.")

    return copy(given, path)


def _read_yaml(text: str, path: KeyPath, place: Place) -> tuple[Any, dict[KeyPath, Place]]:
    """The value that the text holds, and where each of its keys stands. The caller may change both."""
    data, places = _parsed(text, path, place)
    return deepcopy(data), dict(places)


@lru_cache(maxsize=32)  # a command reads a stored spec many times, and ruamel.yaml parses slowly
def _parsed(text: str, path: KeyPath, place: Place) -> tuple[Any, dict[KeyPath, Place]]:
    yaml, places = YAML(typ="safe", pure=True), {path: place}
    if found := _NO_BREAK_SPACE.search(text):
        here = place.on_line(text.count("\n", 0, found.start()))
        raise here.error(path, "holds a no-break space. Type a plain one.")
    try:
        if (root := yaml.compose(text)) is None:
            return None, places
        for count, (at, node, line, depth) in enumerate(_walk(root, path, root.start_mark.line, 0)):
            here = place.on_line(line)
            if at in places and depth:  # ruamel.yaml lets a repeated key win in a mapping that has `<<`
                raise here.error(at, f"is given twice, first at {places[at].label}. Keep one.")
            places.setdefault(at, here)
            if count > MAX_VALUES or depth > MAX_DEPTH:
                raise here.error(at[:2], _TOO_LARGE)
            _restrict_to_json(node, at, here)
        # The copy gives each alias a value of its own, so that a flag changes only one of them.
        data = from_json(json.dumps(yaml.constructor.construct_document(root)))
        return _replaced(data, lambda item: BareNone("None") if item == _MARKED_NONE else item), places
    except InputError:
        raise
    except MarkedYAMLError as error:
        problem = ", ".join(filter(None, [error.context, error.problem]))
        raise place.on_line(error.problem_mark.line).error(path, f"is not valid YAML: {problem}.") from None
    except ReaderError as error:
        here = place.on_line(text.count("\n", 0, error.position))
        raise here.error(path, f"holds the control character U+{error.character:04X}.") from None
    except RecursionError:
        raise place.error(path, _TOO_LARGE) from None
    except (ValueError, OverflowError, LookupError) as error:  # from a wrong escape, or `!!int` before a word
        raise place.error(path, f"is not valid YAML: {error}.") from None


def _walk(node: Node, path: KeyPath, line: int, depth: int) -> Iterator[tuple[KeyPath, Node, int, int]]:
    """Each value with its path, its key's line and its depth. An alias is followed each time it stands."""
    yield path, node, line, depth
    if isinstance(node, SequenceNode):
        for index, item in enumerate(node.value):
            yield from _walk(item, (*path, str(index)), item.start_mark.line, depth + 1)
    elif isinstance(node, MappingNode):
        for key, value in node.value:
            yield from _walk(value, (*path, str(key.value)), key.start_mark.line, depth + 1)


def _restrict_to_json(node: Node, path: KeyPath, place: Place) -> None:
    """Makes text of keys and dates, and refuses what else JSON cannot hold."""
    kind = str(node.tag).removeprefix(_TAG)
    if isinstance(node, ScalarNode) and (kind == "timestamp" or (path in TEXT_KEYS and kind != "null")):
        node.tag = f"{_TAG}str"
    elif isinstance(node, ScalarNode) and node.value == "None" and not node.style:
        node.value = _MARKED_NONE
    elif kind not in _JSON_TYPES:
        raise place.error(path, f"the YAML tag {str(node.tag).replace(_TAG, '!!')} is not allowed.")
    for key, _ in node.value if isinstance(node, MappingNode) else ():
        if not isinstance(key, ScalarNode):
            raise place.error(path, "a key must be a name. Is there a pair of braces too many?")
        if key.tag != f"{_TAG}merge":
            key.tag = f"{_TAG}str"
    if isinstance(node, SequenceNode):
        _refuse_decimal_commas(node.value, path, place)


def _refuse_decimal_commas(items: list[Node], path: KeyPath, place: Place) -> None:
    """[0,1,10] is three numbers. But YAML would also read [0,05] as two, and [0,5, 1,25] as four."""
    gaps = [b.start_mark.index - a.end_mark.index for a, b in pairwise(items)]
    for (a, b), gap in zip(pairwise(items), gaps, strict=True):
        is_split = gap == 1 and a.tag == b.tag == f"{_TAG}int" and b.value.isdecimal()
        if is_split and (max(gaps) > 1 or re.match(r"0\d", b.value)):
            problem = f"{a.value},{b.value} has a comma. Write {a.value}.{b.value}, or put a space after it."
            raise place.error(path, problem)
