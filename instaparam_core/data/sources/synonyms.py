"""What the names of users' arrays and folders stand for: `trainX`, `test_labels`, `Valid`."""

import re
from collections.abc import Iterable, Mapping

from instaparam_core.data.sources.checks import listing
from instaparam_core.errors import InputError

_PARTS = {
    "x": "x|images?|imgs?|data|inputs?|features?|feats?|embeddings?|pixelvalues",
    "y": "y|labels?|targets?|finelabels?",
    "t": "t|tasks?|taskids?|tasklabels?",
}
_CLASSES = "classes|classnames|labelnames"
# For each part, our name for its column, and the usual others, the likeliest first.
_COLUMNS = {
    "x": (
        "path",
        "(image|img)?(file|filepath|filename|path)s?|(image|img)names?",
        "images?|imgs?|x",
        "(image|img)?id",
    ),
    "y": (
        "label",
        "labels|targets?|class|category|y",
        "(class|label|category)(name)",
        "(class|label|category)(id|idx|index)",
    ),
    "t": ("task", "taskid|tasklabel"),
}
_TRAIN, _TEST, _VALIDATION = "train(?:ing)?", "test(?:ing)?", "val|valid|validation|eval|dev"


def find_arrays(names: Iterable[str], *, tasks: bool) -> dict[str, str]:
    """By `x_train`, `y_test`, `classes` and so on, the name that stands for it."""
    names, found = list(names), {}
    for test in (_TEST, _VALIDATION):
        for split, words in (("train", _TRAIN), ("test", test)):
            for part in _PARTS if tasks else "xy":
                pattern = f"({_PARTS[part]})({words})|({words})(set)?({_PARTS[part]})"
                found[f"{part}_{split}"] = _the_one(names, f"{part}_{split}", pattern)
            pattern = f"({_CLASSES})({words})|({words})({_CLASSES})"
            found[f"classes_{split}"] = _the_one(names, f"classes_{split}", pattern)
        if found["x_test"]:
            break
    found["classes"] = _the_one(names, "classes", "")
    return {role: name for role, name in found.items() if name}


def find_splits(names: Iterable[str]) -> tuple[str, list[str]] | None:
    """The name of the training data, and those that could be the test data's, the likeliest first."""
    names = list(names)
    train = _the_one(names, "train", f"({_TRAIN})(set|data|images)?")
    tests = [name for word in ("test", "val") if (name := _the_one(names, word, ""))]
    for words in () if train is None or len(tests) == 2 else (_TEST, _VALIDATION):
        found = [name for name in _matching(names, f"({words})(set|data|images)?") if name not in tests]
        if len(found) > 1 and not tests:
            raise _ambiguous(found, "the test data")
        tests += found
    return (train, tests) if train and tests else None


def part_of(example: Mapping[str, object], part: str) -> str | None:
    """The key of x, y or t in one example."""
    return _the_one(list(example), part, _PARTS[part])


def column_of(names: list[str], part: str) -> str | None:
    """The column of a table that holds x, which is a path, y or t."""
    own, *others = _COLUMNS[part]
    return next((name for pattern in others if (name := _the_one(names, own, pattern))), None)


def _the_one(names: list[str], own: str, pattern: str) -> str | None:
    """Our own name for a thing counts for more than the others."""
    found = [name for name in names if name.lower() == own] or _matching(names, pattern)
    if len(found) > 1:
        raise _ambiguous(found, own)
    return found[0] if found else None


def _matching(names: list[str], pattern: str) -> list[str]:
    return [name for name in names if pattern and re.fullmatch(pattern, re.sub(r"[\W_]", "", name.lower()))]


def _ambiguous(names: list[str], meaning: str) -> InputError:
    return InputError(f"both {names[0]} and {listing(names[1:])} could be {meaning}. Keep one of them.")
