"""Makes a `Dataset` of a user's arrays, whether they come from a file or from Python.

Arrays are named by their part and split, as `x_train` and `y_val` are. Beside them may stand `classes`,
`columns`, which names the features, `named_kind`, which is what the name of the inputs says they are, and
`normalised_with`, the mean and the standard deviation in a Dataset's transform.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from instaparam_core.config import DataConfig, Kind, Reading
from instaparam_core.data.dataset import Dataset, Images, Labels
from instaparam_core.data.mapping import Allocate, extremes_of, joined
from instaparam_core.data.normalisation import normalisation_of
from instaparam_core.data.sources.checks import SPLIT_NAMES, WITHOUT_OWN_VALIDATION, listing, note
from instaparam_core.data.sources.labels import as_labels, as_names, numbered_by_name
from instaparam_core.data.sources.pixels import as_features, as_images, kind_of
from instaparam_core.data.sources.strings import are_texts, as_texts
from instaparam_core.data.sources.synonyms import find_arrays, kind_named
from instaparam_core.data.sources.tables import Columns, is_table
from instaparam_core.data.sources.tasks import with_tasks
from instaparam_core.errors import InputError

Arrays = dict[str, NDArray[Any]]
REQUIRED = ("x_train", "y_train", "x_test", "y_test")


def roles_of(names: Iterable[str], advice: str, *, tasks: bool, validation: bool) -> dict[str, str]:
    names = list(names)
    roles = find_arrays(names, tasks=tasks, validation=validation)
    if missing := [role for role in REQUIRED if role not in roles]:
        raise InputError(f"it lacks {listing(missing)}; it holds {listing(names) or 'nothing'}. {advice}")
    if ("x_val" in roles) != ("y_val" in roles):
        held, lacking = ("x_val", "y_val") if "x_val" in roles else ("y_val", "x_val")
        raise InputError(f"it holds {roles[held]}, but lacks {lacking}. Add that. {WITHOUT_OWN_VALIDATION}")
    return roles


def arrays_in(roles: Mapping[str, str], read: Callable[[str], Any]) -> Arrays:
    """`read` gives the array or the table of a name."""
    arrays, columns = dict[str, Any](), Columns()
    for role, name in roles.items():
        if is_table(given := read(name)) and role.startswith("x_"):
            parts = columns.read(given, name)
            arrays |= {f"{part}{role[1:]}": array for part, array in parts.items()}
        else:
            arrays[role] = np.asarray(given)
    return arrays | {"columns": np.array(columns.names), "named_kind": np.array(kind_named(roles["x_train"]))}


def by_split(arrays: Mapping[str, NDArray[Any]], part: str) -> Arrays:
    return {split: arrays[f"{part}_{split}"] for split in SPLIT_NAMES if f"{part}_{split}" in arrays}


def dataset_of(
    arrays: Mapping[str, NDArray[Any]], kind: Reading | None = None, allocate: Allocate = np.empty
) -> Dataset:
    """Arrays that differ only in notation give the same inputs and labels. Tasks and groups are left out."""
    given = by_split(arrays, "x")
    found, x = _inputs(given, kind, str(arrays.get("named_kind", "")), allocate)
    has_images = found == "images"
    y, classes = labels_for(arrays, {split: len(rows) for split, rows in x.items()})
    if kind is None and x["train"].ndim == 3:
        note(
            f"x_train has shape {x['train'].shape}, and is read as sequences of features. "
            "If it holds grey images, set data.kind: images."
        )
    elif kind is None and has_images and _may_be_sequences(given["train"], str(arrays.get("named_kind", ""))):
        note(
            f"x_train has shape {given['train'].shape}, and is read as grey images. "
            "If it holds sequences, such as token ids, set data.kind: features."
        )
    return Dataset(
        x_train=with_validation_rows(x, allocate),
        y_train=with_validation_rows(y),
        x_test=x["test"],
        y_test=y["test"],
        class_names=tuple(classes.values()),
        kind=found,
        written_labels=tuple(classes),
        own_validation=len(y.get("val", ())),
        columns=tuple(arrays["columns"].tolist()) if "columns" in arrays else (),
        normalisation=normalisation_of(x["train"], arrays.get("normalised_with")) if has_images else None,
    )


def _inputs(
    given: Arrays, kind: Reading | None, named: str, allocate: Allocate
) -> tuple[Kind, dict[str, Images]]:
    if any(map(are_texts, given.values())):
        return "text", as_texts(given)
    if (kind or kind_of(given["train"], named, allocate)) == "images":
        return "images", as_images(given, allocate)
    x = as_features(given, allocate)
    return "features" if x["train"].dtype.kind == "f" else "tokens", x


def _may_be_sequences(x: NDArray[Any], named: str) -> bool:
    if x.ndim != 3 or named:
        return False
    return x.shape[1] != x.shape[2] or (x.dtype.kind in "iu" and bool(extremes_of(x)[1] > 255))


def with_validation_rows(splits: Mapping[str, NDArray[Any]], allocate: Allocate = np.empty) -> NDArray[Any]:
    """The training rows, followed by those of the data's own validation split."""
    return joined([splits["train"], splits["val"]], allocate) if "val" in splits else splits["train"]


