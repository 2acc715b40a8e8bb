"""Brings arrays of labels, in any usual notation, to indices into a tuple of class names."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from instaparam_core.data.dataset import Labels
from instaparam_core.data.sources.checks import SPLIT_NAMES, listing, require_same_classes
from instaparam_core.errors import InputError


def as_labels(
    splits: Mapping[str, NDArray[Any]], classes: NDArray[Any] | None
) -> tuple[dict[str, Labels], dict[str, str]]:
    """Each split's labels counted from 0 without gaps, and each class's name by its written label."""
    written = {split: as_text(f"y_{split}", labels) for split, labels in splits.items()}
    train = written["train"]
    for split in [split for split in written if split != "train"]:
        if all(label.isdecimal() for label in {*train, *written[split]}):
            written[split] = _spelled_as_in_training(train, written[split], f"y_{split}")
    require_same_classes({f"y_{split}": set(labels) for split, labels in written.items()})
    names = _name_labels(set(train), None if classes is None else _class_names(classes))
    index = {label: position for position, label in enumerate(names)}
    numbered = {split: np.array([index[label] for label in own], np.int64) for split, own in written.items()}
    return numbered, names


def _spelled_as_in_training(train: list[str], test: list[str], name: str) -> list[str]:
    """A held-out label 1 is the training label "01"."""
    spelling: dict[int, str] = {}
    for label in sorted(set(train)):
        if spelling.setdefault(int(label), label) != label:
            raise InputError(
                f"y_train has the labels {spelling[int(label)]} and {label}, which could be one class or "
                "two. Spell each class in one way, and give different classes different numbers."
            )
    numbers = set(map(int, test))
    shift = min(numbers) - min(spelling)
    if abs(shift) == 1 and numbers == {number + shift for number in spelling}:
        raise InputError(
            f"y_train counts from {min(spelling)}, but {name} from {min(numbers)}. "
            "Give both splits the same classes, and number them alike."
        )
    return [spelling.get(int(label), label) for label in test]


def as_names(name: str, labels: NDArray[Any], classes: NDArray[Any]) -> tuple[list[str], dict[str, str]]:
    """The name of each image's class, and each name's label, in their order."""
    written = as_text(name, labels)
    names = _name_labels(set(written), _class_names(classes))
    return [names[label] for label in written], {name: label for label, name in names.items()}


def numbered_by_name(splits: Mapping[str, list[str]], order: Mapping[str, str]) -> dict[str, NDArray[Any]]:
    """Each split's `y`, `classes` and `written_labels`, from each example's name and each name's label."""
    require_same_classes({SPLIT_NAMES[split]: set(names) for split, names in splits.items()})
    number = {name: place for place, name in enumerate(order)}
    labels = {f"y_{split}": np.array([number[name] for name in names]) for split, names in splits.items()}
    return labels | {"classes": np.array(list(order)), "written_labels": np.array(list(order.values()))}


def as_text(name: str, labels: NDArray[Any], kind: str = "class") -> list[str]:
    """One string for each example, so that 7, 7.0, "7" and a one-hot row all read "7"."""
    if labels.ndim == 2 and 1 in labels.shape:
        labels = labels.ravel()
    elif labels.ndim == 2 and labels.dtype.kind in "biuf":
        labels = _from_one_hot(name, labels)
    if labels.ndim != 1 or labels.size == 0 or labels.dtype.kind not in "biufSU":
        raise InputError(
            f"{name} holds {labels.dtype} in shape {labels.shape}. "
            "Give one whole number, name or one-hot row for each example."
        )
    if labels.dtype.kind in "SU":
        return _strings(name, labels)
    is_class = np.isfinite(labels) & (labels >= 0) & (labels == np.floor(labels))
    if not is_class.all():
        first = is_class.argmin()
        raise InputError(
            f"{name}[{first}] is {labels[first]}, which is not a {kind}. "
            f"Give each {kind} a whole number, from 0 or 1, and drop unlabelled examples."
        )
    return [str(int(label)) for label in labels]


def _from_one_hot(name: str, rows: NDArray[Any]) -> Labels:
    is_one_hot = ((rows == 1).sum(axis=1) == 1) & (np.count_nonzero(rows, axis=1) == 1)
    if not is_one_hot.all():
        raise InputError(
            f"{name} has shape {rows.shape}, but {name}[{is_one_hot.argmin()}] is not one-hot. "
            "Give each example exactly one class."
        )
    return np.nonzero(rows)[1].astype(np.int64)


def _strings(name: str, array: NDArray[Any]) -> list[str]:
    try:
        return [item.decode() if isinstance(item, bytes) else str(item) for item in array.ravel().tolist()]
    except UnicodeDecodeError:
        raise InputError(f"{name} holds bytes that are not UTF-8. Save the names as str.") from None


def _class_names(classes: NDArray[Any]) -> list[str]:
    names = _strings("classes", classes)
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"classes repeats {listing(repeated)}. Give each class a name of its own.")
    return names


def _name_labels(labels: set[str], classes: list[str] | None) -> dict[str, str]:
    """The name of each label, in the order of the classes."""
    are_numbers = all(label.isdecimal() for label in labels)
    ordered = sorted(sorted(labels), key=int) if are_numbers else sorted(labels)
    if classes is None:
        return {label: label for label in ordered}
    if not are_numbers:
        if unlisted := labels.difference(classes):
            raise InputError(f"classes lacks {listing(sorted(unlisted))}. List every label in it.")
        return {name: name for name in classes if name in labels}
    if len(classes) == len(ordered):
        return dict(zip(ordered, classes, strict=True))
    # With names to spare, only a label 0 shows that the labels index them from 0 and not from 1.
    if int(ordered[0]) == 0 and int(ordered[-1]) < len(classes):
        return {label: classes[int(label)] for label in ordered}
    raise InputError(
        f"classes has {len(classes)} names for {len(ordered)} labels ({listing(ordered)}). "
        "Give one name for each label, in ascending order of the labels."
    )
