"""What the names of users' arrays and folders stand for: `trainX`, `test_labels`, `Valid`."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

from instaparam_core.data.sources.checks import listing
from instaparam_core.errors import InputError

_PARTS = {
    "x": "x|images?|imgs?|data|inputs?|features?|feats?|embeddings?|pixelvalues",
    "y": "y|labels?|targets?|finelabels?",
    "t": "t|tasks?|taskids?|tasklabels?",
    "g": "g|groups?|groupids?",
}
_TEXTS = "texts?|sentences?|utterances?"
_CLASSES = "classes|classnames|labelnames"
# For each part, our name for its column, and the usual others, the likeliest first.
_COLUMNS = {
    "x": (
        "path",
        "(image|img)?(file|filepath|filename|path)s?|(image|img)names?",
        "images?|imgs?|x",
        "(image|img)?id",
    ),
    "text": (
        "text",
        _TEXTS,
        "query|question|review|tweet|comment|message|document|content|body",
        "(input|review|tweet|comment|message|question)text",
    ),
    "y": (
        "label",
        "labels|targets?|class|category|intent|y",
        "(class|label|category)(name)",
        "(class|label|category)(id|idx|index)",
        "(intent)(name|id)|labeltext|topic|sentiment|emotion",
    ),
    "t": ("task", "taskid|tasklabel"),
    "g": ("group", "groups|groupid"),
}
_TRAIN, _TEST, _VALIDATION = "train(?:ing)?", "test(?:ing)?", "val|valid|validation|eval|dev"


def find_arrays(names: Iterable[str], *, tasks: bool, validation: bool) -> dict[str, str]:
    """By `x_train`, `y_test`, `classes` and so on, the name that stands for it."""
    names = list(names)

    def of_split(split: str, words: str, parts: str) -> dict[str, str]:
        patterns = {part: _PARTS[part] for part in parts if tasks or part != "t"} | {"classes": _CLASSES}
        found = {
            f"{part}_{split}": _the_one(names, f"{part}_{split}", _of_a_split(own, words))
            for part, own in patterns.items()
        }
        x = found[f"x_{split}"] or _the_one(names, f"x_{split}", _of_a_split(_TEXTS, words))
        return {role: name for role, name in (found | {f"x_{split}": x}).items() if name}

    roles = of_split("train", _TRAIN, "xyt") | (
        {"g_train": groups} if (groups := groups_among(names)) else {}
    )
    if "x_test" in (test := of_split("test", _TEST, "xyt")):
        roles |= test | (of_split("val", _VALIDATION, "xyt") if validation else {})
    else:
        roles |= of_split("test", _VALIDATION, "xyt")
    return roles | ({"classes": classes} if (classes := _the_one(names, "classes", "")) else {})


def groups_among(names: Iterable[str]) -> str | None:
    """The name that stands for `g_train`."""
    names = list(names)
    return _the_one(names, "g_train", _of_a_split(_PARTS["g"], _TRAIN)) or _the_one(names, "group", "groups")


def _of_a_split(part: str, split: str) -> str:
    return f"({part})({split})|({split})(set)?({part})"


def split_among(names: Iterable[str], split: str) -> str | None:
    """The name that stands for `train` or for `val`."""
    return _the_one(list(names), split, f"({_TRAIN if split == 'train' else _VALIDATION})(set|data|images)?")


def find_splits(names: Iterable[str]) -> tuple[str, list[str]] | None:
    """The name of the training data, and those that could be the test data's, the likeliest first."""
    names = list(names)
    train = split_among(names, "train")
    tests = [name for word in ("test", "val") if (name := _the_one(names, word, ""))]
    for words in () if train is None or len(tests) == 2 else (_TEST, _VALIDATION):
        found = [name for name in _matching(names, f"({words})(set|data|images)?") if name not in tests]
        if len(found) > 1 and not tests:
            raise _ambiguous(found, "the test data")
        tests += found
    return (train, sorted(tests, key=lambda name: not is_test(name))) if train and tests else None


def validation_among(names: list[str], test: str) -> str | None:
    """Of those that `find_splits` gave. Where a validation split has to serve as test data, there is none."""
    others = [name for name in names if not is_test(name)]
    return split_among(others, "val") if is_test(test) else None


def is_test(name: str) -> bool:
    return bool(_matching([name], f"({_TEST})(set|data|images)?"))


def kind_named(name: str) -> str:
    """What the name of an array says that it holds: images, features, text, or nothing."""
    patterns = {
        "images": ".*(image|img|pixel).*",
        "features": ".*(feat|embedding).*",
        "text": "|".join([f".*({_TEXTS}).*", *_COLUMNS["text"]]),
    }
    return next((kind for kind, pattern in patterns.items() if _matching([name], pattern)), "")


def part_of(example: Mapping[str, object], part: str) -> str | None:
    """The key of x, y, t or g in one example. A text is the input only if nothing else is."""
    return _key_of(tuple(example), part)


@lru_cache
def _key_of(keys: tuple[str, ...], part: str) -> str | None:
    key = _the_one(list(keys), part, _PARTS[part])
    return key if key or part not in "xy" else column_of(list(keys), "text" if part == "x" else "y")


def column_of(names: list[str], part: str) -> str | None:
    """The column of a table that holds x, which is a path, or text, y, t or g."""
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