def labels_for(
    arrays: Mapping[str, NDArray[Any]], counts: Mapping[str, int]
) -> tuple[dict[str, Labels], dict[str, str]]:
    """The labels of that many examples in each split, and each class's name by its written label."""
    if own := by_split(arrays, "classes"):
        # A split without names of its own has those of `classes`, or else the first other split's.
        shared = arrays.get("classes", next(iter(own.values())))
        named = {s: as_names(f"y_{s}", arrays[f"y_{s}"], own.get(s, shared)) for s in counts}
        arrays = numbered_by_name({split: names for split, (names, _) in named.items()}, named["train"][1])
    labels, classes = as_labels({split: arrays[f"y_{split}"] for split in counts}, arrays.get("classes"))
    for split, count in counts.items():
        if count != len(labels[split]):
            raise InputError(
                f"x_{split} has {count:,} examples, but y_{split} has {len(labels[split]):,} labels. "
                "Give one label for each example, with the examples along the first axis."
            )
    if "written_labels" in arrays:  # they have been numbered anew since
        classes = dict(zip(arrays["written_labels"].tolist(), classes.values(), strict=True))
    return labels, classes


def divided(dataset: Dataset, arrays: Mapping[str, NDArray[Any]], config: DataConfig) -> Dataset:
    """With the groups that the arrays give, and with their tasks if `config` takes those."""
    dataset = with_groups_of(dataset, arrays)
    return with_tasks_of(dataset, arrays) if config.takes_given_tasks else dataset


def with_tasks_of(dataset: Dataset, arrays: Mapping[str, NDArray[Any]]) -> Dataset:
    if "t_train" not in arrays:
        return dataset
    try:
        return with_tasks(dataset, by_split(arrays, "t"))
    except InputError as error:
        raise InputError(f"{error} To ignore the task numbers, set data.scenario: split.") from None


def with_groups_of(dataset: Dataset, arrays: Mapping[str, NDArray[Any]]) -> Dataset:
    """They only bear on a split of ours. An example whose group is left blank is a group by itself."""
    if "g_train" not in arrays or dataset.own_validation:
        return dataset
    groups, count = arrays["g_train"], len(dataset.y_train)
    if groups.size != count:
        raise InputError(
            f"g_train has shape {groups.shape}. Give one group for each of the {count:,} training examples."
        )
    first_rows: dict[str, int] = {}
    numbers = [
        row if name in ("", "nan", "None", "<NA>") else first_rows.setdefault(name, row)
        for row, name in enumerate(" ".join(str(group).split()) for group in groups.ravel().tolist())
    ]
    return replace(dataset, g_train=np.array(numbers, dtype=np.int64))
