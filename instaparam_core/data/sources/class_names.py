"""What a Dataset calls the classes of its examples, also inside a Subset, ConcatDataset or wrapper."""

from collections.abc import Iterator, Mapping, Sized
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import ConcatDataset, Dataset, Subset

from instaparam_core.data.sources.examples import as_array
from instaparam_core.data.sources.labels import as_text
from instaparam_core.data.sources.numbering import Part
from instaparam_core.data.sources.synonyms import part_of

Places = NDArray[np.int64]


@dataclass(frozen=True)
class _Source:
    """An innermost Dataset. Its examples at `indices` are those at `places` of the outermost one."""

    dataset: Any
    indices: Places
    places: Places
    wrapped: bool
    """Whether a user's code stands between the two, which may change the labels."""


def parts_of(dataset: Any, labels: list[str], start: int = 0) -> list[Part]:
    """One part for each Dataset inside this one. `labels` are those that it gave, from row `start` on."""
    everything = np.arange(len(labels))
    return [
        _part(source, [labels[place] for place in source.places], start)
        for source in _sources(_Source(dataset, everything, everything, wrapped=False))
    ]


def _sources(outer: _Source) -> Iterator[_Source]:
    dataset, indices = outer.dataset, outer.indices
    wrapped = outer.wrapped or _overrides_examples(dataset)
    if isinstance(dataset, Subset):
        inside = np.asarray(dataset.indices, dtype=np.int64)[indices]
        inside %= len(dataset.dataset)  # type: ignore[arg-type]
        yield from _sources(_Source(dataset.dataset, inside, outer.places, wrapped))
    elif isinstance(dataset, ConcatDataset):
        ends = dataset.cumulative_sizes
        for inner, start, end in zip(dataset.datasets, [0, *ends], ends, strict=False):
            if (own := (start <= indices) & (indices < end)).any():
                yield from _sources(_Source(inner, indices[own] - start, outer.places[own], wrapped))
    elif not _declared(dataset) and (held := _wrapped_by(dataset)) is not None:
        yield from _sources(_Source(held, indices, outer.places, wrapped=True))
    else:
        yield _Source(dataset, indices, outer.places, wrapped)


def _overrides_examples(dataset: Any) -> bool:
    """Whether its class changes the examples of a parent. The two base classes have none to change."""
    owners = [kind for kind in type(dataset).__mro__ if "__getitem__" in vars(kind)]
    return sum(kind is not Dataset and kind.__name__ != "VisionDataset" for kind in owners) > 1


def _wrapped_by(dataset: Any) -> Any:
    """The one Dataset of the same length that it holds, as a wrapper that adds a transform does."""
    held = [
        value
        for value in getattr(dataset, "__dict__", {}).values()
        if is_dataset(value) and isinstance(value, Sized) and len(value) == len(dataset)
    ]
    return held[0] if len(held) == 1 else None


def is_dataset(given: Any) -> bool:
    """Hugging Face's Datasets have features, and do not derive from torch's."""
    return isinstance(given, Dataset) or isinstance(getattr(given, "features", None), Mapping)


def _part(source: _Source, labels: list[str], start: int) -> Part:
    dataset, rows = source.dataset, start + source.places
    if not (declared := _declared(dataset)):
        return Part(rows=rows, labels=labels)
    if names := _folders(source, declared):
        certain = True
    elif targets := _targets(dataset):
        names = [declared.get(targets[index]) for index in source.indices]
        # With names to spare, the targets may have been renumbered after the names were listed.
        certain = set(targets) == declared.keys()
    else:
        names = [declared.get(label) for label in labels]
        changed = source.wrapped or _transforms_labels(dataset, declared)
        certain = not changed and (set(labels) == declared.keys() or bool(_class_label(dataset)))
    if None in names:  # the labels are numbered in a way of their own, which the names do not describe
        return Part(rows=rows, labels=labels)
    if source.wrapped and len(set(zip(names, labels, strict=True))) > len(set(names)):
        return Part(rows=rows, labels=labels)  # the wrapper gives the examples in an order of its own
    return Part(rows=rows, labels=labels, declared=declared, names=list(map(str, names)), certain=certain)


def _transforms_labels(dataset: Any, declared: dict[str, str]) -> bool:
    """A `target_transform` that only makes a tensor or a one-hot row of a label leaves its number alone."""
    if (transform := getattr(dataset, "target_transform", None)) is None:
        return False
    try:
        return as_text("y", as_array([transform(int(label)) for label in declared])) != list(declared)
    except Exception:  # it is a user's code, which may know only the labels that occur
        return True


def _declared(dataset: Any) -> dict[str, str]:
    """The name of each label. Where the two disagree, `class_to_idx` says more than `classes`."""
    numbers, classes = (
        dataset.get(key) if isinstance(dataset, Mapping) else getattr(dataset, key, None)
        for key in ("class_to_idx", "classes")
    )
    classes = _class_label(dataset) or classes
    names = list(map(str, classes)) if isinstance(classes, list | tuple | np.ndarray) else []
    if isinstance(numbers, Mapping) and (not names or set(names) == set(map(str, numbers))):
        declared = {str(number): str(name) for name, number in numbers.items()}
        return declared if len(declared) == len(numbers) else {}
    return {str(number): name for number, name in enumerate(names)} if len(set(names)) == len(names) else {}


def _class_label(dataset: Any) -> list[str] | None:
    features = getattr(dataset, "features", None)
    key = part_of(features, "y") if isinstance(features, Mapping) else None
    return getattr(features[key], "names", None) if features is not None and key else None


def _folders(source: _Source, declared: dict[str, str]) -> list[str | None]:
    """In an ImageFolder, a file's path names its class, whatever has been done to the labels since."""
    dataset = source.dataset
    if not hasattr(dataset, "find_classes") or len(getattr(dataset, "samples", ())) != len(dataset):
        return []
    files = [Path(dataset.samples[index][0]) for index in source.indices]
    if not all(file.is_relative_to(dataset.root) for file in files):
        return []
    folders: list[str | None] = [file.relative_to(dataset.root).parts[0] for file in files]
    return [] if set(declared.values()).isdisjoint(folders) else folders


def _targets(dataset: Any) -> list[str]:
    """The labels before any transform, where the Dataset lists them as torchvision's do."""
    targets = getattr(dataset, "targets", None)
    if not isinstance(targets, Sized) or len(targets) != len(dataset):
        return []
    return list(map(str, targets.tolist() if hasattr(targets, "tolist") else targets))  # type: ignore[arg-type]
