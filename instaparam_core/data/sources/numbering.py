"""Gives one numbering of the classes to parts of a data set that each have their own."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from instaparam_core.data.sources.checks import SPLIT_NAMES
from instaparam_core.data.sources.labels import numbered_by_name
from instaparam_core.errors import InputError

_WAY_OUT = "Give each example's class name as its label, or number the classes alike in all parts."


@dataclass(frozen=True, kw_only=True)
class Part:
    """Some rows of a split, with their labels as text."""

    rows: NDArray[np.int64]
    labels: list[str]
    declared: dict[str, str] = field(default_factory=dict)
    """The name that the part lists for each label."""
    names: list[str] = field(default_factory=list)
    """The name of each row's class. Empty if the part has no names."""
    certain: bool = False
    """Whether `names` is known to be right. Otherwise it holds only if nothing has changed the labels."""

    @property
    def pairs(self) -> set[tuple[str, str]]:
        """Each label and name that go together in a row."""
        return set(zip(self.labels, self.names, strict=False))

    @property
    def is_as_declared(self) -> bool:
        return self.certain and self.pairs <= self.declared.items()


def labels_of(splits: Mapping[str, list[Part]]) -> dict[str, NDArray[Any]]:
    """Each split's `y`, and perhaps `classes`.

    Names decide if every part has them and gives the labels that it declares. Otherwise somebody has chosen
    the numbers, so they decide, unless the names show that they are mixed up.
    """
    train = splits["train"]
    if all(part.is_as_declared for parts in splits.values() for part in parts):
        return numbered_by_name({s: _column(parts, "names") for s, parts in splits.items()}, _order(train))
    for split, parts in splits.items():
        if split != "train":
            _require_one_numbering(train, parts, SPLIT_NAMES[split])
    arrays = {f"y_{split}": np.array(_column(parts, "labels")) for split, parts in splits.items()}
    return arrays | _classes(train)


def _order(train: list[Part]) -> dict[str, str]:
    """Each name's label, if all parts agree on those. Otherwise each part's names in turn are the labels."""
    pairs = [(int(label), name) for part in train for label, name in part.pairs]
    if len(set(pairs)) == len(dict(pairs)) == len({name for _, name in pairs}):
        return {name: str(label) for label, name in sorted(pairs)}
    return {name: name for part in train for _, name in sorted(part.pairs, key=lambda pair: int(pair[0]))}


def _column(parts: list[Part], name: str) -> list[str]:
    values = [value for part in parts for value in getattr(part, name)]
    return [values[place] for place in np.argsort(np.concatenate([part.rows for part in parts]))]


def _require_one_numbering(train: list[Part], test: list[Part], name_of_test: str) -> None:
    trained = {pair for part in train if part.certain for pair in part.pairs}
    labels = {name: label for label, name in sorted(trained)}
    for label, name in sorted(pair for part in test if part.certain for pair in part.pairs - trained):
        if name in labels and all(part.certain for part in train):
            raise InputError(
                f"class {name} has the label {labels[name]} in the training data, but {label} in "
                f"{name_of_test}. {_WAY_OUT}"
            )
    # Parts of one list of classes may share a label on purpose, as odd and even digits do.
    meanings: dict[str, list[tuple[Part, set[str]]]] = defaultdict(list)
    for part in train + test:
        names: dict[str, set[str]] = defaultdict(set)
        for label, name in part.pairs:
            names[label].add(name)
        for label, own in sorted(names.items()):
            for earlier, others in meanings[label]:
                if own.isdisjoint(others) and earlier.declared != part.declared:
                    raise InputError(
                        f"label {label} is class {min(others)} in one part of the data, and {min(own)} in "
                        f"another. The labels may have been renumbered, so names cannot decide. {_WAY_OUT}"
                    )
            if all(own != others for _, others in meanings[label]):
                meanings[label].append((part, own))


def _classes(train: list[Part]) -> dict[str, NDArray[Any]]:
    """The names in the order of the labels, if each label is known to have one of its own."""
    pairs = {pair for part in train if part.certain for pair in part.pairs}
    labels = {label for part in train for label in part.labels}
    names = dict(pairs)
    if names.keys() != labels or not len(pairs) == len(names) == len(set(names.values())):
        return {}
    if not all(label.isdecimal() for label in labels):
        return {}
    return {"classes": np.array([names[label] for label in sorted(labels, key=int)])}
