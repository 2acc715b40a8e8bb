"""Makes a `Dataset` of a user's arrays, whether they come from a file or from Python."""

from collections.abc import Iterable, Mapping
from typing import Any

from numpy.typing import NDArray

from instaparam_core.data.dataset import Dataset, Labels
from instaparam_core.data.sources.checks import listing
from instaparam_core.data.sources.labels import as_labels, as_names, numbered_by_name
from instaparam_core.data.sources.pixels import as_images
from instaparam_core.data.sources.synonyms import find_arrays
from instaparam_core.data.sources.tasks import with_tasks
from instaparam_core.errors import InputError

REQUIRED = ("x_train", "y_train", "x_test", "y_test")


def roles_of(names: Iterable[str], advice: str, *, tasks: bool) -> dict[str, str]:
    names = list(names)
    roles = find_arrays(names, tasks=tasks)
    if missing := [role for role in REQUIRED if role not in roles]:
        raise InputError(f"it lacks {listing(missing)}; it holds {listing(names) or 'nothing'}. {advice}")
    return roles


def dataset_of(arrays: Mapping[str, NDArray[Any]]) -> Dataset:
    """Arrays that differ only in notation give the same images and labels. Their tasks are left out."""
    x_train, x_test = as_images(arrays["x_train"], arrays["x_test"])
    y_train, y_test, class_names = labels_for(arrays, len(x_train), len(x_test))
    return Dataset(x_train=x_train, y_train=y_train, x_test=x_test, y_test=y_test, class_names=class_names)


def labels_for(
    arrays: Mapping[str, NDArray[Any]], train_count: int, test_count: int
) -> tuple[Labels, Labels, tuple[str, ...]]:
    """The labels of that many images in each split, and the names of the classes."""
    if own := [arrays[key] for key in ("classes_train", "classes_test") if key in arrays]:
        # A split without names of its own has those of `classes`, or else the other split's.
        (train, order), (test, _) = (
            as_names(f"y_{s}", arrays[f"y_{s}"], arrays.get(f"classes_{s}", arrays.get("classes", own[0])))
            for s in ("train", "test")
        )
        arrays = numbered_by_name(train, test, order)
    y_train, y_test, class_names = as_labels(arrays["y_train"], arrays["y_test"], arrays.get("classes"))
    for split, count, labels in (("train", train_count, y_train), ("test", test_count, y_test)):
        if count != len(labels):
            raise InputError(
                f"x_{split} has {count:,} images, but y_{split} has {len(labels):,} labels. "
                "Give one label for each image, with the images along the first axis."
            )
    return y_train, y_test, class_names


def with_tasks_of(dataset: Dataset, arrays: Mapping[str, NDArray[Any]]) -> Dataset:
    if "t_train" not in arrays:
        return dataset
    try:
        return with_tasks(dataset, arrays["t_train"], arrays.get("t_test"))
    except InputError as error:
        raise InputError(f"{error} To ignore the task numbers, set data.scenario: split.") from None
